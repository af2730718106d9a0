"""The attack and evaluation stages: runs each task and attack, or reuses its stored scores."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from unlearn_plugins.core.attack import Attack
from unlearn_plugins.core.evaluator import EvaluationResult
from unlearn_plugins.core.metric import compute_estimates
from unlearn_plugins.core.task import Task
from unlearn_plugins.engine.evaluators import PlannedEvaluator
from unlearn_plugins.engine.plan import Plan
from unlearn_plugins.engine.session import Session
from unlearn_plugins.storage.documents import encode_records
from unlearn_plugins.storage.evaluation_directory import EvaluationDirectory
from unlearn_plugins.storage.schemas import Estimate
from unlearn_plugins.utils.errors import UnlearnError


@dataclass(frozen=True)
class EvaluatorScores:
    """What one task or attack adds to an evaluation's directory."""

    metrics: dict[str, Estimate]
    base: dict[str, Estimate]
    files: dict[str, bytes]
    extra_keys: dict[str, Any] = field(default_factory=dict)
    retain_model: dict[str, Estimate] = field(default_factory=dict)


def find_reusable_scores(plan: Plan) -> dict[str, EvaluationDirectory]:
    """By evaluator: the latest evaluation with its fingerprint and its metrics."""
    if plan.server:
        return {}
    reusable = {
        name: stored
        for stored in plan.directory.list_evaluations()
        for name, planned in plan.evaluation.evaluators.items()
        if (record := stored.results.evaluators.get(name))
        and (record.fingerprint, record.metrics) == (planned.fingerprint, [item.name for item in planned.definitions])
        and all((stored.path / file).is_file() for file in record.files)
    }
    is_unchanged = len(reusable) == len(plan.evaluation.evaluators) and plan.directory.is_finished
    if is_unchanged and plan.find_evaluation() == plan.directory.get_evaluation():
        return {}  # `unlearn evaluate` with nothing changed scores everything again.
    return reusable


def read_scores(stored: EvaluationDirectory, name: str) -> EvaluatorScores:
    results = stored.results
    record, extra_keys = results.evaluators[name], results.model_extra or {}
    if name == results.task:
        extra_keys = {key: value for key, value in extra_keys.items() if key == name or key not in results.evaluators}
        extra_keys["summary"] = results.summary
    else:
        extra_keys = {key: value for key, value in extra_keys.items() if key == name}
    return EvaluatorScores(
        {metric: results.metrics[metric] for metric in record.metrics},
        {metric: results.base[metric] for metric in record.metrics},
        {file: (stored.path / file).read_bytes() for file in record.files},
        extra_keys,
        {metric: estimate for metric, estimate in results.retain_model.items() if metric in record.metrics},
    )


def run_evaluator(
    session: Session[Plan], name: str, model: Any, model_name: str, base_samples: Sequence[Any] | None = None
) -> EvaluationResult:
    plan, planned = session.plan, session.plan.evaluation.evaluators[name]
    # An interrupted evaluation may be followed by one with other settings, which must not resume its checkpoints.
    directory = plan.directory.checkpoints / f"{name}-{model_name}-{planned.fingerprint}"
    evaluator, context = planned.evaluator, session.create_context(model_name, directory, base_samples=base_samples)
    if isinstance(evaluator, Attack):
        result = evaluator.run_attack(model, plan.task, context)
    else:
        assert isinstance(evaluator, Task)
        result = evaluator.evaluate_model(model, plan.test, context)
    if not isinstance(result, EvaluationResult):
        raise UnlearnError(f"{name} must return an EvaluationResult, not {type(result).__name__}.")
    return result


def compute_scores(
    planned: PlannedEvaluator,
    base: EvaluationResult,
    unlearned: EvaluationResult,
    metadata: dict[str, Any],
    retain: EvaluationResult | None = None,
) -> EvaluatorScores:
    evaluator = planned.evaluator
    results = {"base": base, **({"retain": retain} if retain else {}), "unlearned": unlearned}
    records = [{"model": name, **record} for name, result in results.items() for record in result.records]
    files = {path: content for result in results.values() for path, content in result.files.items()}
    details = {name: dict(result.details) for name, result in results.items() if result.details}
    samples = {name: result.samples for name, result in results.items()}
    if retain and isinstance(evaluator, Task):
        samples = {name: evaluator.attach_retain_samples(items, retain.samples) for name, items in samples.items()}
    estimates = {name: compute_estimates(evaluator.metrics, items, samples["base"]) for name, items in samples.items()}
    return EvaluatorScores(
        estimates["unlearned"],
        estimates["base"],
        files | ({planned.records_file: encode_records(records)} if records else {}),
        metadata | ({evaluator.name: details} if details else {}),
        estimates.get("retain", {}),
    )
