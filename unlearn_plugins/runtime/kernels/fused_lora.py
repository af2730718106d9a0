"""A fused LoRA layer for CPU training, where each extra pass over the activations adds to the step time."""

import math
from typing import Any

import torch
from peft.tuners import lora
from torch import Tensor
from torch.nn.functional import linear

_MARGIN_STANDARD_DEVIATIONS = 6


def fuse_adapters(network: Any) -> None:
    """Fuse the CPU LoRA layers of `network`. Not for ZeRO-3, which gathers a weight only when its module is called."""
    for layer in network.modules():
        if type(layer) is lora.Linear and layer.get_base_layer().weight.is_cpu and not _has_custom_forward(layer):
            layer.__class__ = _FusedLinear


def _has_custom_forward(layer: lora.Linear) -> bool:
    return type(layer.base_layer).forward is not torch.nn.Linear.forward


def sample_dropout_indices(size: int, probability: float) -> Tensor:
    """Sample the dropped indices below `size` with one random number each: the gaps between them are geometric."""
    expected_count = size * probability
    sample_count = math.ceil(expected_count + _MARGIN_STANDARD_DEVIATIONS * math.sqrt(expected_count))
    chunks, last_index = [], -1
    while last_index < size:
        gaps = torch.rand(sample_count).neg_().log1p_().div_(math.log1p(-probability)).clamp_(max=size).long().add_(1)
        chunks.append(gaps.cumsum_(0).add_(last_index))
        last_index = int(chunks[-1][-1])
    indices = torch.cat(chunks)
    return indices[: torch.searchsorted(indices, size)]


class _FusedLinear(lora.Linear):
    def forward(self, x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        base: Any = self.base_layer
        is_inference = not (self.training or torch.is_grad_enabled())
        is_autocast = base.weight.dtype == torch.float32 and torch.is_autocast_enabled("cpu")
        if self.disable_adapters or is_inference or is_autocast:
            return super().forward(x, *args, **kwargs)
        (name,) = self.active_adapters
        probability = getattr(self.lora_dropout[name], "p", 0) if self.training else 0
        down, up = (part[name].get_parameter("weight").to(base.weight.dtype) for part in (self.lora_A, self.lora_B))
        inputs = x.reshape(-1, x.shape[-1]).to(base.weight.dtype)
        dropped_indices = sample_dropout_indices(inputs.numel(), probability) if probability else None
        scale = self.scaling[name] / (1 - probability)
        outputs = _FusedLoraFunction.apply(inputs, down, up, base.weight, base.bias, scale, dropped_indices)
        return outputs.view(*x.shape[:-1], -1)


class _FusedLoraFunction(torch.autograd.Function):
    """Applies the scale to the low-rank activations, and sums the two branches with `addmm_`, in both directions."""

    @staticmethod
    def forward(
        context: Any,
        inputs: Tensor,
        down: Tensor,
        up: Tensor,
        base_weight: Tensor,
        bias: Tensor | None,
        scale: float,
        dropped_indices: Tensor | None,
    ) -> Tensor:
        masked_inputs = inputs
        if dropped_indices is not None:
            masked_inputs = inputs.flatten().index_fill(0, dropped_indices, 0).view(inputs.shape)
        low_rank = linear(masked_inputs, down).mul_(scale)
        context.save_for_backward(masked_inputs, low_rank, down, up, base_weight, dropped_indices)
        context.scale = scale
        return linear(inputs, base_weight, bias).addmm_(low_rank, up.T)

    @staticmethod
    def backward(context: Any, *grad_outputs: Tensor) -> tuple[Tensor | None, ...]:
        (grad_output,) = grad_outputs
        masked_inputs, low_rank, down, up, base_weight, dropped_indices = context.saved_tensors
        grad_low_rank, grad_input = (grad_output @ up).mul_(context.scale), None
        if context.needs_input_grad[0]:
            grad_input = grad_low_rank @ down
            if dropped_indices is not None:
                grad_input.view(-1).index_fill_(0, dropped_indices, 0)
            grad_input.addmm_(grad_output, base_weight)
        return grad_input, grad_low_rank.T @ masked_inputs, grad_output.T @ low_rank, None, None, None, None
