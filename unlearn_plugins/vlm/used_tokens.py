"""Runs each block's MLP, which accounts for most of its FLOPs, only on the tokens that a prediction depends on."""

from typing import Any, NamedTuple

from torch import Tensor

KEYWORD = "used_tokens"


class UsedTokens(NamedTuple):
    """Indices into the flattened rows."""

    token_indices: Tensor
    """All tokens except padding."""
    predictor_indices: Tensor
    """The tokens that predict a label. No others are needed after the last block's attention."""


def register_used_tokens_hooks(blocks: Any) -> None:
    """Make `blocks` accept `UsedTokens` as a keyword argument, which gradient checkpointing passes again on replay."""
    for block in blocks:
        if hasattr(block, "self_attn") and hasattr(block, "mlp"):  # Excludes Mllama's cross-attention blocks.
            hooks = _BlockHooks(is_last=block is blocks[-1])
            block.self_attn.register_forward_pre_hook(hooks.store_indices, with_kwargs=True)
            block.mlp.register_forward_pre_hook(hooks.gather_tokens)
            block.mlp.register_forward_hook(hooks.scatter_tokens)


class _BlockHooks:
    def __init__(self, *, is_last: bool) -> None:
        self._is_last = is_last
        self._indices: Tensor | None = None

    def store_indices(self, _: Any, args: Any, kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        used = kwargs.pop(KEYWORD, None)
        self._indices = used and (used.predictor_indices if self._is_last else used.token_indices)
        return args, kwargs

    def gather_tokens(self, _: Any, args: tuple[Tensor]) -> Tensor | None:
        (states,) = args
        self._batch_shape = states.shape[:2]
        return None if self._indices is None else states.flatten(0, 1).index_select(0, self._indices)[None]

    def scatter_tokens(self, _: Any, args: Any, output: Tensor) -> Tensor | None:
        if self._indices is None:
            return None
        states = output.new_zeros(self._batch_shape.numel(), output.shape[-1])
        return states.index_copy_(0, self._indices, output[0]).unflatten(0, self._batch_shape)
