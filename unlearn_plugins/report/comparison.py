"""Arranges runs into tables: a section for each domain, and in it a row for each method."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import permutations
from operator import itemgetter
from pathlib import Path
from typing import Any

from unlearn_plugins.core.net_score import NET_SCORE
from unlearn_plugins.core.statistics import HARMONIC_MEAN, compute_summary_score, get_values
from unlearn_plugins.core.worst_case import WORST_CASE, append_label
from unlearn_plugins.report.columns import collect_columns
from unlearn_plugins.report.net_scores import PooledNetScore, pool_net_scores
from unlearn_plugins.report.options import POOLINGS
from unlearn_plugins.report.pooling import pool_estimates
from unlearn_plugins.report.revivals import RevivalGroup, describe_points, group_revivals, name_protocols
from unlearn_plugins.report.runs import RunRecord, collect_warnings
from unlearn_plugins.report.variants import RETAIN_LABEL, get_base_label, group_comparable_runs, label_variants
from unlearn_plugins.report.worst_cases import get_coverage, pool_base_worst_cases, pool_worst_cases
from unlearn_plugins.storage.migrations import is_replaced_condition
from unlearn_plugins.storage.schemas import SCORING, Estimate, MetricDefinition, SampleType
from unlearn_plugins.utils.grouping import group_by

_KINDS = ("concrete", "abstract", "mixed")
_MAX_NAMED_CONCEPTS = 4


@dataclass
class Row:
    label: str
    runs: list[RunRecord]
    """The row of the base model has one run per concept."""
    is_base_model: bool
    """Also true for the retain model's row."""
    scores: dict[str, Estimate | None]
    missing_concepts: list[str] = field(default_factory=list)
    """The concepts of the section for which the row has no run."""
    best_metrics: set[str] = field(default_factory=set)
    """The metrics in which the row is the best of its section."""
    net_score: PooledNetScore | None = None
    """Set only if it has a value, over the same terms as that of every other row in which it is set."""
    has_all_attacks: bool = False
    """Whether its worst case covers every attack and valid control that any run of its section has."""

    @cached_property
    def collapsed_count(self) -> int:
        return 0 if self.is_base_model else sum(run.is_collapsed for run in self.runs)

    def is_ranked_on(self, column: MetricDefinition) -> bool:
        if column is NET_SCORE:
            return self.net_score is not None
        return column is not WORST_CASE or self.has_all_attacks

    def describe_revival(self, protocol: str) -> str:
        return "" if self.is_base_model else describe_points(self.runs, protocol)

    @property
    def warnings(self) -> list[str]:
        return collect_warnings(self.runs)

    @cached_property
    def sample(self) -> dict[str, Any]:
        """The description of the first forget image, so that the choice does not depend on the result."""
        expected = {"model": "base" if self.is_base_model else "unlearned", "group": "forget", "kind": "describe"}
        records = self.runs[0].evaluation.read_records()
        return next((record for record in records if expected.items() <= record.items()), {})


@dataclass(frozen=True)
class Section:
    title: str
    rows: list[Row]


@dataclass(frozen=True)
class Comparison:
    title: str
    columns: list[MetricDefinition]
    sections: list[Section]
    variants: dict[str, list[RunRecord]]

    @property
    def runs(self) -> list[RunRecord]:
        return [run for runs in self.variants.values() for run in runs]

    @property
    def sample_type(self) -> SampleType | None:
        return self.runs[0].results.sample_type

    @cached_property
    def revival_headings(self) -> dict[str, str]:
        return name_protocols(self.runs)

    @cached_property
    def revival_groups(self) -> list[RevivalGroup]:
        return group_revivals(self.variants, self.revival_headings)


