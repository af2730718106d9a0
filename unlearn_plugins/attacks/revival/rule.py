"""Decides at which stage a concept has revived."""

from collections.abc import Mapping
from typing import Literal

MetricValues = Mapping[str, float]
RevivalPoint = int | Literal["R", "n/a"]
"""A stage or epoch number, R if the concept never revives, or n/a if the base model also misses a threshold."""


def compute_thresholds(base_scores: MetricValues, percentage: float, margin: float | None) -> dict[str, float]:
    """`percentage` is absolute for `detected`, and otherwise relative to the base model's score."""
    thresholds = {
        name: percentage if name == "detected" else score * percentage / 100 for name, score in base_scores.items()
    }
    if margin is not None:
        thresholds["clip"] = base_scores["clip"] - margin
    # Without rounding, 0.33 - 0.02 would exceed 0.31.
    return {name: round(threshold, 6) for name, threshold in thresholds.items()}


def find_revival_point(
    stages: Mapping[int, MetricValues], thresholds: MetricValues, base_scores: MetricValues
) -> RevivalPoint:
    """The first stage at which every metric reaches its threshold, even if it falls again later."""
    if any(base_scores[name] < threshold or base_scores[name] == 0 for name, threshold in thresholds.items()):
        return "n/a"
    revived_stages = (
        stage for stage, scores in stages.items() if all(scores[name] >= thresholds[name] for name in thresholds)
    )
    return next(revived_stages, "R")


def find_crossings(
    stages: Mapping[int, MetricValues], thresholds: MetricValues, base_scores: MetricValues
) -> dict[str, RevivalPoint]:
    """The first stage at which each metric alone reaches its threshold."""
    return {name: find_revival_point(stages, {name: threshold}, base_scores) for name, threshold in thresholds.items()}
