"""Samples patches from the training images, so that fitting reads each image once and holds little memory."""

from collections.abc import Iterable
from dataclasses import dataclass

import torch
from torch import Tensor

from unlearn_plugins import BlockOutput, LabelledImage, VisionMlp

from .collages import Collage, select_patches

_IMAGE_PATCH_COUNT = 160
_NEIGHBOUR_PATCH_COUNT = 512  # More, because attention carries the concept into its neighbour's patches.
_OUTPUT_COUNT = 16


@dataclass(frozen=True)
class PatchSample:
    inputs: Tensor
    """(patches, width): the MLP's inputs, in float32."""
    outputs: Tensor
    """The block's outputs for the first few of them."""


def join_inputs(samples: Iterable[PatchSample]) -> Tensor:
    return torch.cat([sample.inputs for sample in samples])


def join_outputs(samples: Iterable[PatchSample]) -> Tensor:
    return torch.cat([sample.outputs for sample in samples])


class PatchSampler:
    def __init__(self, mlp: VisionMlp, seed: int) -> None:
        self._mlp, self._generator = mlp, torch.Generator().manual_seed(seed)

    def sample_image(self, image: LabelledImage, *, is_positive: bool) -> PatchSample:
        """A negative image's class and padding tokens are sampled too, since the detector must reject them."""
        states = self._mlp.read_states(image)
        indices = torch.arange(states.states.shape[:-1].numel())
        if is_positive:
            indices = torch.cat([grid.flatten() for grid in states.grids])
        return self._sample_indices(states, indices, _IMAGE_PATCH_COUNT)

    def sample_collage(self, collage: Collage) -> tuple[PatchSample, PatchSample]:
        """Returns samples of the target and of the neighbour. The canvas around them is unlabelled."""
        states = self._mlp.read_states(collage.image)
        grid = states.grids[-1]
        return (
            self._sample_indices(states, select_patches(grid, collage.target_box), _IMAGE_PATCH_COUNT),
            self._sample_indices(states, select_patches(grid, collage.neighbour_box), _NEIGHBOUR_PATCH_COUNT),
        )

    @torch.no_grad()
    def _sample_indices(self, states: BlockOutput, indices: Tensor, count: int) -> PatchSample:
        assert states.mlp_inputs is not None
        indices = indices[torch.randperm(len(indices), generator=self._generator)[:count]]
        inputs = states.mlp_inputs.flatten(0, -2)[indices]
        outputs = states.states.flatten(0, -2)[indices[:_OUTPUT_COUNT]] + self._mlp.module(inputs[:_OUTPUT_COUNT])
        return PatchSample(inputs.float(), outputs.float())
