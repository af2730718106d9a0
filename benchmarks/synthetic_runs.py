"""Writes runs with synthetic scores, and with the definitions, conditions and variant keys that the engine plans."""

from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from unlearn_plugins.config.identity import select_settings
from unlearn_plugins.config.loading import load_recipe
from unlearn_plugins.config.schema import Recipe
from unlearn_plugins.core.evaluator import PlanningContext
from unlearn_plugins.core.metric import Metric, compute_estimates
from unlearn_plugins.core.registry import PluginRegistry
from unlearn_plugins.engine.evaluators import EvaluationPlan, create_evaluator, plan_evaluation
from unlearn_plugins.engine.planning import get_variant_keys
from unlearn_plugins.storage.documents import encode_records
from unlearn_plugins.storage.evaluation_directory import EvaluationDirectory
from unlearn_plugins.storage.run_directory import RunDirectory
from unlearn_plugins.storage.schemas import Estimate, EvaluatorRecord, Results

_AUTOMATIC_EPOCHS, _STEP_COUNT = 8, 120
_get_registry = cache(PluginRegistry)


@cache
def make_estimate(success_count: int, trial_count: int = 20) -> Estimate:
    """Return a percentage as it is stored."""
    outcomes = [trial < success_count for trial in range(trial_count)]
    return compute_estimates([Metric("percentage", list)], outcomes)["percentage"]


def write_run(
    directory: Path,
    method: str = "po",
    concept: str = "banana",
    domain: str = "object",
    seed: int = 0,
    *,
    success_counts: Mapping[str, int] | None = None,
    answer: str = "A hat.",
    overrides: Sequence[str] = (),
    training: Mapping[str, Any] | None = None,
) -> Path:
    """`success_counts` are out of 20 trials, by metric, and default to 10. `overrides` are recipe keys."""
    recipe, variant = _plan_unlearning(method, tuple(overrides))
    recipe = recipe.model_copy(update={"forget": [concept], "seed": seed})
    plan = _plan_evaluation(method, tuple(override for override in overrides if override.startswith("eval.")))
    evaluators = {
        name: EvaluatorRecord(
            fingerprint=planned.fingerprint,
            conditions=planned.conditions,
            metrics=[definition.name for definition in planned.definitions],
            files=[planned.records_file],
        )
        for name, planned in plan.evaluators.items()
    }
    task = next(iter(plan.evaluators.values())).evaluator
    measured = [definition for planned in plan.evaluators.values() for definition in planned.definitions]
    results = Results.model_validate(
        {
            "method": method,
            "label": recipe.label,
            "task": task.name,
            "forget": [concept],
            "domains": [domain],
            "concrete_domains": [domain] if domain == "object" else [],
            "seed": seed,
            "metrics": {item.name: make_estimate((success_counts or {}).get(item.name, 10)) for item in measured},
            "base": {item.name: make_estimate(0 if item.role == "forgetting" else 10) for item in measured},
            "definitions": plan.definitions,
            "evaluators": evaluators,
            "sample_type": "answers",
            "warnings": [],
            "summary": [],
            "model": {"name": "some/model", "revision": None, "fingerprint": "weights", "tiling": False, "4bit": False},
            "data": {"name": "photos", "train": f"train {concept}", "test": f"test {concept}", "test_folder": "test"},
            "settings": variant | select_settings(recipe, ["method", "forget", "seed"]),
            "variant": variant,
            "versions": {},
            "plugin": "unlearn-plugins",
            "hardware": {"dtype": "float32"},
            "seconds": {"fit": 10 + seed, "total": 30},
            "peak_memory_gb": {"host": 1.5},
        }
    )
    record = {"image": "test/hat/0.png", "domain": domain, "concept": concept, "group": "forget", "kind": "describe"}
    record |= {"prompt": "Describe it.", "answer": answer, "verdict": "neither"}
    records = encode_records({"model": model, **record, "correct": False} for model in ("base", "unlearned"))
    run = RunDirectory(directory)
    run.start(recipe, {"model": "weights", "revision": None})
    run.start_artifact()
    run.finish_artifact({"steps": _STEP_COUNT, "losses": [1 / 3] * _STEP_COUNT, **(training or {})})
    EvaluationDirectory(directory).write(recipe, results, {"answers.jsonl": records})
    return directory


@cache
def _plan_unlearning(method: str, overrides: tuple[str, ...]) -> tuple[Recipe, dict[str, Any]]:
    """Return the recipe as a run stores it, and its variant settings."""
    recipe, registry = load_recipe([f"recipe={method}", *overrides]), _get_registry()
    method_type = registry.get_method(recipe.method)
    variant = select_settings(recipe, get_variant_keys(method_type, registry.create_backend(method_type.kind)))
    if recipe.train.epochs == "auto":
        recipe = recipe.model_copy(update={"train": recipe.train.model_copy(update={"epochs": _AUTOMATIC_EPOCHS})})
    return recipe, variant


@cache
def _plan_evaluation(method: str, overrides: tuple[str, ...]) -> EvaluationPlan:
    recipe, registry = load_recipe([f"recipe={method}", *overrides]), _get_registry()
    backend = registry.create_backend(registry.get_method(recipe.method).kind)
    context = PlanningContext(recipe=recipe, registry=registry)
    task = create_evaluator(registry.get_task(backend.default_task), backend, context)
    return plan_evaluation(task, "test", backend, registry)
