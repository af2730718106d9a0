"""Stores an erasure's tensors in safetensors under diffusers' parameter names, with its settings in JSON."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from safetensors.torch import save_file
from torch import Tensor

from unlearn_plugins.runtime.checkpoint_loading import read_tensors
from unlearn_plugins.runtime.weight_checks import forbid_saving
from unlearn_plugins.utils.atomic_writing import report_write_errors, write_json
from unlearn_plugins.utils.errors import UnlearnError
from unlearn_plugins.utils.text_files import read_versioned

_FORMAT = 1
_TENSORS_FILE, _SETTINGS_FILE = "unet.safetensors", "erasure.json"


def save_erasure(directory: Path, tensors: Mapping[str, Tensor], settings: dict[str, Any]) -> None:
    with report_write_errors(directory):
        save_file(
            {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}, directory / _TENSORS_FILE
        )
    write_json(directory / _SETTINGS_FILE, {"format": _FORMAT, "settings": settings})


def apply_erasure(method: Any, pipeline: Any, directory: Path) -> Any:
    original_names = dict(pipeline.unet.named_parameters()).keys()
    method.attach(pipeline, read_versioned(directory / _SETTINGS_FILE, _FORMAT)["settings"])
    weights = dict(pipeline.unet.named_parameters())
    if weights.keys() != original_names:
        message = (
            f"save_pretrained would lose the erasure in {directory}: diffusers cannot load the modules that it adds to "
            "the U-Net. Load the base pipeline and apply the run again instead."
        )
        forbid_saving(pipeline, message)
        forbid_saving(pipeline.unet, message)
    for name, tensor in read_tensors(directory / _TENSORS_FILE).items():
        if name not in weights or weights[name].shape != tensor.shape:
            raise UnlearnError(
                f"{directory} does not fit this U-Net, which has no {name} of shape {list(tensor.shape)}."
            )
        weights[name].data = tensor.to(weights[name])  # Not in place: a sweep's other runs share the storage.
    return pipeline
