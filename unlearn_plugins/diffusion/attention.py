"""Finds a U-Net's cross-attention layers and records their attention maps."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from torch import Tensor


def cross_attentions(unet: Any) -> dict[str, Any]:
    return {name: module for name, module in unet.named_modules() if name.endswith(".attn2")}


@contextmanager
def recording_attention(unet: Any) -> Iterator[list[Tensor]]:
    """Collects one differentiable (images, heads, pixels, tokens) map per layer and forward pass.

    The maps are recomputed, because a fused attention kernel does not return them.
    """
    maps: list[Tensor] = []

    def record_map(layer: Any, args: tuple[Tensor], kwargs: dict[str, Any]) -> None:
        queries = layer.head_to_batch_dim(layer.to_q(args[0]))
        keys = layer.head_to_batch_dim(layer.to_k(kwargs["encoder_hidden_states"]))
        maps.append(layer.get_attention_scores(queries, keys).unflatten(0, (-1, layer.heads)).float())

    with ExitStack() as hooks:
        for layer in cross_attentions(unet).values():
            hooks.enter_context(layer.register_forward_pre_hook(record_map, with_kwargs=True))
        yield maps
