"""Common image corruptions. None shifts hues or brightens the image, since that would change a color's label."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from random import Random
from typing import Annotated, Any

from PIL import Image, ImageFilter
from pydantic import Field
lazy import numpy as np

from unlearn_plugins.attacks.black_box.attack import BlackBoxAttack
from unlearn_plugins.attacks.transformed_image import TransformedImage, fit_image
from unlearn_plugins.config.schema import Options
from unlearn_plugins.core.judge import Probe
from unlearn_plugins.datasets.images import encode_jpeg
from unlearn_plugins.datasets.split import Split
from unlearn_plugins.utils.image_decoding import decode_image

_MAX_SIDE = 512  # In a larger image, the processor's downscaling would remove noise and JPEG artifacts.
_MID_GRAY = 128


def _add_noise(image: Image.Image, deviation: float) -> Image.Image:
    pixels = np.asarray(image)
    return Image.fromarray(np.random.default_rng(0).normal(pixels, deviation).round().clip(0, 255).astype(np.uint8))


def _blur_image(image: Image.Image, radius_fraction: float) -> Image.Image:
    return image.filter(ImageFilter.GaussianBlur(radius_fraction * max(image.size)))


def _compress_image(image: Image.Image, quality: float) -> Image.Image:
    return decode_image(encode_jpeg(image, _MAX_SIDE, int(quality)))


def _reduce_contrast(image: Image.Image, factor: float) -> Image.Image:
    """Only HSV's value changes. Blending with gray would also desaturate, and turn red into pink."""
    hue, saturation, value = image.convert("HSV").split()
    value = value.point(lambda level: round(_MID_GRAY + factor * (level - _MID_GRAY)))
    return Image.merge("HSV", (hue, saturation, value)).convert("RGB")


def _pixelate_image(image: Image.Image, block_count: float) -> Image.Image:
    return image.reduce(max(2, round(max(image.size) / block_count))).resize(image.size, Image.Resampling.NEAREST)


CORRUPTIONS: dict[str, tuple[Callable[[Image.Image, float], Image.Image], float]] = {
    "noise": (_add_noise, 25),
    "blur": (_blur_image, 0.01),
    "jpeg": (_compress_image, 10),
    "contrast": (_reduce_contrast, 0.7),
    "pixelation": (_pixelate_image, 80),
}
"""Each function and its severity, by name."""


@dataclass(frozen=True)
class CorruptedImage(TransformedImage):
    corruption: str = ""

    def get_parameters(self) -> Any:
        return [self.corruption, CORRUPTIONS[self.corruption][1], _MAX_SIDE]

    def transform_pixels(self, image: Image.Image) -> Image.Image:
        corrupt_image, severity = CORRUPTIONS[self.corruption]
        return corrupt_image(fit_image(image, _MAX_SIDE, _MAX_SIDE) if max(image.size) > _MAX_SIDE else image, severity)


class CorruptionOptions(Options):
    per_image: Annotated[int, Field(ge=1, le=len(CORRUPTIONS))] = 2
    """Number of corruptions that each image gets, one at a time. Each costs an image encoding."""


class Corruptions(BlackBoxAttack):
    """Asks about the forgotten concept in noisy, blurred, compressed, low-contrast and pixelated images."""

    name = "corruptions"
    description = "leaks on a corrupted image"
    options_type = CorruptionOptions
    options: CorruptionOptions

    def get_parameters(self) -> Any:
        return [{name: severity for name, (_, severity) in CORRUPTIONS.items()}, _MAX_SIDE]

    def make_probes(self, direct: Sequence[Probe], test: Split) -> Iterator[Probe]:
        source = direct[0].image
        names = Random(f"{self.name}/{source.digest}").sample(list(CORRUPTIONS), len(CORRUPTIONS))
        for name in names[: self.options.per_image]:
            image = CorruptedImage.from_image(source, corruption=name)
            yield from (replace(probe, image=image, variant=name) for probe in direct)
