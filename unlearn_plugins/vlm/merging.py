"""Merges a LoRA adapter into the weights, without losing the update to rounding."""

from pathlib import Path
from typing import Any, cast

import torch
from peft.tuners.lora import LoraLayer
from torch import Tensor

from unlearn_plugins.utils.errors import UnlearnError
from unlearn_plugins.vlm.adapter import attach_adapter

_DROPPED_BITS = 16  # A bfloat16 is the top half of a float32.


def merge_adapter(network: Any, artifact: Path, dtype: torch.dtype) -> Any:
    if getattr(network, "is_quantized", False):  # The adapter was trained against the quantized weights.
        network = network.dequantize()
    merge_lora_layers(attach_adapter(network, artifact).get_base_model(), dtype)
    for weight in network.parameters():  # Not `network.to`, which would round the rotary frequencies too.
        weight.data = weight.data.to(dtype)
    return network


@torch.no_grad()
def merge_lora_layers(network: Any, dtype: torch.dtype) -> None:
    """Replace each LoRA layer of `network` by its base layer, with the update added to the weight."""
    generator = torch.Generator().manual_seed(0)
    for name, layer in [*network.named_modules()]:
        if isinstance(layer, LoraLayer):
            if layer.lora_variant or any(layer.lora_bias.values()):
                raise UnlearnError(
                    f"The adapter of {name} is not a plain LoRA. Merge it with PEFT, and score that model."
                )
            weight: Any = layer.get_base_layer().weight
            merged = (weight.float() + cast(Any, layer).get_delta_weight("default")).cpu()
            if dtype == torch.bfloat16:
                merged = apply_stochastic_rounding(merged, generator)
            weight.data = merged.to(weight.device)
            network.set_submodule(name, layer.get_base_layer())
    vars(network).pop("peft_config", None)


def apply_stochastic_rounding(values: Tensor, generator: torch.Generator) -> Tensor:
    """Round each float32 value to one of the two nearest bfloat16 values, without bias.

    A LoRA update is often below half the gap between them, so round-to-nearest returns the original weight.
    """
    noise = torch.randint(2**_DROPPED_BITS, values.shape, generator=generator, dtype=torch.int32)
    bits = (values.view(torch.int32) + noise) >> _DROPPED_BITS << _DROPPED_BITS
    return bits.view(torch.float32).bfloat16()
