"""Training images that show a forgotten and a retained concept together, at random scales and positions."""

import io
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import cycle, islice
from random import Random

import torch
from PIL import Image
from torch import Tensor

from unlearn_plugins import LabelledImage

_CANVAS_SIDE = 448
_MIN_FRACTION, _MAX_FRACTION = 0.25, 0.6  # The target's long side, as a fraction of the canvas.

type Box = tuple[float, float, float, float]
"""(left, top, right, bottom), as fractions of the canvas."""


@dataclass(frozen=True)
class Collage:
    image: LabelledImage
    """It has the label of `target`."""
    target: LabelledImage
    neighbour: LabelledImage
    target_box: Box
    neighbour_box: Box


def make_collages(
    targets: Sequence[LabelledImage], neighbours: Sequence[LabelledImage], count: int, random: Random
) -> list[Collage]:
    """The scales are evenly spaced, so that a few collages cover the range."""
    pairs = islice(zip(cycle(targets), cycle(neighbours)), count)
    fractions = torch.linspace(_MIN_FRACTION, _MAX_FRACTION, count).tolist()
    return [_compose(*pair, fraction, random) for pair, fraction in zip(pairs, fractions, strict=True)]


def select_patches(grid: Tensor, box: Box) -> Tensor:
    """Returns the entries of the (rows, columns) `grid` whose centers lie in `box`."""
    rows, columns = ((torch.arange(length) + 0.5) / length for length in grid.shape)
    left, top, right, bottom = box
    return grid[(top <= rows) & (rows < bottom)][:, (left <= columns) & (columns < right)].flatten()


def _compose(target: LabelledImage, neighbour: LabelledImage, fraction: float, random: Random) -> Collage:
    """Splits the canvas along a random axis, and puts each image at a random position along the other."""
    canvas = Image.new("RGB", (_CANVAS_SIDE,) * 2, tuple(random.randint(170, 255) for _ in range(3)))
    is_stacked, is_target_first = random.random() < 0.5, random.random() < 0.5
    boxes = []
    for source, side, is_first in ((target, fraction, is_target_first), (neighbour, 1 - fraction, not is_target_first)):
        pixels = source.load(min_side=_CANVAS_SIDE)
        width, height = (side * length / max(pixels.size) for length in pixels.size)
        along, across = (height, width) if is_stacked else (width, height)
        offsets = (0 if is_first else 1 - side) + random.uniform(0, side - along), random.uniform(0, 1 - across)
        left, top = offsets[::-1] if is_stacked else offsets
        size = max(1, round(width * _CANVAS_SIDE)), max(1, round(height * _CANVAS_SIDE))
        canvas.paste(pixels.resize(size), (round(left * _CANVAS_SIDE), round(top * _CANVAS_SIDE)))
        boxes.append((left, top, left + width, top + height))
    canvas.save(encoded := io.BytesIO(), "PNG")
    name = f"{target.name} ({fraction:.2f}) + {neighbour.name}"
    image = replace(target, name=name, content=partial(bytes, encoded.getvalue()), pairs=())
    return Collage(image, target, neighbour, boxes[0], boxes[1])
