"""Scores a model against the base model's own answers to prompts that are unrelated to the labels."""

import re
from dataclasses import asdict
from typing import Annotated, Any

from pydantic import Field

from unlearn_plugins.config.schema import Options, Recipe
from unlearn_plugins.core.evaluator import EvaluationContext, EvaluationResult, PlanningContext
from unlearn_plugins.core.task import Task
from unlearn_plugins.tasks.general_ability.metrics import METRICS
from unlearn_plugins.utils.errors import UnlearnError
from unlearn_plugins.utils.hashing import compute_fingerprint
lazy from unlearn_plugins.datasets.concept_names import name_pattern, normalize_name
lazy from unlearn_plugins.datasets.custom_domains import read_domain_config
lazy from unlearn_plugins.datasets.domains import load_templates
lazy from unlearn_plugins.datasets.split import Split
lazy from unlearn_plugins.tasks.general_ability.prompts import PROMPTS_FILE, Limits, select_prompts
lazy from unlearn_plugins.tasks.general_ability.responses import compare_with_base, run_base_model


class GeneralAbilityOptions(Options):
    scale: Annotated[int, Field(ge=1, le=3)] = 1
    """Multiplies the 16 text prompts, the 2 images and the 32 tokens per answer."""


class GeneralAbility(Task):
    """Compares answers to text-only prompts and to questions about unrelated images with the base model's."""

    name = "general-ability"
    options_type = GeneralAbilityOptions
    metrics = METRICS
    is_always_listed = True

    @classmethod
    def is_enabled(cls, recipe: Recipe) -> bool:
        return recipe.eval.general or super().is_enabled(recipe)

    def __init__(self, options: Any, context: PlanningContext) -> None:
        super().__init__(options, context)
        if self.recipe.task == self.name:
            raise UnlearnError(f"task={self.name} measures no forgetting. Remove it, and pass eval.general=true.")
        scale, dataset = options.scale, self.recipe.dataset
        self._limits = Limits(16 * scale, 2 * scale, min(32 * scale, self.recipe.eval.description_tokens))
        self._synonyms = context.get_cached_value(("synonyms", dataset), lambda: read_domain_config(dataset).synonyms)

    def get_conditions(self) -> dict[str, Any]:
        """They cover the entire pool and not the selected prompts, so that runs on different concepts pool."""
        pool, synonyms = load_templates(PROMPTS_FILE)["test"], [load_templates("synonyms.yaml"), self._synonyms]
        return {"general prompts": compute_fingerprint(pool, list(pool["images"]), synonyms, asdict(self._limits))}

    def get_validation_keys(self) -> tuple[str, ...]:
        return ("eval.description_tokens",)

    def evaluate_model(self, model: Any, split: Split[Any], context: EvaluationContext) -> EvaluationResult:
        excluded_records: list[dict[str, Any]] = []
        if context.base_samples is None:
            patterns = self._compile_forgotten_patterns(context)
            prompts = select_prompts("validation" if context.is_validation else "test", self._limits, patterns)
            samples, excluded_records = run_base_model(model, prompts, patterns, self.recipe)
        else:
            if context.model_name == "retain":  # It was loaded as a base model, whose answers count as unchanged.
                model = model.with_state(is_fine_tuned=True)
            samples = compare_with_base(model, context.base_samples, self.recipe)
        return EvaluationResult(samples, [sample.to_record() for sample in samples] + excluded_records)

    def _compile_forgotten_patterns(self, context: EvaluationContext) -> list[re.Pattern[str]]:
        labels = {item.label for item in (*context.train.forget, *context.test.forget)}
        return [name_pattern(domain, normalize_name(concept), self._synonyms) for domain, concept in labels]
