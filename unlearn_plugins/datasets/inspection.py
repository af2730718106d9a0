"""Finds damaged images, and duplicates or near-duplicates across the training and test splits."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import batched, chain

from PIL import Image, ImageChops
lazy import numpy
lazy from scipy.spatial import KDTree

from unlearn_plugins.datasets.entries import ValidationReport
from unlearn_plugins.datasets.images import LabelledImage, UnreadableImageError, iterate_with_progress

_CHUNK_SIZE, _THREAD_COUNT = 256, 4
_COARSE_SIDE, _FINE_SIDE = 4, 32
_MAX_COARSE_DISTANCE, _MAX_FINE_DISTANCE = 3, 16
"""The maximum per-channel difference, out of 255, between the thumbnails of near-duplicates."""


def inspect_images(
    train: Sequence[LabelledImage], test: Sequence[LabelledImage], validation_report: ValidationReport
) -> None:
    """Reports damaged files and exact duplicates as problems, and resized or re-encoded copies as notes."""
    train_signatures, test_signatures = (
        _compute_signatures(train, validation_report),
        _compute_signatures(test, validation_report),
    )
    if not (train_signatures and test_signatures):
        return
    duplicates = dict(
        find_duplicates_across_splits([image for image, _ in train_signatures], [image for image, _ in test_signatures])
    )
    validation_report.problems += duplicates.values()
    for test_image, train_image in _find_nearest_neighbors(train_signatures, test_signatures):
        if test_image not in duplicates and _is_near_duplicate(test_image, train_image):
            validation_report.notes.append(
                f"The test image {test_image.name} is a near-duplicate of the training image {train_image.name}."
            )


def find_similar_images(train: Sequence[LabelledImage], test: Sequence[LabelledImage]) -> list[str]:
    """Returns a warning for each near-duplicate. Raises for a damaged image or an exact duplicate."""
    inspect_images(train, test, report := ValidationReport())
    report.raise_first_problem()
    return report.get_notes()


def find_duplicates_across_splits(
    train: Sequence[LabelledImage], test: Sequence[LabelledImage]
) -> list[tuple[LabelledImage, str]]:
    """Returns each test image that has the digest of a training image, with its error message."""
    train_by_digest = {image.digest: image for image in iterate_with_progress(train)}
    return [
        (image, f"The test image {image.path} is also a training image, {train_by_digest[image.digest].path}.")
        for image in iterate_with_progress(test)
        if image.digest in train_by_digest
    ]


def _compute_signatures(
    images: Sequence[LabelledImage], validation_report: ValidationReport
) -> list[tuple[LabelledImage, bytes]]:
    """A signature is the pixels of a coarse thumbnail. A damaged image is reported and has none."""

    def compute_signature(image: LabelledImage) -> bytes | str:
        try:
            return _make_thumbnail(image, _COARSE_SIDE).tobytes()
        except UnreadableImageError as error:
            return str(error)

    unique_images = list({image.name: image for image in images}.values())
    chunks = batched(unique_images, _CHUNK_SIZE, strict=False)
    with ThreadPoolExecutor(_THREAD_COUNT) as pool:
        results = chain.from_iterable(pool.map(lambda chunk: list(map(compute_signature, chunk)), chunks))
        signatures = list(zip(iterate_with_progress(unique_images, "Decoding images"), results, strict=True))
    validation_report.problems += [result for _, result in signatures if isinstance(result, str)]
    return [(image, result) for image, result in signatures if isinstance(result, bytes)]


def _make_thumbnail(image: LabelledImage, side: int) -> Image.Image:
    return image.load(min_side=4 * _FINE_SIDE).resize((side, side), Image.Resampling.BILINEAR)


def _find_nearest_neighbors(
    train: list[tuple[LabelledImage, bytes]], test: list[tuple[LabelledImage, bytes]]
) -> list[tuple[LabelledImage, LabelledImage]]:
    """Pairs each test image with the nearest training image within `_MAX_COARSE_DISTANCE`, if there is one."""
    train_by_signature = {signature: image for image, signature in train}
    points, queries = (
        numpy.frombuffer(b"".join(signatures), numpy.uint8).reshape(len(signatures), -1)
        for signatures in (list(train_by_signature), [signature for _, signature in test])
    )
    _, indices = KDTree(points).query(queries, p=numpy.inf, distance_upper_bound=_MAX_COARSE_DISTANCE + 0.5)
    images = list(train_by_signature.values())
    return [(image, images[index]) for (image, _), index in zip(test, indices, strict=True) if index < len(images)]


def _is_near_duplicate(first: LabelledImage, second: LabelledImage) -> bool:
    return (
        max(ImageChops.difference(_make_thumbnail(first, _FINE_SIDE), _make_thumbnail(second, _FINE_SIDE)).tobytes())
        <= _MAX_FINE_DISTANCE
    )
