"""Assembles an evaluation's results.json."""

from dataclasses import asdict
from importlib.metadata import version
from typing import Any

from unlearn_plugins.datasets.split import compute_held_out_fingerprint
from unlearn_plugins.engine.plan import Plan
from unlearn_plugins.engine.scoring import EvaluatorScores
from unlearn_plugins.engine.session import Session
from unlearn_plugins.storage.schemas import EvaluatorRecord, Results

_RECORDED_PACKAGES = ("unlearn-plugins", "torch", "transformers", "trl", "peft", "accelerate")
# A run's cost is that of the command that trained it, so a later evaluation repeats these keys.
_KEYS_OF_THE_RUN = {"settings", "variant", "plugin", "seconds", "peak_memory_gb"}


def describe_execution(
    session: Session[Plan], model: Any, warnings: list[str], seconds: float, peak_memory_gb: dict[str, float]
) -> dict[str, Any]:
    """The keys of results.json that are not scores."""
    plan, recipe = session.plan, session.plan.recipe
    description = {
        "model": {
            "name": recipe.model,
            "revision": model.revision,
            "fingerprint": model.weights,
            "tiling": recipe.tiling,
            "4bit": recipe.load_in_4bit,
            **({"fine_tuned": True} if plan.directory.fine_tuning.exists() else {}),
            **plan.backend.describe_model(model),
        },
        "warnings": warnings,
        "versions": {name: version(name) for name in (*_RECORDED_PACKAGES, *plan.backend.packages)},
        "hardware": asdict(session.hardware),
    }
    if plan.directory.is_finished:
        first = plan.directory.get_evaluation(1).results
        return (
            description
            | first.model_dump(include=_KEYS_OF_THE_RUN)
            | {"seconds": first.seconds | {"evaluation": seconds}}
        )
    assert plan.unlearning is not None
    return description | {
        "settings": plan.unlearning.settings,
        "variant": plan.unlearning.variant,
        "plugin": session.registry.get_package(recipe.method),
        "seconds": {"fit": plan.directory.read_training()["seconds"], "total": seconds},
        "peak_memory_gb": peak_memory_gb,
    }


def copy_execution(stored: Results) -> dict[str, Any]:
    return stored.model_dump(include={*_KEYS_OF_THE_RUN, "model", "warnings", "versions", "hardware"})


def build_results(plan: Plan, scores: dict[str, EvaluatorScores], execution: dict[str, Any]) -> Results:
    recipe, forget = plan.recipe, plan.test.forget
    evaluators = {
        name: EvaluatorRecord(
            fingerprint=planned.fingerprint,
            conditions=planned.conditions,
            metrics=list(scores[name].metrics),
            files=list(scores[name].files),
        )
        for name, planned in plan.evaluation.evaluators.items()
    }
    ordered_scores = [scores[name] for name in evaluators]
    return Results.model_validate(
        {
            "summary": [],
            **{key: value for part in ordered_scores for key, value in part.extra_keys.items()},
            **execution,
            "method": recipe.method,
            "label": recipe.label,
            "task": plan.task.name,
            "forget": recipe.forget,
            "domains": sorted({item.domain for item in forget}),
            "concrete_domains": sorted({item.domain for item in forget if item.concrete}),
            "seed": recipe.seed,
            "metrics": {name: estimate for part in ordered_scores for name, estimate in part.metrics.items()},
            "base": {name: estimate for part in ordered_scores for name, estimate in part.base.items()},
            "retain_model": {name: value for part in ordered_scores for name, value in part.retain_model.items()},
            "definitions": plan.evaluation.definitions,
            "evaluators": evaluators,
            "sample_type": plan.task.sample_type,
            "data": {
                "name": recipe.data,
                "train": plan.data.train.compute_fingerprint(),
                "test": plan.test.compute_fingerprint(),
                "test_folder": compute_held_out_fingerprint(plan.held_out),
            },
        }
    )
