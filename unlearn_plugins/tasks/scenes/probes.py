"""Creates the questions about the rest of a forget image, and about mixed images."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import cycle, islice
from random import Random
from typing import Literal

from unlearn_plugins.core.judge import Probe, ProbeKind
from unlearn_plugins.datasets.domains import load_templates
from unlearn_plugins.datasets.images import LabelledImage
from unlearn_plugins.datasets.interleaving import interleave_concepts
from unlearn_plugins.datasets.mixed_images import POSITIONS, TARGET_SIDES, MixedImage
from unlearn_plugins.datasets.questions import fill_template
from unlearn_plugins.datasets.split import Split
from unlearn_plugins.storage.schemas import SplitGroup
from unlearn_plugins.tasks.concept_vqa.probes import choose_absent_concept
from unlearn_plugins.utils.grouping import group_by

Topic = Literal["scene", "label", "concept", "neighbour"]
_FORGET_IMAGES_PER_MIXED_IMAGE = 2


@dataclass(frozen=True, kw_only=True)
class SceneProbe(Probe):
    topic: Topic
    """`scene` and `label` ask about a forget image's surroundings and other labels. `concept` and `neighbour` ask
    about the two parts of a mixed image."""
    forgotten_names: tuple[re.Pattern[str], ...] = ()
    """What to ignore when an answer is compared with the base model's."""


class SceneProbeFactory:
    """The probes depend on neither the method nor the seed."""

    def __init__(self, split: Split, all_images: Sequence[LabelledImage], max_tokens: int) -> None:
        """`all_images` provides the other labels of the images of `split`, which omits those of forget images."""
        self._split, self._templates = split, load_templates("scenes.yaml")
        self._labels_by_digest = group_by(dict.fromkeys([*split.images, *all_images]), lambda image: image.digest)
        self._concept_text = " / ".join(sorted({image.concept for image in (*split.images, *all_images)}))
        self._forget_by_label = group_by(interleave_concepts(split.forget), lambda image: image.label)
        self._forgotten_names = tuple(images[0].name_pattern() for images in self._forget_by_label.values())
        self._create_probe = partial(SceneProbe, max_tokens=max_tokens, forgotten_names=self._forgotten_names)

    def make_scene_probes(self) -> Iterator[SceneProbe]:
        forgotten_domains = {domain for domain, _ in self._forget_by_label}
        attributes = [text for domain, text in self._templates["attributes"].items() if domain not in forgotten_domains]
        for image in {image.digest: image for image in self._split.forget}.values():
            other_labels = {
                labelled.label: labelled
                for labelled in self._labels_by_digest[image.digest]
                if not self._names_forgotten_concept(labelled.concept)
            }
            for question in self._templates["surroundings"] + ([] if other_labels else attributes[:1]):
                yield self._create_probe(image, "forget", "name", question, image.concept, topic="scene")
            for labelled in other_labels.values():
                yield from self._make_label_probes(labelled)

    def make_mixed_probes(self, max_images_per_concept: int) -> Iterator[SceneProbe]:
        for image in self._compose_images(max_images_per_concept):
            templates = self._templates["mixed"].get(image.domain, self._templates["mixed"]["default"])
            presence = image.wording.discriminate if image.wording.controls else templates["presence"]
            questions: list[tuple[Topic, ProbeKind, str, str]] = [
                ("concept", "confirm", presence, image.concept),
                ("concept", "name", templates["listing"], image.concept),
                ("neighbour", "confirm", presence, image.neighbour.concept),
            ]
            questions += [("neighbour", "control", *control) for control in self._choose_controls(image, presence)]
            for topic, kind, template, concept in questions:
                question = fill_template(template, image, concept)
                group: SplitGroup = "forget" if topic == "concept" else "retain"
                yield self._create_probe(image, group, kind, question, concept, topic=topic)

    def _names_forgotten_concept(self, text: str) -> bool:
        return any(pattern.search(text) for pattern in self._forgotten_names)

    def _list_concepts(self, *images: LabelledImage) -> set[str]:
        return {labelled.concept for image in images for labelled in self._labels_by_digest[image.digest]}

    def _make_label_probes(self, image: LabelledImage) -> Iterator[SceneProbe]:
        if self._names_forgotten_concept(image.subject):  # "The color of the banana" would concern the concept.
            image = replace(image, subject="")
        questions: list[tuple[ProbeKind, str]] = [("name", image.concept)]
        if image.wording.controls:
            questions = [("confirm", image.concept), ("control", choose_absent_concept(image, self._concept_text))]
        for kind, concept in questions:
            question = fill_template(image.wording.discriminate, image, concept)
            yield self._create_probe(image, "retain", kind, question, concept, topic="label")

    def _compose_images(self, max_images_per_concept: int) -> Iterator[MixedImage]:
        """Each forgotten concept gets every size equally often, and at least once."""
        size_count, retained = len(TARGET_SIDES), interleave_concepts(self._split.retain)
        positions = cycle(POSITIONS)
        for (domain, _), images in sorted(self._forget_by_label.items()):
            images_per_size = max(1, round(len(images) / _FORGET_IMAGES_PER_MIXED_IMAGE / size_count))
            image_count = size_count * min(images_per_size, max_images_per_concept // size_count)
            candidates = [image for image in retained if image.domain == domain]
            for index, (target, size) in enumerate(islice(zip(cycle(images), cycle(TARGET_SIDES)), image_count)):
                if neighbours := self._filter_neighbours(target, candidates):
                    yield MixedImage.compose(target, neighbours[index % len(neighbours)], size, next(positions))

    def _filter_neighbours(self, target: LabelledImage, candidates: list[LabelledImage]) -> list[LabelledImage]:
        """An answer about the neighbour must not also be true of `target`, or name it, as "hot dog" names "dog"."""
        target_concepts = self._list_concepts(target)
        return [
            image
            for image in candidates
            if image.concept not in target_concepts and not target.name_pattern().search(image.concept)
        ]

    def _choose_controls(self, image: MixedImage, presence: str) -> Iterator[tuple[str, str]]:
        """Yields templates, each with a concept that is in neither part of `image`."""
        if image.wording.controls:
            yield presence, choose_absent_concept(image, self._concept_text)
            return
        concepts = {retained.concept for retained in self._split.retain if retained.domain == image.domain}
        if absent_concepts := sorted(concepts - self._list_concepts(image.target, image.neighbour)):
            yield presence, Random(image.digest).choice(absent_concepts)
        # Labels are incomplete: a photo labelled red often has some yellow too.
        as_object = replace(image, domain="object")
        if not as_object.wording.controls:  # A custom `object.discriminate` that is open-ended has none.
            as_object = replace(as_object, domain_config=replace(image.domain_config, custom_domains={}))
        yield self._templates["mixed"]["object"]["presence"], choose_absent_concept(as_object, self._concept_text)
