"""One block of a vision encoder, whose output can be recorded, edited, or replayed without the earlier blocks."""

import inspect
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from unlearn_plugins.runtime.kernels.forward_override import override_forward
from unlearn_plugins.utils.errors import UnlearnError
from unlearn_plugins.vlm.family import ModelFamily


@dataclass(frozen=True)
class BlockOutput:
    states: Tensor
    grids: Sequence[Tensor]
    """For each image or tile, the indices of its patches in the flattened `states`, shaped (rows, columns)."""
    mlp_inputs: Tensor | None = None
    """The inputs of the block's MLP, shaped like `states`, if it ran."""

    def get_patch_states(self) -> list[Tensor]:
        """Return the (patches, width) states of each image or tile, without class tokens and padding."""
        return [self.states.flatten(0, -2)[grid.flatten()] for grid in self.grids]


class _StopForward(Exception):
    """Aborts the encoder's forward pass once the block's output is recorded."""


class VisionBlock:
    def __init__(self, network: Any, family: ModelFamily | None, layer: int) -> None:
        if family is None or family.vision_blocks is None:
            raise UnlearnError(f"An SAE needs a model family with `vision_blocks` for {network.config.model_type}.")
        blocks = network.get_submodule(family.vision_blocks)
        if not -len(blocks) <= layer < len(blocks):
            raise UnlearnError(f"There is no layer {layer} in a vision encoder of {len(blocks)} blocks.")
        self.network, self.family, self.index = network, family, layer % len(blocks)
        self.blocks = list(blocks)[: self.index + 1]
        """The encoder's blocks up to and including this one."""
        read_indices = [index % len(blocks) for index in family.blocks_read(network)]
        if self.index > max(read_indices):
            raise UnlearnError(f"The model never reads vision layer {self.index}, so editing it would have no effect.")
        self.can_replay = self.index <= min(read_indices)

    def register_edit(self, edit: Callable[[BlockOutput], Tensor]) -> ExitStack:
        """Replace the block's output by the result of `edit`, until the returned stack is closed."""
        encoder, current_call = self.network.get_submodule(self.family.vision_encoder), threading.local()
        signature = inspect.signature(encoder.forward)

        def store_arguments(_: Any, args: Any, kwargs: Any) -> None:
            current_call.arguments = signature.bind_partial(*args, **kwargs).arguments

        def store_mlp_inputs(_: Any, args: Any) -> None:
            (current_call.mlp_inputs,) = args

        def edit_output(_: Any, args: Any, states: Tensor) -> Tensor:
            grids = self.family.patch_grids(encoder, current_call.arguments, states)
            return edit(BlockOutput(states, grids, vars(current_call).pop("mlp_inputs", None)))

        hooks = ExitStack()
        hooks.enter_context(encoder.register_forward_pre_hook(store_arguments, with_kwargs=True))
        if self.family.vision_mlp:
            hooks.enter_context(self.blocks[-1].mlp.register_forward_pre_hook(store_mlp_inputs))
        # Prepended, because Transformers collects hidden states with its own hook, and LLaVA reads those.
        hooks.enter_context(self.blocks[-1].register_forward_hook(edit_output, prepend=True))
        return hooks

    @torch.no_grad()
    def record_output(self, inputs: Mapping[str, Tensor]) -> BlockOutput:
        """Return the block's output for the processor's `inputs`, before any edit."""
        outputs = []

        def store_output(output: BlockOutput) -> Tensor:
            outputs.append(output)
            raise _StopForward

        with self.register_edit(store_output), suppress(_StopForward):
            self.family.tower_states(self.network, inputs)
        return outputs[0]

    @contextmanager
    def replay_output(self, states: Tensor) -> Iterator[None]:
        """Make the blocks up to this one return `states` without computing. Their hooks still run."""
        with ExitStack() as stack:
            for block in self.blocks:
                stack.enter_context(override_forward(block, lambda *args, **kwargs: states))
            yield
