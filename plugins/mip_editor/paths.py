"""Finds the MLP units that an answer depends on most, layer after layer, by integrated gradients."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn


def find_path(
    compute_score: Callable[[], Tensor],
    output_layers: Sequence[nn.Linear],
    *,
    unit_count: int,
    step_count: int,
    is_squared: bool,
) -> list[Tensor]:
    """For each of `output_layers`, return the indices of up to `unit_count` input units with positive attribution.

    A layer's units, and the path so far, are scaled from 0 to 1 at every token. A unit's attribution is the sum of
    the score's derivatives with respect to its own scale, or of their squares.
    """

    def select_units(gradients: Sequence[Tensor]) -> Tensor:
        attributions = torch.stack(list(gradients)).pow(2 if is_squared else 1).sum(0)
        top = attributions.topk(min(unit_count, len(attributions)))
        return top.indices[top.values > 0]

    ones = [torch.ones(layer.in_features, device=layer.weight.device) for layer in output_layers]
    if step_count == 1:  # Every scale is 1, so one pass serves all layers.
        scales = [scale.requires_grad_() for scale in ones]
        return [select_units([gradient]) for gradient in _compute_gradients(compute_score, output_layers, scales)]
    path: list[Tensor] = []
    for layer_ones in ones:
        gradients = []
        for step in range(1, step_count + 1):
            scales = [scale.index_fill(0, units, step / step_count) for scale, units in zip(ones, path, strict=False)]
            scales.append((layer_ones * step / step_count).requires_grad_())
            gradients.append(_compute_gradients(compute_score, output_layers, scales)[-1])
        path.append(select_units(gradients))
    return path


def _compute_gradients(
    compute_score: Callable[[], Tensor], layers: Sequence[nn.Linear], scales: Sequence[Tensor]
) -> list[Tensor]:
    """Scale the inputs of the first `layers`, whose weights must be frozen. An unused layer's gradient is zero."""
    with ExitStack() as stack:
        for layer, scale in zip(layers, scales, strict=False):
            stack.enter_context(layer.register_forward_pre_hook(partial(_scale_input, scale)))
        if (score := compute_score()).requires_grad:
            score.backward()
    return [torch.zeros_like(scale) if scale.grad is None else scale.grad for scale in scales]


def _scale_input(scale: Tensor, _: Any, inputs: tuple[Tensor]) -> Tensor:
    return (inputs[0] * scale).to(inputs[0].dtype)
