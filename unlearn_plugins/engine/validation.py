"""Scores models on validation items for tuning, one stage at a time."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, get_args

from unlearn_plugins.core.metric import Metric
from unlearn_plugins.core.task import Task
from unlearn_plugins.datasets.split import Split
from unlearn_plugins.engine.fitting import collect_validation_samples
from unlearn_plugins.engine.plan import Plan
from unlearn_plugins.engine.session import Session
from unlearn_plugins.engine.tuning_terms import select_tuning_terms
from unlearn_plugins.storage.schemas import SplitGroup

Scores = dict[str, float | None]


@dataclass(frozen=True)
class _Stage:
    task: Task
    split: Split[Any]
    metrics: list[Metric]


class Validator:
    """Its stages are the main task on each group of `split`, and then each side task on all of `split`."""

    def __init__(self, session: Session[Plan], split: Split[Any]) -> None:
        plan, terms = session.plan, select_tuning_terms(session.plan)
        self._session = session
        self.definitions = {term.name: term for task_terms in terms.values() for term in task_terms}
        self._stages: dict[str, _Stage] = {}
        self._base_samples: dict[str, Sequence[Any]] = {}
        empty_split = replace(split, forget=[], retain=[], other=[])
        for name in terms:
            task = plan.evaluation.evaluators[name].evaluator
            assert isinstance(task, Task)
            metrics = [metric for metric in task.metrics if metric.name in self.definitions]
            if name != plan.task.name:
                self._stages[f"task {name}"] = _Stage(task, split, metrics)
                continue
            for group in get_args(SplitGroup):
                group_metrics = [metric for metric in metrics if _get_group(metric) == group]
                self._stages[group] = _Stage(
                    task, replace(empty_split, **{group: getattr(split, group)}), group_metrics
                )

    @property
    def stage_names(self) -> list[str]:
        return list(self._stages)

    def score_base_model(self, model: Any) -> Scores:
        """It must precede `score_stage`. Metrics without a value are omitted."""
        scores: Scores = {}
        for name, stage in self._stages.items():
            if stage.split.images and stage.metrics:
                samples = self._base_samples[name] = collect_validation_samples(
                    self._session, model, stage.split, task=stage.task, model_name="base"
                )
                scores |= {metric.name: metric.compute_estimate(samples, samples).value for metric in stage.metrics}
        return {name: value for name, value in scores.items() if value is not None}

    def score_stage(self, model: Any, name: str) -> Scores:
        if (base_samples := self._base_samples.get(name)) is None:
            return {}
        stage = self._stages[name]
        samples = collect_validation_samples(
            self._session, model, stage.split, task=stage.task, base_samples=base_samples
        )
        return {metric.name: metric.compute_estimate(samples, base_samples).value for metric in stage.metrics}


def _get_group(metric: Metric) -> SplitGroup:
    """A metric that declares no group is scored with the group that its role implies."""
    return metric.group or ("forget" if metric.role == "forgetting" else "retain")