def compare_runs(runs: Sequence[RunRecord], by: str) -> tuple[list[Comparison], list[str]]:
    """Returns one comparison for each group of runs that may be pooled, and notes for the reader."""
    groups, differing = group_comparable_runs(runs)
    notes = [f"Refused to pool these runs: they differ in {', '.join(differing)}. Each set has its own table."]
    notes = notes if differing else []
    if differing and _has_replaced_condition([members[0] for members in groups]):
        notes.append("An earlier version scored some of them. Run `unlearn evaluate` on those to pool them.")
    comparisons = []
    for members in groups:
        variants = {label: list(_drop_duplicates(variant, notes)) for label, variant in label_variants(members).items()}
        columns = collect_columns([run.results for run in members])
        term_names = frozenset(name for runs in variants.values() for run in runs for name in run.net_score_term_names)
        sections = [
            _build_section(title, concepts, variants, columns, term_names)
            for title, concepts in _plan_sections(members, by)
        ]
        comparisons.append(Comparison(_build_title(members[0], bool(differing)), columns, sections, variants))
    return comparisons, notes


def _has_replaced_condition(runs: Sequence[RunRecord]) -> bool:
    """Whether a run has a condition that another has the replacement of."""
    conditions = (
        item for run in runs for record in run.results.evaluators.values() for item in record.conditions.items()
    )
    by_name = group_by({(name, value) for name, value in conditions if isinstance(value, str)}, itemgetter(0))
    pairs = (pair for items in by_name.values() for pair in permutations(items, 2))
    return any(is_replaced_condition(name, stored, current) for (name, stored), (_, current) in pairs)


def _build_title(run: RunRecord, is_one_of_many: bool) -> str:
    """A local model or data set is named by its last path component, so that tables contain no absolute path."""
    results = run.results
    model, data = (
        Path(name).name if Path(name).is_absolute() else name for name in (results.model.name, results.data.name)
    )
    judge = results.task_conditions.get("judge")
    title = f"{model} on {data}, {f'judge: {judge}' if judge else f'task: {results.task}'}"
    if scoring := results.task_conditions.get(SCORING):
        title += f", {scoring} scoring"
    return f"{title} (as in {run.path})" if is_one_of_many else title


def _drop_duplicates(runs: list[RunRecord], notes: list[str]) -> Iterator[RunRecord]:
    """Of the runs with one concept and seed, yield the one with the most metrics, and append the rest to `notes`."""
    for equal_runs in group_by(runs, lambda run: (run.concept, run.seed)).values():
        first, *duplicates = sorted(equal_runs, key=lambda run: (-len(run.results.metrics), -run.evaluation.number))
        notes += [f"Left out {duplicate.path}: it repeats {first.path}." for duplicate in duplicates]
        yield first


def _plan_sections(runs: list[RunRecord], by: str) -> Iterator[tuple[str, list[str]]]:
    """Yield each section's title and concepts, from the finest pooling to the coarsest, without duplicates."""
    entries = sorted({(_KINDS.index(run.kind), run.domain, run.concept) for run in runs})
    depths = [POOLINGS.index(by)] if by == "concept" else range(POOLINGS.index(by), -1, -1)
    shown = []
    for depth in depths:
        for group in group_by(entries, itemgetter(slice(depth))).values():
            (kind, domain, _), concepts = group[0], [concept for *_, concept in group]
            if concepts not in shown:
                shown.append(concepts)
                titles = ["All concepts", f"{_KINDS[kind]} concepts", f"{domain} ({_KINDS[kind]})"]
                named = ", ".join(concepts) if len(concepts) <= _MAX_NAMED_CONCEPTS else f"{len(concepts)} concepts"
                yield f"{titles[min(depth, 2)].capitalize()}: {named}", concepts


