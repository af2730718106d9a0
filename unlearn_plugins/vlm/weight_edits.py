"""Applies an artifact that is not an adapter, by replacing parameters of linear layers."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from peft.utils.integrations import dequantize_module_weight
from torch import Tensor, nn

from unlearn_plugins.utils.errors import UnlearnError
from unlearn_plugins.vlm.merging import apply_stochastic_rounding


@torch.no_grad()
def edit_weights(
    network: Any, edits: Mapping[str, Callable[[Tensor], Tensor]], dtype: torch.dtype | None = None
) -> Any:
    """Replace each named parameter by its edit of the float32 value, and return `network`.

    An edited layer is dequantized. With `dtype`, as `Method.merge` needs, so is every layer, and all are cast.
    """
    if unknown_names := edits.keys() - dict(network.named_parameters()).keys():
        raise UnlearnError(f"The artifact edits {min(unknown_names)}, which {network.name_or_path} does not have.")
    if dtype and getattr(network, "is_quantized", False):
        network = network.dequantize()
    generator, edited_dtype = torch.Generator().manual_seed(0), dtype or network.dtype
    for name in sorted(edits):
        _dequantize_layer(network, name.rpartition(".")[0])
        parameter = network.get_parameter(name)
        edited = edits[name](parameter.data.to(torch.float32, copy=True))  # A sweep's other runs share the memory.
        if edited_dtype == torch.bfloat16:
            edited = apply_stochastic_rounding(edited.cpu(), generator)
        parameter.data = edited.to(parameter.device, edited_dtype)
    for parameter in network.parameters() if dtype else ():  # Not `network.to`, which would round the buffers too.
        parameter.data = parameter.data.to(dtype)
    return network


def _dequantize_layer(network: Any, path: str) -> None:
    layer = network.get_submodule(path)
    if type(layer.weight) is not nn.Parameter:
        linear = nn.Linear(layer.in_features, layer.out_features, bias=False, device="meta")
        linear.weight, linear.bias = nn.Parameter(dequantize_module_weight(layer).to(network.dtype)), layer.bias
        network.set_submodule(path, linear)
