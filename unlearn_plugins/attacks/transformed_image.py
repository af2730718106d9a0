"""The base class of a test image that is changed deterministically whenever it is decoded."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, Self

from PIL import Image

from unlearn_plugins.datasets.images import ImageSource, LabelledImage
from unlearn_plugins.utils.hashing import compute_fingerprint
from unlearn_plugins.utils.image_decoding import reduce_large_image


def fit_image(image: Image.Image, width: int, height: int) -> Image.Image:
    """Resize to fit, with the same aspect ratio. `ImageOps.contain` would round a very thin side to 0."""
    scale = min(width / image.width, height / image.height)
    return image.resize((max(1, round(scale * image.width)), max(1, round(scale * image.height))))


@dataclass(frozen=True)
class TransformedImage(LabelledImage, ABC):
    @classmethod
    def from_image(cls, image: LabelledImage, **parameters: Any) -> Self:
        return cls(**{field.name: getattr(image, field.name) for field in fields(LabelledImage)}, **parameters)

    @abstractmethod
    def get_parameters(self) -> Any:
        """The JSON values that determine the transformation. Cached features and replies are keyed by them."""

    @abstractmethod
    def transform_pixels(self, image: Image.Image) -> Image.Image:
        """It may modify `image`."""

    @cached_property
    def digest(self) -> str:
        return compute_fingerprint(ImageSource(self.path, content=self.content).digest, self.get_parameters())

    def load(self, *, min_side: int | None = None) -> Image.Image:
        return self.transform_pixels(reduce_large_image(super().load(min_side=min_side)))
