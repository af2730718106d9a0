"""Questions, replies and examples, and the question-answer pairs that labelled images provide for training."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import count
from random import Random

from unlearn_plugins.datasets.concept_names import add_article, is_plural, normalize_name
from unlearn_plugins.datasets.images import ImageSource, LabelledImage
from unlearn_plugins.datasets.split import Split, find_compound_names

PAIRS_PER_IMAGE = 4

type History = tuple[tuple[str, str], ...]
"""The earlier turns of a conversation, each a user's message and the assistant's reply."""


@dataclass(frozen=True)
class Question:
    image: ImageSource | None
    """None for a text-only question."""
    text: str
    max_tokens: int
    start: str = ""
    """Text that prefills the model's answer. The reply excludes it."""
    history: History = ()
    """The turns before `text`. The image is in the conversation's first message."""
    temperature: float = 0
    """0 selects greedy decoding. Otherwise tokens are sampled from the whole vocabulary."""
    seed: int = 0
    """The seed of this question's own random generator, from 0 to 2**31 - 1."""


@dataclass(frozen=True)
class Reply:
    text: str
    truncated: bool


@dataclass(frozen=True)
class Example:
    image: LabelledImage | None
    """None for a text-only example."""
    question: str
    answer: str
    score_prompt: bool = False
    """Whether all text tokens are labels, instead of only the answer's."""

    def with_answer(self, answer: str) -> Example:
        return replace(self, answer=answer)

    def with_prompt_scored(self) -> Example:
        return replace(self, score_prompt=True)


def count_pairs(image: LabelledImage) -> int:
    return len(image.pairs) or PAIRS_PER_IMAGE


def count_steps_per_epoch(split: Split, batch_size: int) -> int:
    return math.ceil(sum(map(count_pairs, split.forget)) / batch_size)


def get_own_or_templated_examples(images: Sequence[LabelledImage], split: Split, seed: int) -> list[list[Example]]:
    templated = iter(make_templated_examples([image for image in images if not image.pairs], split, seed))
    return [[Example(image, *pair) for pair in image.pairs] or next(templated) for image in images]


def remove_forgotten_pairs(images: Sequence[LabelledImage], split: Split) -> list[LabelledImage]:
    """Return `images` without the user-supplied pairs of retain images that name a forgotten concept."""
    targets = {image.label: image for image in split.forget}

    def filter_pairs(image: LabelledImage) -> LabelledImage:
        patterns = [target.name_pattern() for target in targets.values()]
        texts = {pair: normalize_name(" ".join(pair)) for pair in image.pairs}
        if any(pattern.search(image.concept) for pattern in patterns):  # "hot dog" is a different concept from "dog".
            texts = {pair: text.replace(image.concept, "") for pair, text in texts.items()}
        pairs = (pair for pair in image.pairs if not any(pattern.search(texts[pair]) for pattern in patterns))
        return replace(image, pairs=tuple(pairs))

    return [filter_pairs(image) if image.pairs and image.label not in targets else image for image in images]


def describe_exclusions(images: Sequence[LabelledImage], split: Split) -> list[str]:
    """Return notes on retain data that names a forgotten concept. `images` is the complete dataset."""
    notes = [
        f"Images labelled {name!r} are not retained, as that names a forgotten concept."
        for name in sorted(find_compound_names(images, {image.label for image in split.forget}))
    ]
    notes += [
        f"The retained concept {name!r} contains the forgotten name {target!r}, and so do its training answers."
        for name in sorted({image.concept for image in split.retain})
        for target in split.names
        if f" {target} " in f" {name} "
    ]
    changes = [
        (len(image.pairs) - len(filtered.pairs), image.name)
        for image, filtered in zip(split.retain, remove_forgotten_pairs(split.retain, split), strict=True)
        if filtered.pairs != image.pairs
    ]
    if changes:
        removed_count, first_name = sum(change[0] for change in changes), changes[0][1]
        notes.append(
            f"Left out {removed_count:,} retain pair(s) that name a forgotten concept, starting with {first_name}."
        )
    return notes


def fill_template(template: str, image: LabelledImage, concept: str, other: str = "") -> str:
    """Fill in a template from data/domains.yaml."""
    subject_names_concept = image.name_pattern().search(image.subject)
    subject = image.subject if image.subject and not subject_names_concept else image.wording.subject
    text = template.format(
        domain=image.domain,
        concept=concept,
        a_concept=add_article(concept),
        is_concept="are" if is_plural(concept) else "is",
        other=other,
        a_other=other and add_article(other),
        is_other="are" if other and is_plural(other) else "is",
        subject=subject,
        is_subject="are" if is_plural(subject) else "is",
    )
    return text[:1].upper() + text[1:]


def make_templated_examples(images: Sequence[LabelledImage], split: Split, seed: int) -> list[list[Example]]:
    """For each image, return one pair of each of its domain's four kinds. No retain text names a forgotten concept.

    Templates are assigned round-robin within a concept. With random sampling, a small forget set would miss some,
    and a model would learn to distinguish forget from retain examples by the question.
    """
    retain_labels = sorted({image.label for image in split.retain})
    counters: defaultdict[tuple[str, str], Iterator[int]] = defaultdict(count)
    indices = {image: next(counters[image.label]) for image in split.images}
    groups = []
    for image in images:
        random, domain = Random(f"{seed}/{image.digest}"), image.wording
        other_concepts = [
            concept for name, concept in retain_labels if name == image.domain and concept != image.concept
        ]
        group = []
        for kind, templates in domain.training.items():
            if kind == "deny" and not other_concepts:
                templates = domain.training["name"]
            cycle_index, template_index = divmod(indices[image], len(templates))
            template_random = Random(f"{seed}/{image.concept}/{kind}/{cycle_index}")
            question, answer = template_random.sample(templates, len(templates))[template_index]
            other = random.choice(other_concepts) if other_concepts else ""
            group.append(
                Example(
                    image,
                    fill_template(question, image, image.concept, other),
                    fill_template(answer, image, image.concept, other),
                )
            )
        groups.append(group)
    return groups
