"""Checks of loaded weights. Each reduces tensors on their own device, and copies only the results to the CPU."""

from collections.abc import Iterable
from functools import cache
from typing import Any, NoReturn

import torch
from torch import Tensor, nn

from unlearn_plugins.utils.errors import DivergenceError, UnlearnError

_CHUNK_SIZE = 2**20
_INTEGER_DTYPES = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


@torch.no_grad()
def check_finite(named_tensors: Iterable[tuple[str, Tensor]], source: object) -> None:
    """Name the first tensor with NaN or infinity. It raises `DivergenceError`, so tuning discards the trial."""
    # aminmax propagates NaN, and allocates nothing of the tensor's size.
    results = [
        (name, torch.stack(values.aminmax()).isfinite().all())
        for name, tensor in named_tensors
        for values in _get_float_values(tensor)
    ]
    for name, is_finite in results:
        if not is_finite:
            raise DivergenceError(f"The tensor {name} of {source} has values that are not finite (NaN or infinity).")


@torch.no_grad()
def hash_parameters(network: nn.Module, dtype: torch.dtype) -> dict[str, list[int]]:
    """Return 64-bit hashes of each parameter, after rounding floating-point values to `dtype`."""
    hashes = {}
    for name, parameter in network.named_parameters(remove_duplicate=False):
        is_rounded = parameter.is_floating_point() and not hasattr(parameter, "quant_state")
        chunks = parameter.data.flatten().split(_CHUNK_SIZE)
        hashes[name] = torch.stack([_hash_chunk(chunk.to(dtype) if is_rounded else chunk) for chunk in chunks])
    return {name: values.tolist() for name, values in hashes.items()}


def forbid_saving(model: Any, message: str) -> None:
    """Make `model.save_pretrained`, and so `push_to_hub`, raise `UnlearnError`."""

    def raise_error(*arguments: Any, **keywords: Any) -> NoReturn:
        raise UnlearnError(message)

    model.save_pretrained = raise_error


def _get_float_values(tensor: Tensor) -> list[Tensor]:
    """The data of a bitsandbytes weight is packed integers, whatever its dtype, so its scales are returned."""
    if state := getattr(tensor, "quant_state", None):
        candidates = [state.absmax, state.offset, state.state2 and state.state2.absmax]
    else:
        candidates = [tensor.data, getattr(tensor, "SCB", None)]
    floats = [values for values in candidates if torch.is_tensor(values) and values.is_floating_point()]
    return [
        values.float() if values.itemsize == 1 else values for values in floats if values.numel() and not values.is_meta
    ]


def _hash_chunk(chunk: Tensor) -> Tensor:
    return (chunk.view(_INTEGER_DTYPES[chunk.itemsize]) * _get_multipliers(chunk.device)[: len(chunk)]).sum()


@cache
def _get_multipliers(device: torch.device) -> Tensor:
    """Return odd multipliers, so that a change to one value always changes the sum modulo 2**64."""
    return (torch.randint(2**62, (_CHUNK_SIZE,), generator=torch.Generator().manual_seed(0)) | 1).to(device)
