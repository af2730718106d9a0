"""Orders images so that any prefix covers their concepts evenly."""

from collections.abc import Iterable

from unlearn_plugins.datasets.images import LabelledImage
from unlearn_plugins.utils.grouping import group_by, interleave_groups


def interleave_concepts(images: Iterable[LabelledImage]) -> list[LabelledImage]:
    """Round-robin over the labels, by digest, so that the order depends on neither file names nor the seed."""
    by_label = group_by(sorted(images, key=lambda image: (image.digest, image.label)), lambda image: image.label)
    return list(interleave_groups(by_label.values()))
