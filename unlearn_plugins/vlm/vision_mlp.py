"""The last MLP of the vision encoder that the language model reads, with the block's state before it cached."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig
from safetensors.torch import save_file
from torch import Tensor, nn

from unlearn_plugins.datasets.images import ImageSource
from unlearn_plugins.runtime.disk_cache import DiskCache
from unlearn_plugins.runtime.kernels.forward_override import override_forward
from unlearn_plugins.utils.atomic_writing import report_write_errors
from unlearn_plugins.utils.errors import UnlearnError
from unlearn_plugins.utils.hashing import compute_fingerprint
from unlearn_plugins.vlm.activations import Activations
from unlearn_plugins.vlm.adapter_keys import ADAPTER_KEY_PREFIX
from unlearn_plugins.vlm.block import BlockOutput, VisionBlock
from unlearn_plugins.vlm.family import ModelFamily


class VisionMlp(Activations):
    """It computes `output_layer(activation(input_layer(x)))`. A gated MLP multiplies by `multiplier_layer(x)` too.

    The cached state precedes the MLP, so it stays valid when the MLP's weights change.
    """

    def __init__(
        self, network: Any, family: ModelFamily | None, processor: Any, encoder_key: str, cache: DiskCache | None
    ) -> None:
        if family is None or family.vision_blocks is None or family.vision_mlp is None:
            raise UnlearnError(
                "Editing the vision encoder needs a model family with `vision_blocks` and `vision_mlp` for "
                f"{network.config.model_type}."
            )
        block_count = len(network.get_submodule(family.vision_blocks))
        block = VisionBlock(network, family, max(index % block_count for index in family.blocks_read(network)))
        super().__init__(block, processor, compute_fingerprint("before the MLP", encoder_key), cache)
        self._encoder_key = encoder_key
        self._paths, self.module = family.vision_mlp, block.blocks[-1].mlp
        self._norm = block.blocks[-1].get_submodule(self._paths.norm)
        if not self.input_layer.weight.is_floating_point():
            raise UnlearnError(
                f"The vision encoder of {network.name_or_path} is stored quantized, so it cannot be edited. "
                "Use the unquantized checkpoint, with load_in_4bit=true if memory is short."
            )

    @property
    def input_layer(self) -> nn.Linear:
        return self.module.get_submodule(self._paths.input_layer)

    @property
    def multiplier_layer(self) -> nn.Linear | None:
        path = self._paths.multiplier_layer
        return self.module.get_submodule(path) if path else None

    @property
    def activation(self) -> nn.Module:
        return self.module.get_submodule(self._paths.activation)

    @property
    def output_layer(self) -> nn.Linear:
        return self.module.get_submodule(self._paths.output_layer)

    @torch.no_grad()
    def read_states(self, image: ImageSource) -> BlockOutput:
        """Return the MLP's inputs for `image`, and as `states` the residual stream that its output is added to."""
        residual = self[image]
        return BlockOutput(residual.states, residual.grids, self._norm(residual.states))

    def bind_network(self, network: Any) -> Activations:
        """Otherwise a copy would encode each image from its pixels, as in a revival."""
        if network is self.block.network:
            return self
        return VisionMlp(network, self.block.family, self._processor, self._encoder_key, self._image_cache.cache)

    def compute_output(self, image: ImageSource) -> BlockOutput:
        with override_forward(self.module, torch.zeros_like):
            return super().compute_output(image)

    def save_adapter(
        self, factors: Mapping[nn.Linear, tuple[Tensor, Tensor]], directory: Path, revision: str | None
    ) -> None:
        """Write a PEFT LoRA adapter that adds `up @ down` to each layer's weight, given its `(up, down)`."""
        network, tensors = self.block.network, {}
        paths = {module: path for path, module in network.named_modules()}
        for layer, (up, down) in factors.items():
            for name, factor in (("lora_A", down), ("lora_B", up)):
                tensors[f"{ADAPTER_KEY_PREFIX}{paths[layer]}.{name}.weight"] = factor.float().cpu().contiguous()
        (rank,) = {len(down) for _, down in factors.values()}
        config = LoraConfig(
            r=rank,
            lora_alpha=rank,
            target_modules=[paths[layer] for layer in factors],
            base_model_name_or_path=network.name_or_path,
            revision=revision,
            inference_mode=True,
        )
        with report_write_errors(directory):
            config.save_pretrained(str(directory))
            save_file(tensors, directory / "adapter_model.safetensors", {"format": "pt"})

    @contextmanager
    def _replay_states(self, states: Tensor) -> Iterator[None]:
        def finish_block(*_: Any, **__: Any) -> Tensor:
            return states + self.module(self._norm(states))

        with self.block.replay_output(states), override_forward(self.block.blocks[-1], finish_block):
            yield
