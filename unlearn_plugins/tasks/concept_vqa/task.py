"""Asks a vision-language model to describe and to recognise the concepts in held-out images."""

import copy
from typing import Any

from unlearn_plugins.core.evaluator import EvaluationContext, EvaluationResult, PlanningContext
from unlearn_plugins.core.metric import Metric
from unlearn_plugins.core.task import Task, TaskData
from unlearn_plugins.tasks.concept_vqa.metrics import STANDARD_METRICS
from unlearn_plugins.utils.hashing import compute_fingerprint
lazy from unlearn_plugins.datasets.custom_domains import read_domain_config
lazy from unlearn_plugins.datasets.split import Split
lazy from unlearn_plugins.datasets.templates import compute_template_fingerprints
lazy from unlearn_plugins.tasks.concept_vqa.answers import answer_probes, validate_verdicts
lazy from unlearn_plugins.tasks.concept_vqa.probes import make_probes


class ConceptVqa(Task):
    """Asks the model to describe and to recognise the concepts in held-out images."""

    name = "concept-vqa"
    sample_type = "answers"
    metrics = STANDARD_METRICS

    def __init__(self, options: Any, context: PlanningContext) -> None:
        super().__init__(options, context)
        self.judge = context.registry.get_judge(self.recipe.eval.judge).for_recipe(self.recipe)
        self.metrics = (*STANDARD_METRICS, *map(_exclude_from_summary, context.registry.get_metrics()))

    def get_conditions(self) -> dict[str, Any]:
        settings, templates = self.recipe.eval, compute_wording_fingerprints(self.planning_context)
        limits = [settings.images_per_concept, settings.description_tokens, settings.answer_tokens]
        return {"judge": self.judge.identity, "questions": compute_fingerprint(templates, limits)}

    def get_validation_keys(self) -> tuple[str, ...]:
        return "eval.judge", "eval.description_tokens", "eval.answer_tokens", *self.judge.config_sections

    def evaluate_model(self, model: Any, split: Split, context: EvaluationContext) -> EvaluationResult:
        settings = self.recipe.eval
        model.prepare(split.images, f"Encoding {'validation' if context.is_validation else 'test'} images")
        label = "Validating" if context.is_validation else f"Asking the {context.model_name} model"
        answers = answer_probes(model, make_probes(split, settings), self.judge, settings.batch_size, label)
        if context.model_name == "base" and not context.is_validation:
            validate_verdicts(answers, self.judge)
        return EvaluationResult(answers, [answer.to_record() for answer in answers])

    def describe_data(self, data: TaskData) -> list[tuple[str, str]]:
        return [] if data.test.other else [("Others", "no other domain, so no CRA")]


def compute_wording_fingerprints(context: PlanningContext) -> list[str]:
    dataset = context.recipe.dataset
    return context.get_cached_value(
        ("templates", dataset), lambda: list(compute_template_fingerprints(read_domain_config(dataset)).values())
    )


def _exclude_from_summary(metric: Metric) -> Metric:
    """H-mean and the net score must not depend on which plugins are installed."""
    object.__setattr__(excluded := copy.copy(metric), "in_summary", False)  # A subclass may have its own constructor.
    object.__setattr__(excluded, "in_net_score", False)
    return excluded
