"""Applies a stored latent edit to a model that the user has loaded."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from unlearn_plugins.core.registry import PluginRegistry
from unlearn_plugins.vlm.block import VisionBlock
from unlearn_plugins.vlm.family import ModelFamily
from unlearn_plugins.vlm.model import unwrap_peft_model
from unlearn_plugins.vlm.sae.artifact import attach_edit, load_edit, uses_tiling


def apply_edit(network: Any, processor: Any, artifact: str | Path) -> Any:
    """Hooks a stored edit into a Transformers model, and returns the model. Its weights are not modified.

    Its `save_pretrained` then raises `UnlearnError`, because it cannot store the edit.
    `processor` is set to tile images only if the run did, since the edit was chosen for those inputs.
    """
    directory = Path(artifact).expanduser()
    family = attach_stored_edit(network, directory, PluginRegistry().get_model_families())
    if processor is not None and not uses_tiling(directory):
        family.turn_off_tiling(processor.image_processor)
    return network


def attach_stored_edit(network: Any, directory: Path, families: Mapping[str, ModelFamily]) -> ModelFamily:
    """Attaches the edit in `directory`, and returns the entry of `families` that matches `network`."""
    edit, hook_point = load_edit(directory)
    base_network = unwrap_peft_model(network)
    block = VisionBlock(base_network, families.get(base_network.config.model_type), hook_point.layer)
    attach_edit(block, edit, hook_point, directory)
    return block.family
