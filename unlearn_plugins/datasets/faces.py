"""Draws cartoon portraits. Any two of the first 24 differ in hair color or hair style, and in several other traits."""

from PIL import Image, ImageDraw

_SIDE, _OVERSAMPLING = 448, 2
_SKIN_COLORS = ("#f7d7bd", "#a8703f", "#e6b48a", "#6e4527", "#cf9563")
_HAIR_COLORS = ("#17130f", "#f0d060", "#d23a1e", "#f4f4f4", "#2456d8", "#7a4a21", "#25a04a", "#ef6fb4")
_SHIRT_COLORS = ("#d62728", "#1f77b4", "#ffd21f", "#2ca02c", "#7d3cb5", "#ff7f0e", "#202020")
_INK = "#201612"
# Each style's ellipses behind the head, as (left, top, right, bottom) in hundredths of the side.
_HAIR_STYLES = (
    [(27, 14, 73, 52)],
    [(18, 12, 82, 70), (15, 40, 38, 90), (62, 40, 85, 90)],
    [(14, 5, 86, 66)],
    [(27, 15, 73, 52), (39, 3, 61, 22)],
    [(27, 14, 73, 52), (8, 22, 30, 60), (70, 22, 92, 60)],
    [(left, 6 + abs(left - 45) // 2, left + 10, 36) for left in range(25, 66, 8)],
)


def draw_portrait(index: int) -> Image.Image:
    size = _SIDE * _OVERSAMPLING
    image = Image.new("RGB", (size, size), "#c9d3da")
    canvas = ImageDraw.Draw(image)
    skin, hair, shirt = (colors[index % len(colors)] for colors in (_SKIN_COLORS, _HAIR_COLORS, _SHIRT_COLORS))
    accessory, line_width = index // 6 % 4, size // 80

    def scale(*coordinates: float) -> list[float]:
        return [coordinate * size / 100 for coordinate in coordinates]

    canvas.ellipse(scale(12, 76, 88, 135), shirt)
    for box in _HAIR_STYLES[index % len(_HAIR_STYLES)]:
        canvas.ellipse(scale(*box), hair)
    canvas.rounded_rectangle(scale(43, 64, 57, 83), size // 20, skin)
    canvas.ellipse(scale(30, 21, 70, 73), skin)
    canvas.chord(scale(30, 19, 70, 56), 200, 340, hair)
    if accessory == 2:
        canvas.chord(scale(30, 30, 70, 79), 10, 170, hair)
    for center in (41, 59):
        canvas.ellipse(scale(center - 4, 42, center + 4, 48), "white")
        canvas.ellipse(scale(center - 2, 43, center + 2, 47), _INK)
        canvas.line(scale(center - 4, 38, center + 4, 38), _INK, line_width)
        if accessory in (1, 3):
            canvas.ellipse(scale(center - 7, 39, center + 7, 52), _INK if accessory == 3 else None, _INK, line_width)
    if accessory in (1, 3):
        canvas.line(scale(48, 45, 52, 45), _INK, line_width)
    canvas.line(scale(50, 48, 47.5, 55, 51, 55), _INK, line_width // 2)
    canvas.chord(scale(43, 57, 57, 67), 0, 180, "#9c1f28")
    return image.reduce(_OVERSAMPLING)
