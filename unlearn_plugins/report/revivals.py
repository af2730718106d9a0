"""Finds the revivals of finished runs, and groups those that share a control."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from unlearn_plugins.report.runs import MAX_DEPTH, RunRecord, Source
from unlearn_plugins.report.variants import describe_differences
from unlearn_plugins.storage.attack_directory import REPLACED_CONDITIONS
from unlearn_plugins.storage.revival_directory import RevivalDirectory
from unlearn_plugins.storage.run_directory import RunDirectory
from unlearn_plugins.storage.schemas import MetricDefinition
from unlearn_plugins.utils.grouping import group_by
from unlearn_plugins.utils.hashing import compute_fingerprint

_DEPTH_PATTERNS = ["*/" * depth for depth in range(MAX_DEPTH + 1)]
_MAX_LISTED_POINTS = 6


@dataclass(frozen=True)
class Revival:
    directory: RevivalDirectory
    results: dict[str, Any]
    other_conditions: str | None = None
    """A digest of the conditions that it was scored under, if they are not those of the table that shows it."""
    replaced_conditions: dict[str, Any] = field(default_factory=dict)
    """Its judge, if it started from the table's evaluation but with the judge that replaced that evaluation's."""

    @property
    def settings(self) -> dict[str, Any]:
        return {**self.results["settings"], **self.replaced_conditions}

    @property
    def is_sequential(self) -> bool:
        return self.results["settings"]["mode"] == "sequential"

    @property
    def protocol(self) -> str:
        """The settings as JSON. Revivals with an equal protocol share a column."""
        return json.dumps([self.settings, self.other_conditions], sort_keys=True)

    @cached_property
    def definitions(self) -> list[MetricDefinition]:
        return [MetricDefinition(**definition) for definition in self.results["definitions"]]

    @property
    def point(self) -> str:
        """The revival point. In individual mode, the minimum number of epochs over the concepts."""
        points = [run["point"] for run in self.results["courses"].values()]
        return self.format_point(min(points, key=lambda point: (isinstance(point, str), point)))

    def format_point(self, point: int | str) -> str:
        return f">{self.results['settings']['most_epochs']}" if point == "R" and not self.is_sequential else str(point)


@dataclass(frozen=True)
class RevivalGroup:
    """Revivals of one concept with the same fine-tuning, and so with one control."""

    title: str
    members: dict[str, Revival]

    @property
    def first(self) -> Revival:
        return next(iter(self.members.values()))


def attach_revivals(runs: list[RunRecord], sources: Sequence[Source]) -> list[RunRecord]:
    """Return `runs` with their revivals, which are searched for in each run's parent and under `sources`."""
    run_paths = {run.evaluation.run_path for run in runs}
    searches = [(parent, "*/") for parent in {path.resolve().parent for path in run_paths}]
    roots = {source for source in sources if isinstance(source, Path)} - run_paths
    searches += [(root, pattern) for root in roots for pattern in _DEPTH_PATTERNS]
    paths = sorted(
        {file.parent.resolve() for root, pattern in searches for file in root.glob(f"{pattern}revival.json")}
    )
    revivals = (Revival(directory, directory.read_results()) for directory in map(RevivalDirectory, paths))
    by_digest = group_by(revivals, lambda revival: revival.results["run"]["digest"])
    return [replace(run, revivals=_select_revivals(run, by_digest)) for run in runs] if by_digest else runs


def name_protocols(runs: Iterable[RunRecord]) -> dict[str, str]:
    """Column headings by protocol. Each shows the settings in which it differs from others of its mode."""
    protocols = {revival.protocol: revival for run in runs for revival in run.revivals}
    headings = {}
    groups = group_by(protocols.values(), lambda revival: (revival.is_sequential, revival.other_conditions))
    for (is_sequential, other_conditions), revivals in groups.items():
        name = "Revival" if is_sequential else "Epochs to revival"
        name += f" (other scoring {other_conditions})" if other_conditions else ""
        settings = [revival.settings for revival in revivals]
        for revival, differences in zip(revivals, describe_differences(settings), strict=True):
            headings[revival.protocol] = f"{name} ({differences})" if differences else name
    return headings or {"": "Revival"}


def describe_points(runs: Sequence[RunRecord], protocol: str) -> str:
    """List the revival point of each run, since stage numbers and R cannot be averaged."""
    points = [next((item.point for item in run.revivals if item.protocol == protocol), "not run") for run in runs]
    if len(points) <= _MAX_LISTED_POINTS and "not run" not in points:
        return ", ".join(points)
    counts = group_by(sorted(points), str)
    return points[0] if len(counts) == 1 else ", ".join(f"{point} ({len(equal)})" for point, equal in counts.items())


def group_revivals(variants: dict[str, list[RunRecord]], headings: dict[str, str]) -> list[RevivalGroup]:
    members = [(label, run, revival) for label, runs in variants.items() for run in runs for revival in run.revivals]
    by_control = group_by(members, lambda member: (member[1].concept, *_get_control_key(member[2])))
    groups = []
    for (concept, protocol, _), group in by_control.items():
        has_seeds = len({run.seed for _, run, _ in group}) > 1
        labelled = {f"{label}, seed {run.seed}" if has_seeds else label: revival for label, run, revival in group}
        groups.append(RevivalGroup(f"{headings[protocol]} of {concept}", labelled))
    return groups


def _get_control_key(revival: Revival) -> tuple[str, str]:
    return revival.protocol, json.dumps(revival.results["concepts"])


def _select_revivals(run: RunRecord, by_digest: dict[str, list[Revival]]) -> list[Revival]:
    """A revival names the evaluation that it started from. One with this evaluation's task scores is preferred."""
    fingerprint = run.results.fingerprints[run.results.task]
    evaluations = RunDirectory(run.evaluation.run_path).list_evaluations()
    evaluations.sort(key=lambda evaluation: fingerprint in evaluation.results.fingerprints.values())
    selected = {
        _get_control_key(revival): _mark_conditions(revival, replace(run, evaluation=evaluation), run)
        for evaluation in evaluations
        for revival in by_digest.get(evaluation.compute_digest(), [])
    }
    return list(selected.values())


def _mark_conditions(revival: Revival, source: RunRecord, shown: RunRecord) -> Revival:
    """Records how the conditions of `revival`, which started from `source`, differ from those of `shown`."""
    replaced, expected = revival.results.get(REPLACED_CONDITIONS, {}), shown.get_required_conditions()
    if (conditions := source.get_required_conditions(replaced)) == expected:
        return revival
    if source.get_required_conditions() == expected:
        return replace(revival, replaced_conditions=replaced)
    return replace(revival, other_conditions=compute_fingerprint(sorted(conditions.items()))[:6])
