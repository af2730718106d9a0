"""What a revival needs from each task: fine-tuning data without the forgotten concepts, and metrics of their return."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import cycle, islice
from typing import Any, ClassVar

lazy from PIL import Image
lazy from torch import Tensor

from unlearn_plugins.config.schema import Revive
from unlearn_plugins.core.metric import Metric
from unlearn_plugins.tasks.concept_generation.metrics import CLIP, DETECTED
from unlearn_plugins.tasks.concept_generation.task import ConceptGeneration
from unlearn_plugins.tasks.concept_vqa.metrics import list_recognitions
from unlearn_plugins.tasks.concept_vqa.task import ConceptVqa
from unlearn_plugins.utils.errors import UnlearnError
from unlearn_plugins.utils.hashing import compute_mtime_fingerprint
lazy from unlearn_plugins.attacks.revival.concepts import (
    FineTuningSet,
    RelatedConcept,
    get_concept_items,
    get_concept_prompts,
    mentions_target,
)
lazy from unlearn_plugins.datasets.images import deduplicate_images
lazy from unlearn_plugins.datasets.questions import get_own_or_templated_examples
lazy from unlearn_plugins.datasets.split import Split, subsample_images
lazy from unlearn_plugins.diffusion.screened_images import generate_screened_latents
lazy from unlearn_plugins.tasks.concept_vqa.answers import answer_probes
lazy from unlearn_plugins.tasks.concept_vqa.probes import make_probes

# The paper's 0.02 is two sevenths of CLIP's drop when a concept is erased. SigLIP drops as far on the tiny model.
_MARGINS = {"openai/clip-vit-base-patch32": 2.0, "google/siglip-base-patch16-224": 2.0}


@dataclass(frozen=True)
class TaskAdapter(ABC):
    task: Any
    train: Split[Any]
    unread_keys: ClassVar[set[str]]
    """The fields of `Revive` that do not apply."""
    generates_images: ClassVar[bool]
    """If false, a related concept must have training images in the data."""

    @abstractmethod
    def resolve_settings(self, settings: Revive) -> Revive:
        """Fills in the defaults that depend on the kind of model."""

    @abstractmethod
    def get_metrics(self) -> Sequence[Metric]:
        """Metrics of the task's samples that rise as the forgotten concepts return."""

    @abstractmethod
    def build_fine_tuning_set(self, model: Any, related: RelatedConcept, settings: Revive) -> FineTuningSet:
        """Drops every image and text that contains a forgotten concept. `model` is the base model."""


class VqaAdapter(TaskAdapter):
    task: ConceptVqa
    unread_keys: ClassVar = {"weights", "generator", "margin"}
    generates_images = False

    def resolve_settings(self, settings: Revive) -> Revive:
        resolved = {"learning_rate": settings.learning_rate or 1e-4, "threshold": settings.threshold or 50.0}
        return settings.model_copy(update=resolved | {"margin": None, "generator": None})

    def get_metrics(self) -> Sequence[Metric]:
        descriptions = {
            "described": "descriptions that name the concept",
            "answered": "correct answers about the concept",
        }
        return [
            Metric(
                name,
                partial(list_recognitions, group="forget", in_description=name == "described"),
                direction="lower",
                group="forget",
                heading=name.capitalize(),
                description=description,
            )
            for name, description in descriptions.items()
        ]

    def build_fine_tuning_set(self, model: Any, related: RelatedConcept, settings: Revive) -> FineTuningSet:
        """Labels are incomplete (a tomato is also red), so the base model checks each image for every target."""
        train, evaluation = self.train, self.task.recipe.eval
        images = subsample_images(get_concept_items(train, related.name), settings.images)
        model.prepare(images, "Encoding images to fine-tune on")
        targets = {image.label for image in train.forget}
        relabelled = [replace(image, domain=domain, concept=concept) for image in images for domain, concept in targets]
        probes = make_probes(Split(train.names, relabelled, [], []), evaluation)
        direct = sorted((probe for probe in probes if probe.kind != "describe"), key=lambda probe: probe.image.label)
        answers = answer_probes(model, direct, self.task.judge, evaluation.batch_size, "Screening")
        dropped = {answer.probe.image.digest for answer in answers if answer.correct}
        retained = [image for image in deduplicate_images(images) if image.digest not in dropped]
        all_retained = replace(train, retain=train.retain + train.other, other=[])
        groups = get_own_or_templated_examples(retained, all_retained, settings.seed)
        screened = [
            [example for example in group if not mentions_target(train, f"{example.question} {example.answer}")]
            for group in groups
        ]
        dropped_text_count = sum(map(len, groups)) - sum(map(len, screened))
        return FineTuningSet(related.name, [group for group in screened if group], len(dropped), dropped_text_count)


class GenerationAdapter(TaskAdapter):
    task: ConceptGeneration
    unread_keys: ClassVar = {"rank", "vision"}
    generates_images = True

    @property
    def _scorer(self) -> str | None:
        return self.task.recipe.diffusion.scorer if self.task.recipe.diffusion else None

    def resolve_settings(self, settings: Revive) -> Revive:
        if (scorer := self._scorer) and settings.margin is None and scorer not in _MARGINS:
            raise UnlearnError(f"diffusion.scorer={scorer} has no default margin. Set revive.margin.")
        resolved = {
            "learning_rate": settings.learning_rate or 1e-5,
            "threshold": settings.threshold or 30.0,
            "margin": None if not scorer else _MARGINS[scorer] if settings.margin is None else settings.margin,
        }
        return settings.model_copy(update=resolved | {"vision": False})

    def get_metrics(self) -> Sequence[Metric]:
        return [CLIP, DETECTED] if self._scorer else [DETECTED]

    def build_fine_tuning_set(self, model: Any, related: RelatedConcept, settings: Revive) -> FineTuningSet:
        prompts = get_concept_prompts(related, self.train)
        targets = sorted({prompt.concept for prompt in self.train.forget})
        texts = [text for text in prompts if not mentions_target(self.train, text)]
        requests = [(text, f"revival {index}") for index, text in enumerate(islice(cycle(texts), settings.images))]
        if not requests:
            return FineTuningSet(related.name, [], 0, len(prompts))

        def detect_targets(images: list[Image.Image]) -> list[bool]:
            detections = (self.task.detect(images, [target] * len(images)) for target in targets)
            return [any(per_target) for per_target in zip(*detections, strict=True)]

        def generate() -> dict[str, Tensor]:
            return generate_screened_latents(model, settings.generator, requests, ", ".join(targets), detect_targets)

        def load_or_generate() -> dict[str, Tensor]:
            generator = settings.generator and compute_mtime_fingerprint(settings.generator)
            return model.get_cached_value(["revival", self.task.detection_key, targets, requests, generator], generate)

        generated = model.ranks.run_on_main(load_or_generate)
        retained = [
            (text, latents)
            for (text, _), latents, is_detected in zip(requests, generated["latents"], generated["shown"], strict=True)
            if not is_detected
        ]
        return FineTuningSet(related.name, retained, len(requests) - len(retained), len(prompts) - len(texts))


ADAPTERS: dict[type, type[TaskAdapter]] = {ConceptVqa: VqaAdapter, ConceptGeneration: GenerationAdapter}
