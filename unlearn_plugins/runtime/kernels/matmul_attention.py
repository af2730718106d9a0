"""CPU attention as two matmuls, which is faster than PyTorch's fused kernel in bfloat16 and on short float32 rows."""

from typing import Any

import torch
from torch import Tensor
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

_IMPLEMENTATION_NAME = "matmul"
_MAX_SCORE_COUNT = 2**24  # Larger inputs use the fused kernel, which does not materialize the score matrix.
_MAX_FLOAT32_KEY_COUNT = 256


def use_matmul_attention(network: Any) -> None:
    if network.device.type == "cpu":
        AttentionInterface.register(_IMPLEMENTATION_NAME, compute_attention)
        AttentionMaskInterface.register(_IMPLEMENTATION_NAME, sdpa_mask)
        network.set_attn_implementation(_IMPLEMENTATION_NAME)


def compute_attention(
    module: Any, query: Tensor, key: Tensor, value: Tensor, attention_mask: Tensor | None, **settings: Any
) -> tuple[Tensor, None]:
    """A replacement for `sdpa_attention_forward`, which falls back to it where matmuls are unsupported or slower."""
    batch_size, head_count, query_count, head_size = query.shape
    group_count, key_count = key.shape[1:3]
    is_causal = getattr(module, "is_causal", True) if settings.get("is_causal") is None else settings["is_causal"]
    has_extras = settings.get("dropout") or any(settings.get(name) is not None for name in ("position_bias", "softcap"))
    is_supported = not has_extras and not (is_causal and attention_mask is None)
    is_faster = query_count > 1 and (query.dtype == torch.bfloat16 or key_count <= _MAX_FLOAT32_KEY_COUNT)
    if not is_supported or not is_faster or batch_size * head_count * query_count * key_count > _MAX_SCORE_COUNT:
        return sdpa_attention_forward(module, query, key, value, attention_mask, **settings)

    # The heads of one key-value group share a matmul, so that the keys are never repeated.
    scaled = (query * (settings.get("scaling") or head_size**-0.5)).reshape(batch_size, group_count, -1, head_size)
    scores = (scaled @ key.mT).view(batch_size, head_count, query_count, key_count)
    if attention_mask is not None and attention_mask.dtype == torch.bool:
        scores = scores.masked_fill(~attention_mask, torch.finfo(scores.dtype).min)
    elif attention_mask is not None:
        scores = scores + attention_mask
    output = scores.softmax(-1).view(batch_size, group_count, -1, key_count) @ value
    return output.view(batch_size, head_count, query_count, -1).transpose(1, 2).contiguous(), None
