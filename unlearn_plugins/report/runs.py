"""Finds finished evaluations, and reads what a comparison needs to know about each."""

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from unlearn_plugins.config.identity import PROCESSOR_KEYS
from unlearn_plugins.core.net_score import NetScore, compute_stored_net_score, select_net_score_terms
from unlearn_plugins.core.worst_case import WorstCase, compute_worst_case
from unlearn_plugins.report.collapse import find_collapse_reason
from unlearn_plugins.storage.evaluation_directory import EvaluationDirectory
from unlearn_plugins.storage.revival_directory import RevivalDirectory
from unlearn_plugins.storage.run_directory import RunDirectory
from unlearn_plugins.storage.schemas import Results
from unlearn_plugins.utils.errors import UnlearnError

MAX_DEPTH = 3
Source = Path | EvaluationDirectory
EvaluationChoice = int | Literal["latest", "all"]
Conditions = dict[tuple[str, str], str]
"""JSON values by (evaluator, name), since evaluators choose their condition names independently."""


@dataclass(frozen=True)
class RunRecord:
    """One evaluation of one run."""

    evaluation: EvaluationDirectory
    training: dict[str, Any]
    revivals: list[Any] = field(default_factory=list)

    @property
    def results(self) -> Results:
        return self.evaluation.results

    @property
    def path(self) -> Path:
        return self.evaluation.path

    @property
    def concept(self) -> str:
        return " + ".join(self.results.forget)

    @property
    def seed(self) -> int:
        return self.results.seed

    @property
    def domain(self) -> str:
        return " + ".join(self.results.domains)

    @property
    def kind(self) -> str:
        kinds = {
            "concrete" if domain in self.results.concrete_domains else "abstract" for domain in self.results.domains
        }
        return kinds.pop() if len(kinds) == 1 else "mixed"

    @property
    def is_tuned(self) -> bool | None:
        """None if the training metadata has neither `steps` nor `tuning`."""
        return "tuning" in self.training if {"steps", "tuning"} & set(self.training) else None

    @cached_property
    def is_collapsed(self) -> bool:
        return find_collapse_reason(self.evaluation) is not None

    @cached_property
    def net_score_term_names(self) -> frozenset[str]:
        return frozenset(term.name for term in select_net_score_terms(self.results.definitions))

    @cached_property
    def net_score(self) -> NetScore | None:
        return compute_stored_net_score(self.results.metrics, self.results.base, self.results.definitions)

    @cached_property
    def base_net_score(self) -> NetScore | None:
        return compute_stored_net_score(self.results.base, self.results.base, self.results.definitions)

    @cached_property
    def retain_net_score(self) -> NetScore | None:
        return compute_stored_net_score(self.results.retain_model, self.results.base, self.results.definitions)

    @cached_property
    def worst_case(self) -> WorstCase | None:
        return compute_worst_case(self.results.metrics, self.results.base, self.results.definitions)

    def get_required_conditions(self, task_overrides: Mapping[str, Any] | None = None) -> Conditions:
        """Return the conditions that all runs of a table must share, with `task_overrides` for the main task's."""
        results = self.results
        conditions = {
            "model": results.model.fingerprint,
            "precision": (results.hardware["dtype"], results.model.is_4bit),
            "tiling": results.model.tiling,
            "processor": [results.variant.get(key) for key in PROCESSOR_KEYS],
            "test data": results.data.test_folder,
            "task": results.task,
        }
        task_conditions = {**results.task_conditions, **(task_overrides or {})}
        return _serialize_conditions({"": conditions, results.task: task_conditions})

    def get_optional_conditions(self) -> Conditions:
        """Return the conditions of additional tasks and attacks, which a run may have skipped."""
        evaluators, task = self.results.evaluators, self.results.task
        return _serialize_conditions({name: record.conditions for name, record in evaluators.items() if name != task})


def collect_warnings(runs: Sequence[RunRecord]) -> list[str]:
    return list(dict.fromkeys(warning for run in runs for warning in run.results.warnings))


def read_runs(sources: Sequence[Source], choice: EvaluationChoice = "latest") -> tuple[list[RunRecord], list[str]]:
    evaluations, notes = find_evaluations(sources, choice)
    return [RunRecord(item, RunDirectory(item.run_path).read_training()) for item in evaluations], notes


def find_evaluations(
    sources: Sequence[Source], choice: EvaluationChoice = "latest"
) -> tuple[list[EvaluationDirectory], list[str]]:
    """Return the finished evaluations and a note per unfinished run, since `runs/*` also matches failed runs."""
    evaluations = {
        os.path.realpath(item.path): item for source in sources for item in _expand_source(source, choice)
    }.values()
    if not evaluations:
        raise UnlearnError(f"{sources[0]} holds no run, only what `unlearn revive` wrote. Name the run too.")
    finished = [item for item in evaluations if item.is_finished or not item.path.exists()]
    for item in finished or evaluations:
        _ = item.results  # Raises for a missing, unfinished or damaged run.
    unfinished = [item.path for item in evaluations if item.path.is_dir() and not item.is_finished]
    return finished, [f"Left out {path}: it is not a finished run." for path in unfinished]


def _expand_source(source: Source, choice: EvaluationChoice) -> Iterator[EvaluationDirectory]:
    if isinstance(source, EvaluationDirectory):
        yield source
    elif named := EvaluationDirectory.from_path(source):
        yield named
    else:
        for path in list(_find_run_paths(source, MAX_DEPTH)) or [source] * (not _contains_revivals(source)):
            run = RunDirectory(path)
            if named := EvaluationDirectory.from_path(path.resolve()):
                yield named
            elif not run.is_finished or choice == "latest":
                yield run.get_evaluation()
            else:
                yield from run.list_evaluations() if choice == "all" else [run.get_evaluation(choice)]


def _contains_revivals(path: Path) -> bool:
    return any(RevivalDirectory(directory).is_started for directory in (path, *path.glob("*/")))


def _find_run_paths(path: Path, depth: int) -> Iterator[Path]:
    if RunDirectory(path).is_started:
        yield path
    elif depth and not RevivalDirectory(path).is_started:
        for directory in sorted(path.glob("[!.]*/")):
            yield from _find_run_paths(directory, depth - 1)


def _serialize_conditions(by_evaluator: dict[str, dict[str, Any]]) -> Conditions:
    return {
        (evaluator, name): json.dumps(value, sort_keys=True)
        for evaluator, conditions in by_evaluator.items()
        for name, value in conditions.items()
    }
