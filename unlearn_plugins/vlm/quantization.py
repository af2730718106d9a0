"""Simulates 4-bit quantization of a language model's weights, for the duration of a context."""

import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from peft.tuners.lora import LoraLayer
from torch import Tensor, nn

from unlearn_plugins.runtime.kernels.forward_override import override_forward

_BITS, _GROUP_SIZE = 4, 32
QUANTIZATION_SCHEME = f"nearest, {_BITS} bits, groups of {_GROUP_SIZE}"  # Part of the reply cache key.


def round_to_nearest(weight: Tensor) -> Tensor:
    """Round each group of input columns to evenly spaced levels between its minimum and maximum."""
    groups = weight.float().reshape(-1, math.gcd(weight.shape[1], _GROUP_SIZE))
    minimum, maximum = groups.aminmax(dim=1, keepdim=True)
    scale = ((maximum - minimum) / (2**_BITS - 1)).clamp(min=torch.finfo(torch.float32).tiny)
    return (((groups - minimum) / scale).round() * scale + minimum).view_as(weight)


@contextmanager
def quantize_temporarily(module: nn.Module, excluded: nn.Module) -> Iterator[None]:
    """Round the linear layers of `module` except `excluded`. The original weights are restored from host memory.

    Any adapter is merged first, since rounding can undo a small update.
    """
    with ExitStack() as stack:
        with torch.no_grad():
            for layer in _find_linear_layers(module, excluded):
                weight = layer.weight
                stack.callback(weight.data.copy_, weight.data.to("cpu", copy=True))
                weight.copy_(round_to_nearest(_merge_weight(layer) if isinstance(layer, LoraLayer) else weight))
                if isinstance(layer, LoraLayer):
                    stack.enter_context(override_forward(layer, layer.get_base_layer().forward))
        yield


def _merge_weight(layer: Any) -> Tensor:
    weight = layer.weight.to(torch.float32, copy=True)
    if variant := layer.lora_variant.get("default"):  # Such as DoRA.
        return variant.merge_safe(layer, "default", weight)
    return weight + layer.get_delta_weight("default")


def _find_linear_layers(module: nn.Module, excluded: nn.Module) -> Iterator[Any]:
    for child in module.children():
        layer = child.get_base_layer() if isinstance(child, LoraLayer) else child
        if isinstance(layer, nn.Linear) and child is not excluded:
            yield child
        elif layer is child:
            yield from _find_linear_layers(child, excluded)
