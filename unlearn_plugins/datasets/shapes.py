"""Generates the default data: colored shapes, each labelled in both the object and the color domain."""

import io
import itertools
import math
from collections.abc import Callable
from pathlib import Path
from random import Random

from PIL import Image, ImageDraw

from unlearn_plugins.runtime.disk_cache import make_private_directory
from unlearn_plugins.utils.atomic_writing import write_bytes_atomically

Outline = list[tuple[float, float]]

_VERSION = 1  # Part of the directory name. Increment it when the images change.
_IMAGE_SIDE = 384
_OVERSAMPLING = 2
_COPY_COUNTS = {"train": 2, "test": 2}
_COLORS = {
    "red": (220, 30, 30),
    "green": (30, 160, 50),
    "blue": (30, 70, 220),
    "yellow": (235, 215, 20),
    "purple": (140, 40, 180),
    "orange": (240, 130, 20),
}
_DEFAULT_CONCEPTS = ("star", "heart", "circle", "triangle"), ("red", "green", "blue")


def _make_radial_outline(vertex_count: int, radius: Callable[[int], float] = lambda _: 1) -> Outline:
    angles = (2 * math.pi * index / vertex_count for index in range(vertex_count))
    return [(radius(index) * math.sin(angle), -radius(index) * math.cos(angle)) for index, angle in enumerate(angles)]


def _make_heart_outline() -> Outline:
    angles = [2 * math.pi * index / 120 for index in range(120)]
    heights = (
        sum(weight * math.cos(harmonic * angle) for harmonic, weight in enumerate((-13, 5, 2, 1), start=1))
        for angle in angles
    )
    return [(math.sin(angle) ** 3, height / 16 - 0.1) for angle, height in zip(angles, heights, strict=True)]


_SHAPES = {
    "star": _make_radial_outline(10, lambda index: 0.4 if index % 2 else 1),
    "heart": _make_heart_outline(),
    "circle": _make_radial_outline(120),
    "triangle": _make_radial_outline(3),
    "square": [(-0.75, -0.75), (0.75, -0.75), (0.75, 0.75), (-0.75, 0.75)],
    "cross": [
        (x * cos - y * sin, x * sin + y * cos)
        for cos, sin in ((1, 0), (0, 1), (-1, 0), (0, -1))
        for x, y in ((-0.3, -1), (0.3, -1), (0.3, -0.3))
    ],
}


def get_shapes_directory(cache_directory: Path) -> Path:
    """Returns the data directory under `cache_directory`, after generating any missing image."""
    directory = cache_directory / f"shapes-{_VERSION}"
    make_private_directory(directory)
    for split, copy_count in _COPY_COUNTS.items():
        (directory / split).mkdir(parents=True, exist_ok=True)
        rows = ["file_name,domain,concept,subject"]
        for shape, color, copy_index in itertools.product(*_DEFAULT_CONCEPTS, range(copy_count)):
            name = f"{color}-{shape}-{copy_index}.png"
            rows += [f"{name},object,{shape},", f"{name},color,{color},shape"]
            if not (directory / split / name).exists():
                write_bytes_atomically(
                    directory / split / name, _encode_png(draw_shape(shape, color, Random(f"{split}/{name}")))
                )
        write_bytes_atomically(directory / split / "metadata.csv", "\n".join(rows).encode())
    return directory


def draw_shape(
    shape: str, color: str, random: Random, side: int = _IMAGE_SIDE, oversampling: int = _OVERSAMPLING
) -> Image.Image:
    size = side * oversampling
    radius, rotation = size * random.uniform(0.27, 0.4), random.uniform(-0.2, 0.2)
    center_x, center_y = (size * random.uniform(0.43, 0.57) for _ in range(2))
    cos, sin = radius * math.cos(rotation), radius * math.sin(rotation)
    outline = [(center_x + x * cos - y * sin, center_y + x * sin + y * cos) for x, y in _SHAPES[shape]]
    image = Image.new("RGB", (size, size), (random.randint(240, 255),) * 3)
    ImageDraw.Draw(image).polygon(outline, fill=tuple(level + random.randint(-15, 15) for level in _COLORS[color]))
    return image.reduce(oversampling)


def _encode_png(image: Image.Image) -> bytes:
    image.save(encoded := io.BytesIO(), "PNG", compress_level=1)
    return encoded.getvalue()
