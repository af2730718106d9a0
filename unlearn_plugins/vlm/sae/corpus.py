"""The unlabelled images that an SAE trains on: the run's training images, a directory, or a Hub data set."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import xxhash
lazy import datasets
lazy from pyarrow import compute

from unlearn_plugins.config.schema import Recipe
from unlearn_plugins.datasets.images import ImageSource, deduplicate_images, get_image_from_cell, list_image_names
from unlearn_plugins.datasets.loading import read_image_dataset
from unlearn_plugins.datasets.tables import load_hub_dataset
from unlearn_plugins.utils.errors import UnlearnError
from unlearn_plugins.utils.hashing import compute_fingerprint
from unlearn_plugins.utils.progress import make_progress_bar

_ROWS_PER_BATCH = 10_000


class Corpus(ABC):
    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def __getitem__(self, index: int) -> ImageSource: ...

    @abstractmethod
    def compute_fingerprint(self) -> str:
        """Must not read the images of a large corpus, since every lookup of a cached SAE calls it."""

    def validate_images(self, test_images: Sequence[ImageSource]) -> None:
        """Raises if the corpus has a duplicate of one of `test_images`, or a file that is not an image."""
        sizes, by_digest = {image.byte_count for image in test_images}, {image.digest: image for image in test_images}
        with make_progress_bar("Checking the SAE's images", len(self), "image") as bar:
            for row_count, images in self._select_images_to_validate(sizes):
                for image in images:
                    if image.byte_count in sizes and image.digest in by_digest:
                        test_path = by_digest[image.digest].path
                        raise UnlearnError(f"The SAE would train on {image.path}, which is the test image {test_path}.")
                    if not image.content:  # A user cannot delete a Hub row, so training skips an invalid one.
                        image.validate_header()
                bar.update(row_count)

    def _select_images_to_validate(self, test_sizes: set[int]) -> Iterator[tuple[int, Iterable[ImageSource]]]:
        """Yield each batch's row count, and those of its images that are files or may have one of `test_sizes`."""
        return ((1, [self[index]]) for index in range(len(self)))


def open_corpus(recipe: Recipe, source: str | None) -> Corpus:
    if source is None:
        return _TrainingImageCorpus(recipe)
    return _DirectoryCorpus(Path(source)) if Path(source).is_absolute() else _HubCorpus(source)


class _TrainingImageCorpus(Corpus):
    """The training images of all domains, so that the SAE does not depend on what is forgotten."""

    def __init__(self, recipe: Recipe) -> None:
        self._images = deduplicate_images(read_image_dataset(recipe).train)

    def __len__(self) -> int:
        return len(self._images)

    def __getitem__(self, index: int) -> ImageSource:
        return self._images[index]

    def compute_fingerprint(self) -> str:
        return compute_fingerprint([image.digest for image in self._images])


class _DirectoryCorpus(Corpus):
    def __init__(self, directory: Path) -> None:
        self._directory = directory

    @cached_property
    def _names(self) -> list[str]:
        if names := sorted(list_image_names(self._directory)):
            return names
        raise UnlearnError(f"sae.data names {self._directory}, which holds no images.")

    def __len__(self) -> int:
        return len(self._names)

    def __getitem__(self, index: int) -> ImageSource:
        return ImageSource(self._directory / self._names[index])

    def compute_fingerprint(self) -> str:
        digest = xxhash.xxh3_128()
        for name in self._names:
            digest.update(ascii((name, (self._directory / name).stat().st_size)).encode())
        return digest.hexdigest()


class _HubCorpus(Corpus):
    """The first image column of the `train` split. The library downloads it once, and memory-maps its rows."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __len__(self) -> int:
        return len(self._images)

    def __getitem__(self, index: int) -> ImageSource:
        (cell,) = self._images[index].values()
        return get_image_from_cell(cell, Path(self._name, f"row {index}"))

    def compute_fingerprint(self) -> str:
        return compute_fingerprint(self._name)

    def _select_images_to_validate(self, test_sizes: set[int]) -> Iterator[tuple[int, Iterable[ImageSource]]]:
        """Arrow stores each cell's length apart from its bytes, so most images are never read."""
        start = 0
        for batch in self._images.with_format("arrow").iter(_ROWS_PER_BATCH):
            sizes = compute.binary_length(compute.struct_field(batch.column(0), "bytes")).to_pylist()
            indices = [index for index, size in enumerate(sizes, start) if size is None or size in test_sizes]
            yield len(sizes), map(self.__getitem__, indices)
            start += len(sizes)

    @cached_property
    def _images(self) -> Any:
        """A `Dataset` of the image column alone. Indexing a `datasets.Column` is linear in the shard count."""
        rows = load_hub_dataset("sae.data", self._name, split="train")
        column = next((name for name, feature in rows.features.items() if isinstance(feature, datasets.Image)), None)
        if column is None or not len(rows):
            raise UnlearnError(f"The data set {self._name} has no images in its train split.")
        return rows.select_columns(column).cast_column(column, datasets.Image(decode=False))
