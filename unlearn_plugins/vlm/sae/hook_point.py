"""Identifies the vision encoder and block that an SAE or an edit was made for."""

from dataclasses import dataclass
from pathlib import Path

import torch

from unlearn_plugins.utils.errors import UnlearnError
from unlearn_plugins.vlm.block import VisionBlock

_SAMPLES_PER_MATRIX = 4
_RELATIVE_TOLERANCE, _ABSOLUTE_TOLERANCE = 2**-7, 1e-7  # Above the rounding error of 16-bit weights.


@dataclass(frozen=True)
class HookPoint:
    model: str
    """The model's name, for messages only. Any model with the same vision encoder is compatible."""
    layer: int
    weights: list[float]
    """Samples of each weight matrix up to `layer`. A hash would depend on the dtype that the model is loaded in."""

    @classmethod
    def from_block(cls, block: VisionBlock) -> HookPoint:
        matrices = [
            weight.detach().flatten()
            for module in block.blocks
            for name, weight in module.named_parameters()
            if weight.ndim == 2 and "lora_" not in name
        ]
        samples = [matrix[:: len(matrix) // _SAMPLES_PER_MATRIX + 1].float().cpu() for matrix in matrices]
        return cls(Path(block.network.config.name_or_path).name, block.index, torch.cat(samples).tolist())

    def validate_block(self, block: VisionBlock, subject: str) -> None:
        """Raises if `block` is not this hook point. The message starts with `subject`."""
        if block.index != self.layer:
            raise UnlearnError(f"{subject} was made for vision layer {self.layer} of {self.model}, not {block.index}.")
        if not all(weight.is_floating_point() for module in block.blocks for weight in module.parameters()):
            raise UnlearnError(
                f"{subject} needs a vision encoder that is not quantised. List it in llm_int8_skip_modules."
            )
        stored, loaded = torch.tensor(self.weights), torch.tensor(HookPoint.from_block(block).weights)
        if stored.shape != loaded.shape or not torch.allclose(stored, loaded, _RELATIVE_TOLERANCE, _ABSOLUTE_TOLERANCE):
            raise UnlearnError(f"{subject} was made for {self.model}, whose vision encoder is not this model's.")
