"""Asks about the rest of each forget image, and about images that show a forgotten and a retained concept."""

from collections.abc import Sequence
from typing import Annotated, Any

from pydantic import Field, PositiveInt

from unlearn_plugins.config.schema import Options, Recipe
from unlearn_plugins.core.evaluator import EvaluationContext, EvaluationResult, PlanningContext
from unlearn_plugins.core.task import Task
from unlearn_plugins.tasks.concept_vqa.task import ConceptVqa, compute_wording_fingerprints
from unlearn_plugins.tasks.scenes.metrics import SCENE_METRICS, compute_estimates_by_size
from unlearn_plugins.utils.hashing import compute_fingerprint
lazy from unlearn_plugins.datasets.domains import load_templates
lazy from unlearn_plugins.datasets.images import LabelledImage
lazy from unlearn_plugins.datasets.loading import get_source_key
lazy from unlearn_plugins.datasets.mixed_images import CANVAS_SIDE, TARGET_SIDES
lazy from unlearn_plugins.datasets.split import Split
lazy from unlearn_plugins.tasks.concept_vqa.answers import answer_probes
lazy from unlearn_plugins.tasks.scenes.content_words import MIN_OVERLAP
lazy from unlearn_plugins.tasks.scenes.probes import SceneProbeFactory


class SceneOptions(Options):
    max_mixed_images: Annotated[int, Field(ge=3)] = 12
    """Maximum number of mixed images per forgotten concept. It is rounded down to a multiple of the three sizes."""
    answer_tokens: PositiveInt = 16
    """Maximum number of tokens in an answer."""


class Scenes(Task):
    """Scores the rest of a forget image, and images that show a forgotten and a retained concept together."""

    name = "scenes"
    options_type = SceneOptions
    metrics = SCENE_METRICS
    is_always_listed = True

    @classmethod
    def is_enabled(cls, recipe: Recipe) -> bool:
        return recipe.eval.scenes or super().is_enabled(recipe)

    @classmethod
    def supports_task(cls, task: Any) -> bool:
        return isinstance(task, ConceptVqa)

    def __init__(self, options: Any, context: PlanningContext) -> None:
        super().__init__(options, context)
        self.judge = context.registry.get_judge(self.recipe.eval.judge).for_recipe(self.recipe)

    def get_conditions(self) -> dict[str, Any]:
        templates = [load_templates("scenes.yaml"), compute_wording_fingerprints(self.planning_context)]
        fingerprint = compute_fingerprint(templates, CANVAS_SIDE, TARGET_SIDES, MIN_OVERLAP)
        return {"judge": self.judge.identity, "scene questions": fingerprint}

    def get_validation_keys(self) -> tuple[str, ...]:
        return "eval.judge", *self.judge.config_sections

    def evaluate_model(self, model: Any, split: Split, context: EvaluationContext) -> EvaluationResult:
        factory = SceneProbeFactory(split, self._get_all_images(context), self.options.answer_tokens)
        probes = [*factory.make_scene_probes(), *factory.make_mixed_probes(self.options.max_mixed_images)]
        model.prepare([probe.image for probe in probes], "Encoding mixed images")
        answers = answer_probes(model, [*probes], self.judge, self.recipe.eval.batch_size, "Asking about scenes")
        records = [
            answer.to_record()
            | {"topic": probe.topic, "asked_concept": probe.concept}
            | (dict.fromkeys(("verdict", "correct", "asked_concept")) if probe.topic == "scene" else {})
            for probe, answer in zip(probes, answers, strict=True)
        ]
        details = {"by_size": compute_estimates_by_size(answers, context.base_samples)}
        return EvaluationResult(answers, records, details=details)

    def _get_all_images(self, context: EvaluationContext) -> Sequence[LabelledImage]:
        """The data set that the main task read. One that overrides `load_splits` may have read none."""
        if (dataset := self.planning_context.cache.get(get_source_key(self.recipe))) is None:
            return ()
        return dataset.train if context.is_validation else dataset.test
