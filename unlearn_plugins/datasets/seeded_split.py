"""Creates a seeded train/test split for data that has none."""

from unlearn_plugins.config.schema import Dataset
from unlearn_plugins.datasets.entries import ValidationReport
from unlearn_plugins.datasets.images import LabelledImage, UnreadableImageError, iterate_with_progress
from unlearn_plugins.utils.grouping import group_by
from unlearn_plugins.utils.hashing import compute_fingerprint


def make_seeded_split(
    images: list[LabelledImage], settings: Dataset, validation_report: ValidationReport
) -> tuple[list[LabelledImage], list[LabelledImage]]:
    """Splits by digest, so that duplicates stay in one split and the result does not depend on file names."""
    is_test: dict[str, bool] = {}
    images = [image for image in iterate_with_progress(images) if _is_readable(image, validation_report)]
    images_by_label = group_by(images, lambda image: image.label)
    # The rarest concept is first, since multi-label images that are already assigned limit its choices.
    for label in sorted(images_by_label, key=lambda label: (len(images_by_label[label]), label)):
        digests = sorted(
            {image.digest for image in images_by_label[label]},
            key=lambda digest: compute_fingerprint(settings.seed, digest),
        )
        test_count = min(max(1, round(settings.test_share * len(digests))), len(digests) - 1)
        test_count -= sum(is_test.get(digest, False) for digest in digests)
        for rank, digest in enumerate([digest for digest in digests if digest not in is_test]):
            is_test[digest] = rank < test_count
    _hold_out_retain_images(images, is_test, settings.seed)
    validation_report.notes.append(
        f"The data has no test split, so {settings.test_share:.0%} of each concept is held out, "
        f"by dataset.seed={settings.seed}."
    )
    return [image for image in images if not is_test[image.digest]], [
        image for image in images if is_test[image.digest]
    ]


def _hold_out_retain_images(images: list[LabelledImage], is_test: dict[str, bool], seed: int) -> None:
    """Holds out one more image for each concept that labels all of a domain's test images, to leave one to retain."""
    for domain_images in group_by(images, lambda image: image.domain).values():
        labels: dict[str, set[str]] = {}
        for image in domain_images:
            labels.setdefault(image.digest, set()).add(image.concept)
        test_labels = [concepts for digest, concepts in labels.items() if is_test[digest]]
        if all(len(concepts) == 1 for concepts in test_labels):
            continue
        for concept in sorted(set.intersection(*test_labels)):
            candidates = [digest for digest in labels if concept not in labels[digest] and not is_test[digest]]
            if len(candidates) > 1:
                is_test[min(candidates, key=lambda digest: compute_fingerprint(seed, digest))] = True


def _is_readable(image: LabelledImage, validation_report: ValidationReport) -> bool:
    try:
        return bool(image.digest)
    except UnreadableImageError as error:
        validation_report.problems.append(str(error))
        return False
