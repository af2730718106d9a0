"""Generates images to fine-tune on, and flags those that show a forgotten concept."""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from itertools import batched
from typing import Any

import torch
from diffusers import AutoPipelineForText2Image
from PIL import Image, ImageOps
from torch import Tensor

from unlearn_plugins.diffusion.components import load_components, resolve_pipeline_directory
from unlearn_plugins.diffusion.model import DiffusionModel, Request
from unlearn_plugins.runtime.checkpoint_loading import explain_errors
from unlearn_plugins.utils.hashing import derive_seed
from unlearn_plugins.utils.progress import make_progress_bar


def generate_screened_latents(
    model: DiffusionModel,
    generator: str | None,
    requests: Sequence[Request],
    negative_prompt: str,
    detect_targets: Callable[[list[Image.Image]], list[bool]],
) -> dict[str, Tensor]:
    """Returns `latents` for each image and its horizontal flip, and `shown`: the result of `detect_targets`."""
    latents, detections = [], []
    with make_progress_bar("Generating images to fine-tune on", len(requests), "image") as bar:
        for images in _generate_images(model, generator, requests, negative_prompt):
            detections += detect_targets(images)
            latents.append(
                torch.stack([model.encode_images(variant) for variant in (images, [*map(ImageOps.mirror, images)])], 1)
            )
            bar.update(len(images))
    return {"latents": torch.cat(latents), "shown": torch.tensor(detections)}


def _generate_images(
    model: DiffusionModel, generator: str | None, requests: Sequence[Request], negative_prompt: str
) -> Iterator[list[Image.Image]]:
    """Yields batches of images, center-cropped to the resolution of `model`."""
    batch_size, side = model.settings.batch_size, model.latent_shape[-1] * model.network.vae_scale_factor
    for batch in batched(requests, batch_size, strict=False):
        if generator is None:
            yield model.decode(model.sample(batch, negative_prompt))
            continue
        pipeline = load_generator(generator, model.network.device, model.dtype)
        seeds = [torch.Generator().manual_seed(derive_seed(request)) for request in batch]
        output = pipeline([text for text, *_ in batch], negative_prompt=[negative_prompt] * len(batch), generator=seeds)
        yield [ImageOps.fit(image, (side, side)) for image in output.images]


@lru_cache(maxsize=1)
def load_generator(name: str, device: torch.device, dtype: str) -> Any:
    with explain_errors(f"Cannot load revive.generator={name}"):
        # The safety checker would put black images into the training set.
        directory = resolve_pipeline_directory(name, safety_checker=None)
        pipeline = load_components(AutoPipelineForText2Image, directory, getattr(torch, dtype), safety_checker=None)
    pipeline.set_progress_bar_config(disable=True)
    return pipeline.to(device)


def release_generator() -> None:
    load_generator.cache_clear()
