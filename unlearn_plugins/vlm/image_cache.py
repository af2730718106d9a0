"""Tensors that are computed from an image once, and then read from the disk cache."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from safetensors.torch import load, save
from torch import Tensor

from unlearn_plugins.datasets.images import ImageSource, validate_decodable
from unlearn_plugins.runtime.disk_cache import DiskCache
from unlearn_plugins.runtime.distributed import Ranks
from unlearn_plugins.utils.progress import make_progress_bar
from unlearn_plugins.utils.timing import SHARED_WORK_TIMER


@dataclass(frozen=True)
class ImageCache:
    cache: DiskCache | None
    compute_key: Callable[[ImageSource], str]
    compute_tensors: Callable[[ImageSource], dict[str, Tensor]]

    def __getitem__(self, image: ImageSource) -> dict[str, Tensor]:
        """Return the tensors of `image` on the CPU, computing them on a cache miss."""
        if self.cache and (entry := self.cache.get(self.compute_key(image))):
            return load(entry)
        tensors = {name: tensor.contiguous().cpu() for name, tensor in self.compute_tensors(image).items()}
        if self.cache and not image.is_single_use:
            self.cache.put(self.compute_key(image), save(tensors))
        return tensors

    @SHARED_WORK_TIMER.measure_time()
    def prepare(self, images: Iterable[ImageSource], label: str, ranks: Ranks) -> None:
        """Fill the cache in advance, so that an unreadable image fails early and later steps take a steady time."""
        if not self.cache:
            validate_decodable(images)
            return
        by_digest = {image.digest: image for image in images}
        # Ranks may see different entries, and must agree on the list before they shard it.
        with ranks.synchronize_errors():
            local_misses = {digest for digest, image in by_digest.items() if self.compute_key(image) not in self.cache}
        misses = set().union(*ranks.gather(local_misses))
        shard = ranks.shard_items([image for digest, image in by_digest.items() if digest in misses])
        free_bytes = self.cache.capacity / ranks.count
        bar_label = label if ranks.is_main else None
        with ranks.synchronize_errors(), make_progress_bar(bar_label, len(shard), "image") as bar:
            for done_count, image in enumerate(shard, start=1):
                entry_bytes = sum(tensor.nbytes for tensor in self[image].values())
                bar.update()
                free_bytes -= entry_bytes
                if free_bytes < entry_bytes:  # Further entries would evict the first ones before they are used.
                    validate_decodable(shard[done_count:])
                    break
