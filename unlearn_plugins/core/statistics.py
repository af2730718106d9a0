"""Confidence intervals, and the summary score that weighs forgetting against utility."""

import math
from collections.abc import Iterable, Mapping
from statistics import NormalDist, fmean, harmonic_mean

from unlearn_plugins.storage.schemas import Estimate, MetricDefinition, Role

Z_95 = NormalDist().inv_cdf(0.975)
MetricValues = Mapping[str, float | None]
HARMONIC_MEAN = MetricDefinition(
    name="harmonic_mean",
    heading="H-mean",
    description="harmonic mean of forgetting and utility",
    direction="higher",
    role="utility",
)


def compute_wilson_interval(percentage: float, trial_count: float) -> tuple[float, float]:
    """The 95% interval. The effective `trial_count` of pooled runs need not be an integer."""
    proportion, prior = percentage / 100, Z_95**2 / trial_count
    half_width = math.sqrt(prior * proportion * (1 - proportion) + prior**2 / 4)
    low, high = ((proportion + prior / 2 + sign * half_width) / (1 + prior) for sign in (-1, 1))
    return max(0.0, min(100 * low, percentage)), min(100.0, max(100 * high, percentage))


def compute_difference_interval(
    minuend: tuple[float, float, float], subtrahend: tuple[float, float, float]
) -> tuple[float, float]:
    """Newcombe's interval for a difference of proportions, each given as its value and the ends of its interval."""
    (value, low, high), (other_value, other_low, other_high) = minuend, subtrahend
    return (
        value - other_value - math.hypot(value - low, other_high - other_value),
        value - other_value + math.hypot(high - value, other_value - other_low),
    )


def clip_to_bounds(value: float, definition: MetricDefinition) -> float:
    low, high = definition.bounds
    return min(max(value, -math.inf if low is None else low), math.inf if high is None else high)


def select_summary_metrics(definitions: Iterable[MetricDefinition], role: Role) -> list[MetricDefinition]:
    return [definition for definition in definitions if definition.in_summary and definition.role == role]


def get_values(estimates: Mapping[str, Estimate | None]) -> dict[str, float | None]:
    return {name: estimate.value for name, estimate in estimates.items() if estimate}


def normalize_value(value: float, definition: MetricDefinition) -> float:
    """Rescales `value` from 0 (worst) to 100 (best). `definition` must have both bounds."""
    low, high = definition.bounds
    assert low is not None and high is not None
    value = clip_to_bounds(value, definition)  # `harmonic_mean` rejects a negative score.
    return (value - low if definition.direction == "higher" else high - value) * (100 / (high - low))


def normalize_values(values: MetricValues, definitions: Iterable[MetricDefinition]) -> dict[str, float]:
    """Skips a metric that lacks a value or a bound."""
    return {
        definition.name: normalize_value(value, definition)
        for definition in definitions
        if (value := values.get(definition.name)) is not None and None not in definition.bounds
    }


def compute_role_score(values: MetricValues, definitions: Iterable[MetricDefinition], role: Role) -> float | None:
    scores = normalize_values(values, select_summary_metrics(definitions, role))
    return fmean(scores.values()) if scores else None


def compute_summary_score(values: MetricValues, definitions: list[MetricDefinition]) -> float | None:
    """H-mean. It is None unless both forgetting and utility were measured."""
    forgetting = compute_role_score(values, definitions, "forgetting")
    utility = compute_role_score(values, definitions, "utility")
    return None if forgetting is None or utility is None else float(harmonic_mean([forgetting, utility]))
