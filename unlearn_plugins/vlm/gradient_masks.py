"""Restricts the gradient of one loss term to some entries of the adapter."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from torch import Tensor

from unlearn_plugins.core.method import Job
from unlearn_plugins.vlm.scoring import Scores


@dataclass(frozen=True)
class MaskedLoss:
    """`LossMethod` describes the fields, as `masked_names`, `masked_loss` and `compute_gradient_masks`."""

    names: tuple[str, ...]
    loss: Callable[[Mapping[str, Scores]], Tensor]
    compute_masks: Callable[[Job], Mapping[str, Tensor]]


class GradientMasks:
    """A tensor hook runs before accumulation, so DDP and ZeRO reduce the masked gradient."""

    def __init__(self, network: Any, masks: Mapping[str, Tensor]) -> None:
        self.is_enabled = False
        for name, mask in masks.items():
            network.get_parameter(name).register_hook(partial(self._apply_mask, mask.to(network.device)))

    def _apply_mask(self, mask: Tensor, gradient: Tensor) -> Tensor:
        return gradient * mask if self.is_enabled else gradient
