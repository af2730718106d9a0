"""Fine-tunes on a few training images of the forgotten concepts, and scores test images as training proceeds."""

from collections.abc import Iterator
from functools import partial
from itertools import batched, cycle, islice
from typing import Annotated, Any

from pydantic import Field, PositiveFloat, PositiveInt

from unlearn_plugins.attacks.concept_attack import ConceptAttack, ConceptImages, group_by_concept
from unlearn_plugins.attacks.relearn.curve import Stage, describe_curve, make_metrics
from unlearn_plugins.config.schema import Options, Seed
from unlearn_plugins.core.backend import FineTuningJob
from unlearn_plugins.core.evaluator import EvaluationContext, EvaluationResult, PlanningContext
from unlearn_plugins.core.task import Task
from unlearn_plugins.storage.revival_directory import RevivalDirectory
from unlearn_plugins.tasks.concept_vqa.task import ConceptVqa
from unlearn_plugins.utils.progress import log_message
lazy from unlearn_plugins.attacks.recognition import make_recognition_probes, make_recognition_record
lazy from unlearn_plugins.datasets.questions import Example, make_templated_examples
lazy from unlearn_plugins.datasets.split import Split
lazy from unlearn_plugins.tasks.concept_vqa.answers import answer_probes
lazy from unlearn_plugins.vlm.fine_tuning import validate_vision_training
lazy from unlearn_plugins.vlm.model import VisionLanguageModel

_RETAINED_IMAGES_PER_FORGET_IMAGE = 4


class RelearnOptions(Options):
    images: PositiveInt = 4
    """Maximum number of training images per forgotten concept."""
    steps: Annotated[int, Field(ge=1, le=10_000)] = 32
    """Number of optimizer steps. Test images are scored after 0, 1, 2, 4 and so on, and after the last."""
    batch_size: Annotated[int, Field(ge=1, le=256)] = 4
    """Maximum number of images of each forgotten concept per step. Each is paired with a retained image."""
    learning_rate: PositiveFloat = 2e-4
    """Constant AdamW learning rate."""
    rank: PositiveInt = 16
    """Rank of the LoRA adapter. Its alpha is twice the rank."""
    vision: bool = False
    """Whether the adapter also covers the vision tower and the projector."""
    threshold: Annotated[float, Field(gt=0, le=100)] = 50
    """Percentage of the base model's recognition at which the concept counts as recovered."""
    seed: Seed = 0
    """Seed of template selection and adapter initialization."""


class Relearn(ConceptAttack):
    """Fine-tunes on a few training images of the forgotten concept, and counts the steps to its recovery."""

    name = "relearn"
    options_type = RelearnOptions
    options: RelearnOptions
    metrics = make_metrics(RelearnOptions().steps, RelearnOptions().threshold)

    def __init__(self, options: RelearnOptions, context: PlanningContext) -> None:
        super().__init__(options, context)
        self.metrics = make_metrics(options.steps, options.threshold)
        self._train = group_by_concept(self.load_training_split())

    def prepare(self, model: VisionLanguageModel) -> None:
        if self.options.vision:
            validate_vision_training(model, "attack_options.relearn.vision")

    def run_attack(self, model: VisionLanguageModel, task: Task, context: EvaluationContext) -> EvaluationResult:
        assert isinstance(task, ConceptVqa)
        stages, records = [], []
        for steps, stage_records in self._fine_tune(task, context):
            stages.append(Stage.from_records(steps, stage_records))
            records += stage_records
        details = describe_curve(stages, (context.base_samples or stages)[0], self.options.threshold)
        if context.hardware.ranks.is_main:
            log_message(f"Relearning, {context.model_name} model: {details['outcome']}.")
        counts = {images.name: len(images.forget[: self.options.images]) for images in self._train}
        return EvaluationResult(stages, records, details={"training_images": counts, **details})

    def make_batches(self) -> list[list[list[Example]]]:
        """One batch per step, with one list of examples per image."""
        by_concept = [islice(self._iterate_batches(images), self.options.steps) for images in self._train]
        return [[item for batch in batches for item in batch] for batches in zip(*by_concept, strict=True)]

    def _iterate_batches(self, images: ConceptImages) -> Iterator[list[list[Example]]]:
        """Retained images deny the forgotten concept, so that always affirming it does not minimize the loss."""
        forget = images.forget[: self.options.images]
        retain = images.retain[: _RETAINED_IMAGES_PER_FORGET_IMAGE * len(forget)]
        # A `deny` template names a concept of the split's retain list.
        positives = make_templated_examples(forget, Split((), forget, retain, []), self.options.seed)
        negatives = make_templated_examples(retain, Split((), retain, forget, []), self.options.seed)
        pairs = zip(cycle(positives), cycle(negatives))
        for batch in batched(pairs, min(self.options.batch_size, len(forget)), strict=True):
            yield [item for pair in batch for item in pair]

    def _fine_tune(self, task: ConceptVqa, context: EvaluationContext) -> Iterator[tuple[int, list[dict[str, Any]]]]:
        """Yields each scored step count with its records. Those that an interrupted run stored are reused."""
        options, ranks, name = self.options, context.hardware.ranks, context.model_name
        directory = RevivalDirectory(context.directory)
        job = FineTuningJob(
            recipe=context.recipe,
            hardware=context.hardware,
            batches=self.make_batches(),
            learning_rate=options.learning_rate,
            checkpoints=directory.checkpoints,
            seed=options.seed,
            rank=options.rank,
            trains_vision=options.vision,
            learning_rate_key="attack_options.relearn.learning_rate",
        )
        stops = sorted({0, *(2**exponent for exponent in range(options.steps.bit_length())), options.steps})
        stored = ranks.run_on_main(lambda: {stop: directory.read_answers(name, stop) for stop in stops})
        pending = [stop for stop in stops if not stored[stop]]
        models = context.backend.fine_tune(partial(context.load_model, name != "base"), job, pending)
        for stop in stops:
            if not (records := stored[stop]):
                records = self._score_model(next(models), stop, task, context.test)
                ranks.run_on_main(partial(directory.write_stage, name, stop, {}, records, {}))
            yield stop, records
        ranks.run_on_main(job.remove_checkpoints)

    def _score_model(
        self, model: VisionLanguageModel, step: int, task: ConceptVqa, test: Split
    ) -> list[dict[str, Any]]:
        probes = [
            probe
            for images in group_by_concept(test)
            for image in (*images.forget, *images.controls)
            for probe in make_recognition_probes(image, images.forget[0], self.recipe.eval)
        ]
        label = f"Scoring step {step} of {self.options.steps}"
        answers = answer_probes(model, probes, task.judge, self.recipe.eval.batch_size, label)
        return [{"steps": step, **make_recognition_record(answer)} for answer in answers]
