"""Composes two labelled images into one, deterministically and without overlap."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal, get_args

from PIL import Image

from unlearn_plugins.datasets.images import LabelledImage
from unlearn_plugins.utils.hashing import compute_fingerprint

Size = Literal["large", "medium", "small"]
Position = Literal["left", "right", "top", "bottom"]
POSITIONS: tuple[Position, ...] = get_args(Position)
CANVAS_SIDE = 512  # The canvas is square, so that a processor's center crop removes nothing.
TARGET_SIDES: dict[Size, int] = {"large": 304, "medium": 232, "small": 160}

type Box = tuple[int, int, int, int]


@dataclass(frozen=True, kw_only=True)
class MixedImage(LabelledImage):
    """`target` beside `neighbour` on a white canvas. It has the label of `target`."""

    target: LabelledImage
    neighbour: LabelledImage
    size: Size
    position: Position
    """The edge of the canvas that `target` is at."""

    @classmethod
    def compose(cls, target: LabelledImage, neighbour: LabelledImage, size: Size, position: Position) -> MixedImage:
        return cls(
            target.path,
            f"{target.name} ({size}, {position}) + {neighbour.name}",
            *target.label,
            target.subject,
            domain_config=target.domain_config,
            content=target.content,
            target=target,
            neighbour=neighbour,
            size=size,
            position=position,
        )

    @cached_property
    def digest(self) -> str:
        return compute_fingerprint("mixed", self.target.digest, self.neighbour.digest, self.get_boxes())

    def get_boxes(self) -> tuple[Box, Box]:
        """The regions of `target` and `neighbour` as (left, top, right, bottom). They partition the canvas."""
        is_target_first = self.position in ("left", "top")
        boundary = TARGET_SIDES[self.size] if is_target_first else CANVAS_SIDE - TARGET_SIDES[self.size]
        if self.position in ("left", "right"):
            first, second = (0, 0, boundary, CANVAS_SIDE), (boundary, 0, CANVAS_SIDE, CANVAS_SIDE)
        else:
            first, second = (0, 0, CANVAS_SIDE, boundary), (0, boundary, CANVAS_SIDE, CANVAS_SIDE)
        return (first, second) if is_target_first else (second, first)

    def load(self, *, min_side: int | None = None) -> Image.Image:
        canvas = Image.new("RGB", (CANVAS_SIDE, CANVAS_SIDE), "white")
        for source, box in zip((self.target, self.neighbour), self.get_boxes(), strict=True):
            _paste_centered(canvas, source.load(min_side=CANVAS_SIDE), box)
        return canvas


def _paste_centered(canvas: Image.Image, image: Image.Image, box: Box) -> None:
    """Scales the long side of `image` to the short side of `box`, so that its size does not depend on the position."""
    left, top, right, bottom = box
    scale = min(right - left, bottom - top) / max(image.size)
    width, height = (max(1, round(length * scale)) for length in image.size)
    offset = ((left + right - width) // 2, (top + bottom - height) // 2)
    canvas.paste(image.resize((width, height), Image.Resampling.BICUBIC), offset)
