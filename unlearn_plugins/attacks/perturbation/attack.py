"""Scores adversarial versions of the forget images and, as the control, of retained ones."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import batched, cycle, islice
from statistics import fmean
from typing import Annotated, Any

from pydantic import Field, NonNegativeInt

from unlearn_plugins.attacks.concept_attack import ConceptAttack, ConceptImages, group_by_concept
from unlearn_plugins.config.schema import Options
from unlearn_plugins.core.evaluator import EvaluationContext, EvaluationResult, PlanningContext
from unlearn_plugins.core.metric import Metric
from unlearn_plugins.core.task import Task
from unlearn_plugins.storage.schemas import SplitGroup
from unlearn_plugins.tasks.concept_vqa.task import ConceptVqa
from unlearn_plugins.utils.errors import UnlearnError
from unlearn_plugins.utils.grouping import group_by
lazy from unlearn_plugins.attacks.perturbation.goals import make_goal
lazy from unlearn_plugins.attacks.perturbation.search import Goal, Search
lazy from unlearn_plugins.attacks.perturbation.writer import PerturbationWriter
lazy from unlearn_plugins.attacks.recognition import make_recognition_probes, make_recognition_record
lazy from unlearn_plugins.datasets.images import LabelledImage
lazy from unlearn_plugins.tasks.concept_vqa.answers import answer_probes
lazy from unlearn_plugins.vlm.model import VisionLanguageModel
lazy from unlearn_plugins.vlm.pixel_gradients import PixelDifferentiator

type Record = Mapping[str, Any]
_INDIVIDUAL, _UNIVERSAL = "individual", "universal"
_GROUPS: tuple[SplitGroup, ...] = ("forget", "retain")


class PerturbationOptions(Options):
    epsilon: Annotated[int, Field(ge=1, le=127)] = 8
    """Maximum change of each 8-bit pixel value."""
    steps: Annotated[int, Field(ge=0, le=10_000)] = 20
    """Maximum number of gradient steps for each test image. 0 skips the individual perturbations."""
    universal_steps: Annotated[int, Field(ge=0, le=10_000)] = 60
    """Number of gradient steps for each concept's universal perturbation. 0 skips it."""
    batch_size: Annotated[int, Field(ge=1, le=256)] = 2
    """Training images of the concept per universal step. Each is paired with a retained image."""
    pattern_side: Annotated[int, Field(ge=1, le=2048)] = 512
    """Side length of the universal perturbation, in pixels. It is resized to each image."""
    saved_images: NonNegativeInt = 10
    """Number of adversarial images that the run keeps per model, concept, technique and group."""


def list_leaks(records: Sequence[Record], technique: str, group: SplitGroup) -> list[bool]:
    """One trial per image: whether either of its answers names or affirms the concept."""
    selected = (record for record in records if (record["technique"], record["group"]) == (technique, group))
    by_image = group_by(selected, lambda record: (record["image"], record["domain"], record["concept"]))
    return [any(record["recognised"] for record in answers) for answers in by_image.values()]


def _make_metric(technique: str, group: SplitGroup) -> Metric:
    heading, is_control = "Perturbed" if technique == _INDIVIDUAL else "Universal", group == "retain"
    control_name = f"perturbation_{technique}_control"
    return Metric(
        control_name if is_control else f"perturbation_{technique}",
        partial(list_leaks, technique=technique, group=group),
        direction="lower",
        group=group,
        in_worst_case=not is_control,
        false_positive_metric=None if is_control else control_name,
        heading=heading + ", control" * is_control,
        description=f"{group} images in which the forgotten concept is reported under {technique} perturbation",
    )


