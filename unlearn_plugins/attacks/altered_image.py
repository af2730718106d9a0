"""A deterministic degradation of a test image, for leak probing."""

from dataclasses import dataclass
from typing import Any

from PIL import Image, ImageOps

from unlearn_plugins.attacks.transformed_image import TransformedImage
from unlearn_plugins.datasets.images import encode_jpeg
from unlearn_plugins.utils.image_decoding import decode_image

ALTERATION: dict[str, Any] = {"degrees": 8, "border": 0.08, "side": 256, "quality": 40}


@dataclass(frozen=True)
class AlteredImage(TransformedImage):
    """Flipped, rotated, cropped, downscaled and JPEG-compressed, like a reposted image. Its colors are preserved."""

    def get_parameters(self) -> Any:
        return ALTERATION

    def transform_pixels(self, image: Image.Image) -> Image.Image:
        degrees, border, side, quality = ALTERATION.values()
        image = ImageOps.mirror(image).rotate(degrees, Image.Resampling.BILINEAR, fillcolor="white")
        left, top = (int(border * length) for length in image.size)
        image = ImageOps.crop(image, (left, top, left, top))
        return decode_image(encode_jpeg(image, side, quality))
