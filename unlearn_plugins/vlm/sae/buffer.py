"""Yields shuffled batches of patch activations, with at most `sae.buffer_images` images in memory."""

from collections.abc import Iterator
from functools import lru_cache
from random import Random

import torch
from torch import Tensor

from unlearn_plugins.config.schema import Sae
from unlearn_plugins.datasets.images import UnreadableImageError
from unlearn_plugins.runtime.distributed import Ranks
from unlearn_plugins.utils.errors import UnlearnError
from unlearn_plugins.utils.progress import log_message
from unlearn_plugins.vlm.activations import Activations
from unlearn_plugins.vlm.sae.corpus import Corpus


class ActivationBuffer:
    """The batch sequence depends only on the settings, not on the process count or on where a run resumes."""

    def __init__(
        self, corpus: Corpus, activations: Activations, settings: Sae, ranks: Ranks, max_cache_bytes: float
    ) -> None:
        """A corpus whose activations exceed `max_cache_bytes` is not cached, since it would evict its own entries."""
        self._corpus, self._activations, self._settings, self._ranks = corpus, activations, settings, ranks
        self._get_epoch_order = lru_cache(maxsize=2)(
            lambda epoch: torch.randperm(len(corpus), generator=self._make_generator(epoch))
        )
        self._max_cache_bytes, self._is_cached = max_cache_bytes, True
        self.position = (0, 0)
        """The stream index of the buffer's first image, and the number of batches yielded from the buffer."""

    def __iter__(self) -> Iterator[Tensor]:
        batch_size = self._settings.batch_size
        while True:
            start, yielded_count = self.position
            patches, end = self._fill_buffer(start)
            order = torch.randperm(len(patches), generator=self._make_generator("shuffle", start))
            for batch_index in range(yielded_count, len(patches) // batch_size):
                self.position = (start, batch_index + 1)
                yield patches[order[batch_index * batch_size :][:batch_size]]
            self.position = (end, 0)
            del patches

    def _fill_buffer(self, start: int) -> tuple[Tensor, int]:
        """Reads groups of images until it has one batch. Returns their patches and the next stream index."""
        chunks: list[Tensor] = []
        image_count, end = min(self._settings.buffer_images, len(self._corpus)), start
        while sum(map(len, chunks)) < self._settings.batch_size:
            if not chunks and end - start >= 2 * len(self._corpus):
                raise UnlearnError("None of the SAE's images can be read.")
            indices = range(end, end + image_count)
            with self._ranks.synchronize_errors():
                local_chunks = {index: self._sample_patches(index) for index in self._ranks.shard_items(indices)}
            gathered = {index: chunk for shard in self._ranks.gather(local_chunks) for index, chunk in shard.items()}
            chunks += [chunk for index in indices if (chunk := gathered[index]) is not None]
            end += image_count
        return torch.cat(chunks), end

    def _sample_patches(self, stream_index: int) -> Tensor | None:
        epoch, index = divmod(stream_index, len(self._corpus))
        image = self._corpus[int(self._get_epoch_order(epoch)[index])]
        try:
            output = self._activations[image] if self._is_cached else self._activations.compute_output(image)
        except UnreadableImageError as error:  # A truncated file fails only on decoding, possibly hours into a run.
            log_message(f"The SAE's training skips an image. {error}")
            return None
        self._is_cached &= output.states.nbytes * len(self._corpus) <= self._max_cache_bytes
        patch_indices = torch.cat([grid.flatten() for grid in output.grids])
        order = torch.randperm(len(patch_indices), generator=self._make_generator("patches", stream_index))
        return output.states.flatten(0, -2)[patch_indices[order[: self._settings.patches_per_image]]].cpu()

    def _make_generator(self, *seed_parts: object) -> torch.Generator:
        return torch.Generator().manual_seed(Random(f"{self._settings.seed}/{seed_parts}").getrandbits(63))
