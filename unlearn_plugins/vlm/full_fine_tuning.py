"""Trains and stores a model's own weights, instead of an adapter."""

from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from transformers.utils import SAFE_WEIGHTS_NAME

from unlearn_plugins.runtime.checkpoint_loading import read_tensors
from unlearn_plugins.utils.errors import UnlearnError
from unlearn_plugins.vlm.adapter import list_trained_parts, register_training_hooks
from unlearn_plugins.vlm.merging import apply_stochastic_rounding
from unlearn_plugins.vlm.model import VisionLanguageModel
from unlearn_plugins.vlm.trainer import LoraTrainer


class FullTrainer(LoraTrainer):
    """It updates the weights in place, so its model must not share them with another."""

    def save_model(self, output_dir: str | None = None, _internal_call: bool = False) -> None:
        """Save the trained weights under their current names, in the file from which the trainer resumes."""
        ranks, directory = self._job.hardware.ranks, Path(str(output_dir))
        with self._gather_parameters(), ranks.synchronize_errors():
            if ranks.is_main:
                parameters = self.accelerator.unwrap_model(self.model).named_parameters()
                directory.mkdir(parents=True, exist_ok=True)
                # Copies, since ZeRO makes the weights views of one buffer, which safetensors rejects.
                tensors = {
                    name: weight.data.to("cpu", copy=True) for name, weight in parameters if weight.requires_grad
                }
                save_file(tensors, directory / SAFE_WEIGHTS_NAME)

    def _prepare_network(self, model: VisionLanguageModel) -> Any:
        register_training_hooks(model)
        network = model.network.requires_grad_(False)
        for part in (
            *list_trained_parts(network, model.family, self._job.recipe.lora),
            network.get_output_embeddings(),
        ):
            part.requires_grad_()
        return network


def has_full_weights(directory: Path) -> bool:
    return (directory / SAFE_WEIGHTS_NAME).is_file()


def load_full_weights(network: Any, directory: Path) -> Any:
    """Return `network` with the weights that `FullTrainer` saved in `directory`."""
    if getattr(network, "is_quantized", False):
        network = network.dequantize()
    parameters, generator = dict(network.named_parameters()), torch.Generator().manual_seed(0)
    for name, tensor in read_tensors(directory / SAFE_WEIGHTS_NAME).items():
        if (weight := parameters.get(name)) is None or weight.shape != tensor.shape:
            raise UnlearnError(f"The weight {name} in {directory} does not fit {network.name_or_path}.")
        is_rounded = (tensor.dtype, weight.dtype) == (torch.float32, torch.bfloat16)
        weight.data = (apply_stochastic_rounding(tensor, generator) if is_rounded else tensor).to(weight)
    return network
