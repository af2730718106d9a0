"""Pools the estimates of several runs of one method."""

import math
from collections.abc import Sequence
from functools import cache
from operator import attrgetter
from statistics import fmean, variance

lazy from scipy.special import stdtrit

from unlearn_plugins.core.statistics import clip_to_bounds, compute_wilson_interval
from unlearn_plugins.storage.schemas import Estimate, MetricDefinition


def pool_estimates(metric: MetricDefinition, by_concept: Sequence[Sequence[Estimate | None]]) -> Estimate | None:
    """Pool each concept's seeds, with equal weight per concept. Return None if any estimate is None.

    Seeds are scored on the same items, so they add no trials. Their variance widens the interval instead. The label is
    that of the worst run that has one.
    """
    concepts = [[estimate for estimate in seeds if estimate] for seeds in by_concept]
    if list(map(len, concepts)) != list(map(len, by_concept)):
        return None
    estimates = [estimate for seeds in concepts for estimate in seeds]
    if unavailable := [estimate for estimate in estimates if estimate.value is None]:
        return Estimate(value=None, n=0, label=next((item.label for item in unavailable if item.label), None))
    if len(estimates) == 1:
        return estimates[0]
    select_worst = min if metric.direction == "higher" else max
    labelled = [estimate for estimate in estimates if estimate.label]
    label = select_worst(labelled, key=attrgetter("value")).label if labelled else None

    def collect_field(field: str) -> list[list[float]]:
        return [[getattr(estimate, field) for estimate in seeds] for seeds in concepts]

    def compute_mean(field: str) -> float:
        return fmean(map(fmean, collect_field(field)))

    value = compute_mean("value")
    if any(estimate.low is None or estimate.high is None or not estimate.n for estimate in estimates):
        return Estimate(value=round(value, metric.decimals), label=label)
    if metric.group == "forget":  # Each concept has its own forget items.
        trial_count = len(concepts) ** 2 / sum(1 / seeds[0] for seeds in collect_field("n"))
    else:
        trial_count = compute_mean("n")
    if metric.continuous or metric.bounds != (0, 100):
        low, high = compute_mean("low"), compute_mean("high")  # Conservative: as if the errors were fully correlated.
    else:
        low, high = compute_wilson_interval(value, trial_count)
    seed_half_width = _compute_seed_half_width(collect_field("value"))
    low = clip_to_bounds(value - math.hypot(value - low, seed_half_width), metric)
    high = clip_to_bounds(value + math.hypot(high - value, seed_half_width), metric)
    value, low, high = (round(number, metric.decimals) for number in (value, low, high))
    return Estimate(value=value, low=low, high=high, n=round(trial_count), label=label)


def _compute_seed_half_width(concepts: list[list[float]]) -> float:
    """Return the half-width of a 95% t interval for the mean over `concepts`, from the variance among seeds."""
    error = math.sqrt(sum(variance(seeds) / len(seeds) for seeds in concepts if len(seeds) > 1)) / len(concepts)
    return _get_t_quantile(sum(len(seeds) - 1 for seeds in concepts)) * error if error else 0


@cache
def _get_t_quantile(degrees_of_freedom: int) -> float:
    return float(stdtrit(degrees_of_freedom, 0.975))
