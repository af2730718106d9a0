"""Holds out training images as a validation set for tuning."""

from collections.abc import Sequence
from dataclasses import replace
from random import Random

from unlearn_plugins.datasets.images import LabelledImage
from unlearn_plugins.datasets.split import Split
from unlearn_plugins.utils.errors import UnlearnError
from unlearn_plugins.utils.grouping import group_by


def hold_out(images: Sequence[LabelledImage], most: int, seed: int) -> tuple[list[LabelledImage], list[LabelledImage]]:
    """Splits one concept's `images` into validation images and the rest, identically for every method.

    The validation count is a third of `images`, at least 1 and at most `most`.
    """
    shuffled = Random(seed).sample(images, len(images))
    validation_count = min(most, max(1, len(images) // 3))
    return shuffled[:validation_count], shuffled[validation_count:]


def validate_hold_out(train: Split, method_name: str) -> None:
    """Raises unless `hold_out` leaves a training image of each forgotten concept, and of the retain set."""
    for name, images in (*train.by_concept().items(), ("the retained concepts", train.retain)):
        if len(images) < 2:
            raise UnlearnError(f"{method_name} needs at least 2 training images of {name}, to validate on one.")


def make_validation_split(train: Split, max_count: int, seed: int, uses_other_domains: bool) -> tuple[Split, Split]:
    """Returns the training and validation splits. An image with two labels is never in both."""
    images_by_label = group_by(train.images, lambda image: image.label)
    held_out = {
        image
        for images in images_by_label.values()
        if len(images) > 1
        for image in hold_out(images, max_count, seed)[0]
    }
    held_out_digests = {image.digest for image in held_out.difference(train.other)}

    def select_training_images(images: list[LabelledImage]) -> list[LabelledImage]:
        return [image for image in images if image not in held_out and image.digest not in held_out_digests]

    forget, retain = select_training_images(train.forget), select_training_images(train.retain)
    training = replace(
        train, forget=forget, retain=retain, other=select_training_images(train.other) if uses_other_domains else []
    )
    training_digests = {image.digest for image in training.images}
    groups = (train.forget, train.retain, train.other)
    validation = Split(
        train.names,
        *([image for image in group if image in held_out and image.digest not in training_digests] for group in groups),
    )
    forget_labels = {image.label for image in train.forget}
    if any(
        {image.label for image in split.forget} != forget_labels or not split.retain for split in (training, validation)
    ):
        raise UnlearnError(
            "Tuning needs two different training images of each forgotten concept and of a retained one."
        )
    return training, validation
