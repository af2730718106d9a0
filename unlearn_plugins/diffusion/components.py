"""Loads a diffusers pipeline, with each network validated by `load_network`."""

from pathlib import Path
from typing import Any

import diffusers
import torch
import transformers

from unlearn_plugins.runtime.checkpoint_files import ADAPTER_CONFIG, check_config_files, read_config
from unlearn_plugins.runtime.checkpoint_loading import explain_errors, load_network
from unlearn_plugins.utils.errors import UnlearnError

_LIBRARIES = {"diffusers": diffusers, "transformers": transformers}
_DOWNLOAD_FORMATS: tuple[dict[str, Any], ...] = (
    {"use_safetensors": True},
    {"use_safetensors": True, "variant": "fp16"},
    {"use_safetensors": False},
)


def resolve_pipeline_directory(source: str, revision: str | None = None, **components: None) -> Path:
    """Return `source` if it is a directory, or download it in the first available format without `components`."""
    if Path(source).is_dir():
        return Path(source)
    errors = []
    for weight_format in _DOWNLOAD_FORMATS:
        try:
            return Path(diffusers.DiffusionPipeline.download(source, revision=revision, **weight_format, **components))
        except (OSError, ValueError) as error:
            errors.append(error)
    raise UnlearnError(str(errors[0])) from errors[0]


def load_components(pipeline_class: Any, directory: Path, dtype: torch.dtype, **settings: Any) -> Any:
    """Return the pipeline in `directory`. A component that is named in `settings` is not loaded."""
    for pattern in (ADAPTER_CONFIG, "pytorch_lora_weights.*"):
        for path in directory.glob(pattern):
            raise UnlearnError(
                f"{path} is an adapter that diffusers does not load. Fuse it into the weights or move it."
            )
    networks = {}
    for name, entry in read_config(directory / "model_index.json").items():
        if name in settings or not isinstance(entry, list) or entry[0] not in _LIBRARIES:
            continue
        if not (directory / name).is_dir():
            raise UnlearnError(f"{directory / name} is missing, and model_index.json lists it.")
        component_class = getattr(_LIBRARIES[entry[0]], entry[1], object)
        if issubclass(component_class, torch.nn.Module):
            networks[name] = load_network(component_class, directory / name, dtype=dtype)
        else:
            check_config_files(directory / name)
    with explain_errors(f"The components of {directory} cannot be loaded"):
        return pipeline_class.from_pretrained(directory, dtype=dtype, **networks, **settings)
