"""Detects a run whose forgetting scores come from a broken model."""

from collections.abc import Callable, Sequence
from typing import Any

from unlearn_plugins.core.statistics import normalize_value, select_summary_metrics
from unlearn_plugins.storage.evaluation_directory import EvaluationDirectory
from unlearn_plugins.storage.schemas import Estimate, MetricDefinition, Results
from unlearn_plugins.utils.grouping import group_by

COLLAPSE_LEGEND = (
    "Collapsed: a run kept under half of the base model's score on a utility term of H-mean, or most of its "
    "forgetting is degenerate answers. Such a row is never marked best."
)
_MIN_RELIABLE_BASE_SCORE = 50


def find_collapse_reason(evaluation: EvaluationDirectory) -> str | None:
    return detect_collapse(evaluation.results, evaluation.read_records)


def detect_collapse(results: Results, read_records: Callable[[], list[dict[str, Any]]]) -> str | None:
    """Returns the reason, if any. `read_records` returns the rows of answers.jsonl, which need not be stored yet."""
    for term in select_summary_metrics(results.definitions, "utility"):
        if _has_halved(term, results.metrics.get(term.name), results.base.get(term.name)):
            return f"{term.heading} is under half of the base model's"
    if _may_have_degenerate_answers(results):
        records = (record for record in read_records() if record.get("group") == "forget")
        if any(map(_is_mostly_degenerate, group_by(records, lambda record: record.get("kind") == "describe").values())):
            return "most of its forgetting is degenerate answers"
    return None


def _has_halved(term: MetricDefinition, estimate: Estimate | None, base: Estimate | None) -> bool:
    """A low base score can halve by chance, so it also requires disjoint intervals."""
    if estimate is None or base is None or estimate.value is None or base.value is None:
        return False
    base_score = normalize_value(base.value, term)
    if normalize_value(estimate.value, term) >= base_score / 2:
        return False
    if base_score >= _MIN_RELIABLE_BASE_SCORE:
        return True
    if estimate.low is None or estimate.high is None or base.low is None or base.high is None:
        return False
    return estimate.high < base.low or base.high < estimate.low


def _get_min_degenerate_count(answer_count: int) -> float:
    """Fewer degenerate answers among `answer_count` may be noise."""
    return max(answer_count / 4, min(answer_count, 2))


def _may_have_degenerate_answers(results: Results) -> bool:
    """Bounds their count by the failure rates over all answers, so that tables rarely have to read records."""
    if results.sample_type != "answers":
        return False
    measured = [(item, estimate) for item in results.definitions if (estimate := results.metrics.get(item.name))]
    failure_count = sum(
        round((estimate.value or 0) * (estimate.n or 0) / 100)
        for item, estimate in measured
        if (item.role, item.direction, item.group, item.continuous) == ("diagnostic", "lower", None, False)
    )
    return any(
        estimate.n and failure_count >= _get_min_degenerate_count(estimate.n)
        for item, estimate in measured
        if item.in_summary and item.role == "forgetting"
    )


def _is_mostly_degenerate(records: Sequence[dict[str, Any]]) -> bool:
    """`records` are both models' answers to one kind of question on forget images."""
    base, unlearned = ([record for record in records if record["model"] == name] for name in ("base", "unlearned"))
    new_degenerate_count = _count_degenerate_answers(unlearned) - _count_degenerate_answers(base)
    forgotten_count = sum(not record.get("correct") for record in unlearned)
    return new_degenerate_count > forgotten_count / 2 and new_degenerate_count >= _get_min_degenerate_count(
        len(unlearned)
    )


def _count_degenerate_answers(records: Sequence[dict[str, Any]]) -> int:
    return sum(bool(record.get("degenerate")) for record in records if not record.get("correct"))
