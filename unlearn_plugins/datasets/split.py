"""Partitions labelled images into the forget set, the retain set and the other domains."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from unlearn_plugins.datasets.concept_names import approximate_inflections, normalize_name
from unlearn_plugins.datasets.labels import includes_concept
from unlearn_plugins.utils.errors import UnlearnError, make_unknown_name_error
from unlearn_plugins.utils.hashing import compute_fingerprint
lazy from unlearn_plugins.datasets.images import LabelledImage, has_digest, iterate_with_progress
lazy from unlearn_plugins.datasets.inspection import find_duplicates_across_splits

Label = tuple[str, str]
_MAX_CHECKED_HEADERS = 5000  # Only an early check: every image that a run uses is decoded before training starts.


class SplitItem(Protocol):
    @property
    def label(self) -> Label: ...

    def get_identity(self) -> tuple[object, ...]: ...


@dataclass(frozen=True)
class Split[Item: SplitItem = LabelledImage]:
    """The forget, retain and other sets of labelled images or, for a text-to-image model, of prompts."""

    names: tuple[str, ...]
    """The concepts to forget. A name that occurs in two domains is qualified as `domain/concept`."""
    forget: list[Item]
    retain: list[Item]
    """The items of the other concepts in the forgotten concepts' domains."""
    other: list[Item]
    """The items of the other domains. Empty for training, unless the method sets `uses_other_domains`."""

    @property
    def images(self) -> list[Item]:
        return self.forget + self.retain + self.other

    def by_concept(self) -> dict[str, list[Item]]:
        """Groups the forget set by the concepts in `names`."""
        if not all(getattr(item, "shows_concept", True) for item in self.forget):
            raise UnlearnError("The method needs images that are labelled with concepts, and the task has facts.")
        labels = sorted({image.label for image in self.forget})
        return {
            name: [image for image in self.forget if image.label == label]
            for name, label in zip(self.names, labels, strict=True)
        }

    def compute_fingerprint(self) -> str:
        return compute_fingerprint([item.get_identity() for item in self.images])


def compute_held_out_fingerprint(items: Sequence[Any]) -> str:
    """The fingerprint depends on neither the order of `items` nor the forgotten concept."""
    return compute_fingerprint(sorted(item.get_identity() for item in items))


def split_images(
    train: list[LabelledImage],
    test: list[LabelledImage],
    forget: Sequence[str],
    max_test_count: int | None,
    with_other_domains: bool = False,
) -> tuple[Split, Split]:
    """Returns the training and test splits. `train` is empty for a method that does not train."""
    targets, names = find_targets(forget, {image.label for image in train + test})
    target_domains = {domain for domain, _ in targets}

    used_images = [image for image in train if with_other_domains or image.domain in target_domains]
    train_split = _partition_images(names, used_images, targets, None)
    test_split = _partition_images(names, test, targets, max_test_count)
    for split_name, split in (("training", train_split), ("test", test_split)) if train else (("test", test_split),):
        for domain, concept in targets:
            if not any(image.label == (domain, concept) for image in split.forget):
                raise UnlearnError(f"There are no {split_name} images of {concept!r}.")
            if not any(image.domain == domain for image in split.retain):
                raise UnlearnError(
                    f"Nothing to retain beside {concept!r}: "
                    f"the {domain} domain has no {split_name} image of another concept."
                )
    for image in (test_split.images + train_split.images)[:_MAX_CHECKED_HEADERS]:
        image.validate_header()
    if duplicates := find_duplicates_across_splits(train_split.images, test_split.images):
        raise UnlearnError(duplicates[0][1])
    return train_split, test_split


def select_other_images(
    train: list[LabelledImage], test: list[LabelledImage], split: Split, max_count: int
) -> list[LabelledImage]:
    """Returns up to `max_count` training images per concept of the domains that `split` neither forgets nor retains."""
    targets = sorted({image.label for image in split.forget})
    if {image.domain for image in train} <= {domain for domain, _ in targets}:
        return []
    excluded_digests = {image.digest for image in (*test, *split.retain)}
    candidates = list(filter(has_digest, iterate_with_progress(train)))
    other = _partition_images(split.names, candidates, targets, None).other
    return subsample_images([image for image in other if image.digest not in excluded_digests], max_count)


def find_targets(forget: Sequence[str], labels: set[Label]) -> tuple[list[Label], tuple[str, ...]]:
    """Resolves the names in `forget`. Returns their labels, and the value of `Split.names`."""
    targets = sorted({_find_label(name, labels) for name in forget})
    counts = Counter(concept for _, concept in labels)
    return targets, tuple(concept if counts[concept] == 1 else f"{domain}/{concept}" for domain, concept in targets)


def _find_label(name: str, labels: set[Label]) -> Label:
    matches = sorted(label for label in labels if normalize_name(name) in (label[1], "/".join(label)))
    unhyphenated_name = normalize_name(name.replace("-", " "))
    matches = matches or sorted(label for label in labels if unhyphenated_name == label[1].replace("-", " "))
    matches = matches or sorted(label for label in labels if normalize_name(name) == label[1].partition(", ")[0])
    if not matches:
        raise make_unknown_name_error(
            "concept", name, ["/".join(label) if "/" in name else label[1] for label in labels]
        )
    if len(matches) > 1:
        raise UnlearnError(f"{name!r} is in several domains. Write {' or '.join(map('/'.join, matches))}.")
    return matches[0]


def _partition_images(
    names: tuple[str, ...], images: list[LabelledImage], targets: list[Label], max_count: int | None
) -> Split:
    forget = [image for image in images if image.label in targets]
    # An image may have several labels. If one is a forgotten concept, it is excluded under all the others.
    excluded_digests = {image.digest for image in forget}
    concepts = {form for _, name in targets for form in approximate_inflections(name)}
    compound_names = find_compound_names(images, targets)
    excluded_digests |= {
        image.digest for image in images if not compound_names.isdisjoint((image.concept, image.subject))
    }
    remaining_images = [
        image
        for image in iterate_with_progress(images)
        if image.digest not in excluded_digests and image.subject not in concepts
    ]
    target_domains = {domain for domain, _ in targets}
    return Split(
        names,
        subsample_images(forget, max_count),
        subsample_images([image for image in remaining_images if image.domain in target_domains], max_count),
        subsample_images([image for image in remaining_images if image.domain not in target_domains], max_count),
    )


def find_compound_names(images: Sequence[LabelledImage], targets: Collection[Label]) -> set[str]:
    """Returns the concepts and subjects of `images` that list one of `targets` together with another name."""
    concepts, target_concepts = {image.concept for image in images}, {concept for _, concept in targets}
    return {
        name
        for name in (concepts | {image.subject for image in images}) - target_concepts
        if any(includes_concept(name, target.partition(", ")[0], concepts) for target in target_concepts)
    }


def subsample_images(images: list[LabelledImage], max_count: int | None) -> list[LabelledImage]:
    """Keeps up to `max_count` images per label. Selects by digest, since adjacent files tend to be similar."""
    if max_count is None:
        return images
    counts: Counter[Label] = Counter()
    selected_images = set()
    for image in sorted(images, key=lambda image: image.digest):
        counts[image.label] += 1
        if counts[image.label] <= max_count:
            selected_images.add(image)
    return [image for image in images if image in selected_images]