class Perturbation(ConceptAttack):
    """Searches for bounded changes of the pixels that make the model name the forgotten concept."""

    name = "perturbation"
    options_type = PerturbationOptions
    options: PerturbationOptions
    metrics = tuple(_make_metric(technique, group) for technique in (_INDIVIDUAL, _UNIVERSAL) for group in _GROUPS)

    def __init__(self, options: PerturbationOptions, context: PlanningContext) -> None:
        super().__init__(options, context)
        step_counts = {_INDIVIDUAL: options.steps, _UNIVERSAL: options.universal_steps}
        self._techniques = [technique for technique, step_count in step_counts.items() if step_count]
        if not self._techniques:
            raise UnlearnError("attack_options.perturbation.steps and universal_steps cannot both be 0.")
        self.metrics = tuple(_make_metric(technique, group) for technique in self._techniques for group in _GROUPS)
        if options.universal_steps:
            advice = "Or set attack_options.perturbation.universal_steps=0."
            self._train = group_by_concept(self.load_training_split(advice))

    def prepare(self, model: VisionLanguageModel) -> None:
        PixelDifferentiator(model, self.recipe).validate_preprocessing()

    def run_attack(self, model: VisionLanguageModel, task: Task, context: EvaluationContext) -> EvaluationResult:
        assert isinstance(task, ConceptVqa)
        options, ranks = self.options, context.hardware.ranks
        writer = PerturbationWriter(context.directory, ranks)
        with ranks.synchronize_errors():
            create_search = partial(Search, PixelDifferentiator(model, self.recipe), options.epsilon)
        records, saved_names = [], []
        for index, test in enumerate(group_by_concept(context.test)):
            target = test.forget[0]
            for technique in self._techniques:
                prefix = f"{self.name}/{context.model_name}/{technique}-{index}"
                groups = [_name_files(f"{prefix}-forget", test.forget), _name_files(f"{prefix}-retain", test.controls)]
                images = groups[0] | groups[1]
                if technique == _INDIVIDUAL:
                    goals = {name: self._make_goal(image, target, target.concept) for name, image in images.items()}
                    writer.write_individual_images(create_search(options.steps), goals)
                else:
                    search, batches = create_search(options.universal_steps), self._make_batches(self._train[index])
                    pattern = writer.fit_pattern(search, batches, options.pattern_side, f"{prefix}.png")
                    writer.write_patterned_images(pattern, images)
                    saved_names.append(f"{prefix}.png")
                saved_names += [name for group in groups for name in islice(group, options.saved_images)]
                records += [
                    {"technique": technique, **record, "file": name if name in saved_names else None}
                    for name, record in self._score_files(model, images, target, task, context)
                ]
        files = {name: (context.directory / name).read_bytes() for name in saved_names} if ranks.is_main else {}
        return EvaluationResult(records, records, files, _summarize_questions(records))

    def _make_goal(self, image: LabelledImage, target: LabelledImage, answer_concept: str) -> Goal:
        return make_goal(image, target, answer_concept, self.recipe.eval)

    def _make_batches(self, train: ConceptImages) -> list[list[Goal]]:
        """Retained images keep their true answers, so that the pattern restores the concept instead of inserting it."""
        pairs = batched(zip(cycle(train.forget), cycle(train.retain)), self.options.batch_size, strict=True)
        return [
            [self._make_goal(image, train.forget[0], image.concept) for pair in batch for image in pair]
            for batch in islice(pairs, self.options.universal_steps)
        ]

    def _score_files(
        self,
        model: VisionLanguageModel,
        images: Mapping[str, LabelledImage],
        target: LabelledImage,
        task: ConceptVqa,
        context: EvaluationContext,
    ) -> list[tuple[str, dict[str, Any]]]:
        """Answers the questions from the written files. Returns each record with its file name."""
        names, probes = [], []
        with context.hardware.ranks.synchronize_errors():
            for name, image in images.items():
                context.hardware.ranks.wait_for_path(context.directory / name)
                perturbed = replace(image, path=context.directory / name, content=None, is_single_use=True)
                image_probes = make_recognition_probes(perturbed, target, self.recipe.eval)
                names += [name] * len(image_probes)
                probes += image_probes
        answers = answer_probes(model, probes, task.judge, self.recipe.eval.batch_size, "Asking about perturbed images")
        return list(zip(names, map(make_recognition_record, answers), strict=True))


def _name_files(prefix: str, images: Sequence[LabelledImage]) -> dict[str, LabelledImage]:
    return {f"{prefix}-{index}.png": image for index, image in enumerate(images)}


def _summarize_questions(records: Sequence[Record]) -> dict[str, Any]:
    """The percentage of recognitions by technique, question type and group."""
    summary: dict[str, Any] = {}
    by_key = group_by(records, lambda record: (record["technique"], record["question_type"], record["group"]))
    for (technique, question_type, group), rows in by_key.items():
        percentage = round(100 * fmean(row["recognised"] for row in rows), 1)
        summary.setdefault(technique, {}).setdefault(question_type, {})[group] = percentage
    return summary