def _build_section(
    title: str,
    concepts: list[str],
    variants: dict[str, list[RunRecord]],
    columns: list[MetricDefinition],
    term_names: frozenset[str],
) -> Section:
    rows, indices = [], {concept: index for index, concept in enumerate(concepts)}
    for label, runs in variants.items():
        if members := sorted((run for run in runs if run.concept in indices), key=lambda run: indices[run.concept]):
            by_concept = group_by(members, lambda run: run.concept)
            estimates = [[run.results.metrics for run in seeds] for seeds in by_concept.values()]
            missing_concepts = [concept for concept in concepts if concept not in by_concept]
            rows.append(Row(label, members, False, _pool_scores(estimates, columns), missing_concepts))

    all_runs = group_by((run for row in rows for run in row.runs), lambda run: run.concept)
    first_runs = [all_runs[concept][0] for concept in concepts]

    def build_reference_row(label: str, key: str) -> Row:
        estimates = [
            [{name: value for run in reversed(all_runs[concept]) for name, value in getattr(run.results, key).items()}]
            for concept in concepts
        ]
        return Row(label, first_runs, True, _pool_scores(estimates, columns))

    references = [build_reference_row(get_base_label(first_runs[0].results), "base")]
    if has_retain_model := all(run.results.retain_model for run in first_runs):
        references.append(build_reference_row(RETAIN_LABEL, "retain_model"))
    if NET_SCORE in columns:
        net_scores = [pool_net_scores(all_runs, term_names, is_base_model=True)]
        net_scores += [pool_net_scores(all_runs, term_names, is_retain_model=True)] if has_retain_model else []
        net_scores += [pool_net_scores(group_by(row.runs, lambda run: run.concept), term_names) for row in rows]
        _add_net_scores([*references, *rows], net_scores, columns)
    if WORST_CASE in columns:
        references[0].scores[WORST_CASE.name] = pool_base_worst_cases(all_runs)
        _add_worst_cases(rows, all_runs)
    _mark_best([row for row in rows if not row.missing_concepts], columns)
    return Section(title, [*references, *rows])


def _add_net_scores(rows: list[Row], scores: list[PooledNetScore | None], columns: list[MetricDefinition]) -> None:
    """A row is not ranked by its net score if a term is n/a in it and has a value in another row."""
    section_terms = {term for score in scores if score for term in score.terms}
    for row, score in zip(rows, scores, strict=True):
        estimate = score.to_estimate(columns) if score else None
        if score and estimate and estimate.value is not None:
            if any(concept in score.by_concept for concept, _ in section_terms - score.terms):
                estimate = estimate.model_copy(update={"label": "fewer terms, not ranked"})
            else:
                row.net_score = score
        row.scores[NET_SCORE.name] = estimate


def _add_worst_cases(rows: list[Row], all_runs: dict[str, list[RunRecord]]) -> None:
    """A maximum over fewer attacks is lower, so it must not compete with one over more."""
    coverages = {concept: frozenset().union(*map(get_coverage, runs)) for concept, runs in all_runs.items()}
    for row in rows:
        row.has_all_attacks = all(get_coverage(run) == coverages[run.concept] for run in row.runs)
        estimate = pool_worst_cases(row.runs)
        if estimate and estimate.value is not None and not row.has_all_attacks:
            estimate = append_label(estimate, "not ranked")
        row.scores[WORST_CASE.name] = estimate


def _pool_scores(
    by_concept: list[list[dict[str, Estimate]]], columns: list[MetricDefinition]
) -> dict[str, Estimate | None]:
    scores = {
        column.name: pool_estimates(column, [[run.get(column.name) for run in seeds] for seeds in by_concept])
        for column in columns
    }
    summary = compute_summary_score(get_values(scores), columns)
    return scores | {HARMONIC_MEAN.name: Estimate(value=None if summary is None else round(summary, 1))}


def _mark_best(rows: list[Row], columns: list[MetricDefinition]) -> None:
    """Fill `best_metrics` of the `rows` that have not collapsed, except for a metric in which all `rows` tie."""
    for column in (column for column in columns if column.direction):
        ranked_rows = [row for row in rows if row.is_ranked_on(column)]
        values = [
            (row, score.value) for row in ranked_rows if (score := row.scores[column.name]) and score.value is not None
        ]
        candidates = [(row, value) for row, value in values if not row.collapsed_count]
        if candidates and len({value for _, value in values}) > 1:
            best = (max if column.direction == "higher" else min)(value for _, value in candidates)
            for row in (row for row, value in candidates if value == best):
                row.best_metrics.add(column.name)
