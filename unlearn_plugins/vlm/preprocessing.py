"""Runs a model's processor on images and texts, and names the input that it rejects."""

import math
from collections.abc import Sequence
from typing import Any

from PIL import Image, ImageOps

from unlearn_plugins.datasets.images import ImageSource, UnreadableImageError
from unlearn_plugins.utils.errors import UnlearnError
from unlearn_plugins.utils.image_decoding import reduce_large_image

_MAX_ASPECT_RATIO = 200  # Qwen's processors reject a larger ratio, and LLaVA's memory use grows with it.

type Row = tuple[ImageSource | None, str]
"""An optional image and a rendered conversation."""


def load_model_image(source: ImageSource) -> Image.Image:
    """Decode an image for a processor: downscale a very large one, and pad a very thin one with white."""
    image = reduce_large_image(source.load())
    min_side = math.ceil(max(image.size) / _MAX_ASPECT_RATIO)
    if min(image.size) >= min_side:
        return image
    return ImageOps.pad(image, (max(image.width, min_side), max(image.height, min_side)), color="white")


def process_images(network: Any, processor: Any, images: Sequence[ImageSource]) -> Any:
    """Return the processor's output for `images`, with the image placeholder alone as each row's text."""
    rows = [(image, processor.image_token) for image in images]
    return process_rows(network, processor, rows, add_special_tokens=False)


def process_rows(network: Any, processor: Any, rows: Sequence[Row], **settings: Any) -> Any:
    """Return the processor's padded output for `rows`, on the device and in the dtype of `network`."""
    images, texts = [[load_model_image(source)] if source else [] for source, _ in rows], [text for _, text in rows]
    is_mixed = any(images) and not all(images)
    try:
        inputs = processor(
            images=images if any(images) else None, text=texts, padding=True, return_tensors="pt", **settings
        )
    except (ArithmeticError, IndexError, RuntimeError, ValueError) as error:
        if len(rows) > 1:
            for row in rows:  # Raises for the image that caused the error.
                process_rows(network, processor, [row], **settings)
        if is_mixed:
            raise _make_mixing_error(network, str(error)) from error
        if len(rows) > 1 or (source := rows[0][0]) is None:
            raise
        width, height = images[0][0].size
        raise UnreadableImageError(
            f"The model's processor rejects the image {source.path} ({width} x {height} pixels): {error}"
        ) from error
    if is_mixed and "cross_attention_mask" in inputs:  # A fully masked row would attend to the padding image.
        raise _make_mixing_error(network, "it uses cross-attention and has no model family.")
    return inputs.to(device=network.device, dtype=network.dtype)


def _make_mixing_error(network: Any, cause: str) -> UnlearnError:
    return UnlearnError(f"{network.config.model_type} cannot mix image and text-only examples in one batch: {cause}")
