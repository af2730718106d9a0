"""Loads a recipe's pipeline onto this process's device."""

from pathlib import Path
from typing import Any

import diffusers
import torch
import transformers
from diffusers import StableDiffusionPipeline
from filelock import FileLock

from unlearn_plugins.config.schema import TINY_DIFFUSION, Recipe
from unlearn_plugins.diffusion.components import load_components, resolve_pipeline_directory
from unlearn_plugins.diffusion.model import DiffusionModel
from unlearn_plugins.diffusion.tiny import VERSION, train_pipeline
from unlearn_plugins.runtime.checkpoint_files import read_config
from unlearn_plugins.runtime.checkpoint_loading import explain_errors
from unlearn_plugins.runtime.disk_cache import DiskCache
from unlearn_plugins.runtime.hardware import Hardware
from unlearn_plugins.utils.atomic_writing import write_directory_atomically
from unlearn_plugins.utils.errors import UnlearnError
from unlearn_plugins.utils.hashing import compute_pipeline_fingerprint
from unlearn_plugins.utils.timing import SHARED_WORK_TIMER

# The safety checker would black out images that the detector must count.
_OMITTED_COMPONENTS: dict[str, Any] = {"safety_checker": None, "feature_extractor": None}


def load_pipeline(recipe: Recipe, hardware: Hardware, revision: str | None = None) -> DiffusionModel:
    assert recipe.diffusion is not None
    for library in (diffusers, transformers):
        library.utils.logging.disable_progress_bar()
    source = str(_prepare_tiny_pipeline(recipe, hardware)) if recipe.model == TINY_DIFFUSION else recipe.model
    with explain_errors(f"Cannot load the model {recipe.model}"):
        directory = resolve_pipeline_directory(source, revision, **_OMITTED_COMPONENTS)
        if not Path(source).is_dir():
            revision = directory.name
        if (class_name := read_config(directory / "model_index.json").get("_class_name")) != "StableDiffusionPipeline":
            raise UnlearnError(f"it is a {class_name}, and only StableDiffusionPipeline is supported.")
        # Without an explicit dtype, a text encoder stored in half precision would not match the float32 U-Net.
        pipeline = load_components(
            StableDiffusionPipeline, directory, torch.float32, requires_safety_checker=False, **_OMITTED_COMPONENTS
        )
    weights, cache = compute_pipeline_fingerprint(directory), DiskCache.from_recipe(recipe)
    pipeline.to(hardware.local_device)
    model = DiffusionModel(pipeline, recipe.diffusion, hardware.dtype, weights, revision, cache, hardware.ranks)
    model.modules.requires_grad_(False).eval()
    return model


def _prepare_tiny_pipeline(recipe: Recipe, hardware: Hardware) -> Path:
    """Returns the tiny pipeline's directory in the cache, and trains it on first use."""
    directory = recipe.cache.directory / f"{TINY_DIFFUSION}-{VERSION}"
    directory.parent.mkdir(0o700, parents=True, exist_ok=True)
    with FileLock(f"{directory}.lock"), SHARED_WORK_TIMER.measure_time():
        if not directory.exists():
            pipeline = train_pipeline(hardware.local_device)
            with write_directory_atomically(directory) as staging:
                pipeline.save_pretrained(staging)
    return directory
