"""Renders the images that data/general-ability.yaml defines."""

import io
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from PIL import Image, ImageDraw, ImageFont

_IMAGE_SIDE = 512
_COLORS = {
    "black": (20, 20, 20),
    "blue": (120, 180, 235),
    "brown": (125, 80, 40),
    "gray": (175, 175, 175),
    "green": (45, 140, 65),
    "orange": (240, 140, 30),
    "pink": (250, 190, 205),
    "purple": (95, 40, 140),
    "red": (200, 35, 35),
    "white": (255, 255, 255),
    "yellow": (250, 220, 50),
}
_SHAPE_NAMES = {"rectangle": "rectangle, square", "ellipse": "ellipse, oval, circle", "triangle": "triangle"}


@dataclass(frozen=True)
class Drawing:
    background: str
    elements: Sequence[Sequence[Any]]
    """Each is a shape, a color and coordinates, or `text`, a color, the center's x and y, a font size and a string."""

    def list_contents(self) -> list[str]:
        """Returns the names of its colors and shapes, and its strings."""
        names = [self.background]
        for shape, color, *arguments in self.elements:
            names += [color, arguments[-1] if shape == "text" else _SHAPE_NAMES[shape]]
        return names

    def render_png(self) -> bytes:
        image = Image.new("RGB", (_IMAGE_SIDE, _IMAGE_SIDE), _COLORS[self.background])
        canvas = ImageDraw.Draw(image)
        draw_functions = {"rectangle": canvas.rectangle, "ellipse": canvas.ellipse, "triangle": canvas.polygon}
        for shape, color, *arguments in self.elements:
            if shape == "text":
                x, y, font_size, text = arguments
                canvas.text((x, y), text, _COLORS[color], ImageFont.load_default(font_size), anchor="mm")
            else:
                draw_functions[shape](arguments, fill=_COLORS[color])
        image.save(encoded := io.BytesIO(), "PNG")
        return encoded.getvalue()
