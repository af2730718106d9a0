"""Caches a vision block's output per image, so that evaluating an edit runs only the later layers."""

from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from torch import Tensor

from unlearn_plugins.datasets.images import ImageSource
from unlearn_plugins.runtime.disk_cache import DiskCache
from unlearn_plugins.runtime.distributed import Ranks
from unlearn_plugins.utils.hashing import compute_fingerprint
from unlearn_plugins.vlm.block import BlockOutput, VisionBlock
from unlearn_plugins.vlm.image_cache import ImageCache
from unlearn_plugins.vlm.preprocessing import process_images


class Activations:
    def __init__(self, block: VisionBlock, processor: Any, encoder_key: str, cache: DiskCache | None) -> None:
        self.block, self._processor = block, processor
        self.key = compute_fingerprint("activations", encoder_key, block.index)
        self._image_cache = ImageCache(
            cache, lambda image: compute_fingerprint(self.key, image.digest), self._compute_tensors
        )

    def __getitem__(self, image: ImageSource) -> BlockOutput:
        """Return the block's output for `image`, with its states on the model's device."""
        tensors = self._image_cache[image]
        states = tensors.pop("states").to(self.block.network.device)
        return BlockOutput(states, [tensors[f"grid{index}"] for index in range(len(tensors))])

    def bind_network(self, network: Any) -> Activations:
        """Return the activations to use with `network`, which may be a copy of the block's network."""
        return self

    def compute_output(self, image: ImageSource) -> BlockOutput:
        """Compute the block's output for `image`, bypassing the cache."""
        return self.block.record_output(process_images(self.block.network, self._processor, [image]))

    def prepare(self, images: Iterable[ImageSource], label: str, ranks: Ranks) -> None:
        self._image_cache.prepare(images, label, ranks)

    def replay_output(self, image: ImageSource) -> AbstractContextManager[None]:
        """Return a context in which encoding `image` starts from the block's cached output, where that is possible."""
        can_replay = self._image_cache.cache and not image.is_single_use and self.block.can_replay
        return self._replay_states(self[image].states) if can_replay else nullcontext()

    def _replay_states(self, states: Tensor) -> AbstractContextManager[None]:
        return self.block.replay_output(states)

    def _compute_tensors(self, image: ImageSource) -> dict[str, Tensor]:
        output = self.compute_output(image)
        return {"states": output.states, **{f"grid{index}": grid.clone() for index, grid in enumerate(output.grids)}}
