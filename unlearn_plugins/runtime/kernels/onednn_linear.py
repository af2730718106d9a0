"""CPU linear layers for the small batches of a decoding step."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor, nn

from unlearn_plugins.runtime.kernels.forward_override import override_forward

_MAX_ROW_COUNT, _TYPICAL_ROW_COUNT = 128, 24
_MAX_COPIED_BYTES = 2.5e9


@contextmanager
def use_onednn_linear(network: Any) -> Iterator[None]:
    """Run the float32 linear layers of `network` with oneDNN, without gradients.

    MKL repacks the weight for every matmul. oneDNN does not, and is fastest on a copy in its own layout.
    """
    with ExitStack() as stack:
        if network.device.type == "cpu" and network.dtype == torch.float32 and torch.backends.mkldnn.is_available():
            can_copy = sum(weight.nbytes for weight in network.parameters()) <= _MAX_COPIED_BYTES
            for layer in network.modules():
                if type(layer) is nn.Linear and "forward" not in vars(layer):
                    get_weight = cache(partial(_reorder_weight, layer)) if can_copy else layer.weight.detach
                    stack.enter_context(override_forward(layer, partial(_apply_linear, layer, get_weight)))
        yield


def _reorder_weight(layer: nn.Linear) -> Tensor:
    return torch.ops.mkldnn._reorder_linear_weight(layer.weight.detach(), _TYPICAL_ROW_COUNT)


def _apply_linear(layer: nn.Linear, get_weight: Callable[[], Tensor], inputs: Tensor) -> Tensor:
    if inputs.shape[:-1].numel() > _MAX_ROW_COUNT:
        return nn.Linear.forward(layer, inputs)
    return torch.ops.mkldnn._linear_pointwise(inputs, get_weight(), layer.bias, "none", [], "")
