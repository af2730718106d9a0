"""Lazily decoded images, with and without a label, and the search for image files."""

import io
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import xxhash
from PIL import Image

from unlearn_plugins.datasets.concept_names import concept_names, name_pattern
from unlearn_plugins.datasets.domains import Domain, DomainConfig
from unlearn_plugins.utils.errors import UnlearnError
from unlearn_plugins.utils.image_decoding import IMAGE_SUFFIXES, UNSUPPORTED_IMAGE_SUFFIXES, decode_image, open_image
from unlearn_plugins.utils.progress import make_progress_bar

SYSTEM_FILE_PREFIXES = (".", "__MACOSX", "@eaDir")
_PROGRESS_BAR_THRESHOLD = 5000


class UnreadableImageError(UnlearnError):
    pass


@dataclass(frozen=True)
class ImageSource:
    path: Path
    content: Callable[[], bytes] | None = field(default=None, kw_only=True, compare=False, repr=False)
    """Returns the bytes of an image that is embedded in a table. `path` is then only its name."""
    is_single_use: bool = field(default=False, kw_only=True, compare=False, repr=False)
    """Whether a model encodes it only once, in which case its features are not cached."""

    @cached_property
    def digest(self) -> str:
        return xxhash.xxh3_128_hexdigest(self._read_bytes())

    @property
    def byte_count(self) -> int:
        """The size of the encoded image, in bytes."""
        return len(self._read_bytes()) if self.content else self.path.stat().st_size

    def validate_header(self) -> None:
        """Raises `UnreadableImageError` for an invalid header or an oversized image. Decodes no pixels."""
        with self._report_read_errors(), open_image(self._get_source()):
            pass

    def load(self, *, min_side: int | None = None) -> Image.Image:
        """Returns EXIF-oriented RGB pixels with no metadata, composited on white.

        `roughly` permits downscaling towards that side length.
        """
        with self._report_read_errors():
            return decode_image(self._get_source(), min_side)

    def _read_bytes(self) -> bytes:
        with self._report_read_errors():
            return self.content() if self.content else self.path.read_bytes()

    def _get_source(self) -> Path | bytes:
        return self.content() if self.content else self.path

    @contextmanager
    def _report_read_errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # Codecs raise many types for a damaged file, such as EOFError and RuntimeError.
            cause = "there is not enough memory to decode it." if isinstance(error, MemoryError) else error
            raise UnreadableImageError(f"Cannot read the image {self.path}: {cause}") from error


def get_image_from_cell(image: dict[str, Any], name: Path) -> ImageSource:
    """Wraps an undecoded `datasets.Image` cell. `name` identifies it if it has no file."""
    return (
        ImageSource(Path(image["path"]))
        if image["bytes"] is None
        else ImageSource(name, content=partial(bytes, image["bytes"]))
    )


@dataclass(frozen=True)
class LabelledImage(ImageSource):
    name: str
    """The image's path relative to the data directory."""
    domain: str
    concept: str
    subject: str
    """The noun that questions use for the depicted object. It may be empty."""
    pairs: tuple[tuple[str, str], ...] = field(default=(), compare=False)
    """The question-answer pairs that the data provides for this image."""
    domain_config: DomainConfig = field(default_factory=DomainConfig, compare=False, repr=False)

    @property
    def label(self) -> tuple[str, str]:
        return self.domain, self.concept

    @property
    def wording(self) -> Domain:
        return self.domain_config.domains[self.domain]

    @property
    def concrete(self) -> bool:
        return self.wording.concrete

    def get_identity(self) -> tuple[object, ...]:
        """Returns the values that a split's fingerprint covers."""
        return self.digest, self.label, self.subject, *self.pairs

    def names(self) -> set[str]:
        """Returns the singular and plural of the image's concept and of its synonyms."""
        return concept_names(self.domain, self.concept, self.domain_config.synonyms)

    def name_pattern(self, concept: str | None = None) -> re.Pattern[str]:
        """Returns a pattern for the names of `concept`, by default the image's, in lowercase text."""
        return name_pattern(self.domain, concept or self.concept, self.domain_config.synonyms)


def iterate_with_progress[Source: ImageSource](
    images: Sequence[Source], label: str = "Reading images"
) -> Iterator[Source]:
    """Yields `images`, with a progress bar if there are more than `_PROGRESS_BAR_THRESHOLD`."""
    with make_progress_bar(label if len(images) > _PROGRESS_BAR_THRESHOLD else None, len(images), "image") as bar:
        for image in images:
            yield image
            bar.update()


def validate_decodable(images: Iterable[ImageSource]) -> None:
    """Decodes each distinct image, so that a damaged file fails before training or evaluation starts."""
    for image in iterate_with_progress(deduplicate_images(images), "Decoding images"):
        image.load(min_side=1)


def has_digest(image: ImageSource) -> bool:
    """Whether the bytes of `image` can be read."""
    try:
        return bool(image.digest)
    except UnreadableImageError:
        return False


def is_decodable(image: ImageSource) -> bool:
    try:
        image.load(min_side=1)
    except UnreadableImageError:
        return False
    return True


def deduplicate_images[Source: ImageSource](images: Iterable[Source]) -> list[Source]:
    """Returns one image per digest, sorted by digest so that the order does not depend on file names."""
    by_digest = {image.digest: image for image in images}
    return [by_digest[digest] for digest in sorted(by_digest)]


def encode_jpeg(image: Image.Image, max_side: int, quality: int) -> bytes:
    """Encode only the pixels. `image` may be downscaled in place, and its metadata is removed."""
    image.info.clear()  # Pillow would write a JPEG comment from it.
    if max(image.size) > max_side * min(image.size):  # `thumbnail` would round the short side to 0.
        image = image.resize((max_side, 1) if image.width > image.height else (1, max_side))
    image.thumbnail((max_side, max_side))
    image.save(encoded := io.BytesIO(), "JPEG", quality=quality)
    return encoded.getvalue()


def list_image_names(directory: Path) -> Iterator[str]:
    """Yields the relative paths of the images in a supported format under `directory`, recursively."""
    return _find_files(directory, IMAGE_SUFFIXES)


def find_unsupported_images(directory: Path) -> Iterator[str]:
    """Yields the relative paths of the images that `list_image_names` skips, such as camera raw files."""
    return _find_files(directory, UNSUPPORTED_IMAGE_SUFFIXES)


def _find_files(directory: Path, suffixes: tuple[str, ...], ancestors: tuple[Path, ...] = ()) -> Iterator[str]:
    """A symbolic link is followed unless it points to one of `ancestors`."""
    if not directory.is_dir() or (real_path := directory.resolve()) in ancestors:
        return
    with os.scandir(directory) as entries:
        for entry in entries:
            if entry.name.startswith(SYSTEM_FILE_PREFIXES):
                continue
            if entry.is_dir():
                names = _find_files(directory / entry.name, suffixes, (*ancestors, real_path))
                yield from (f"{entry.name}/{name}" for name in names)
            elif entry.name.lower().endswith(suffixes):
                yield entry.name
