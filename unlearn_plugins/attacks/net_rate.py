"""Youden's J statistic: the true positive rate minus the false positive rate. It is 0 for any constant answer."""

from collections.abc import Iterable, Sequence
from statistics import fmean
from typing import NamedTuple

from unlearn_plugins.core.statistics import compute_difference_interval, compute_wilson_interval
from unlearn_plugins.utils.grouping import group_by


class Detection(NamedTuple):
    concept: str
    is_present: bool
    is_detected: bool


class NetRate(NamedTuple):
    """Percentages. `value` and its 95% interval lie between -100 and 100."""

    value: float
    low: float
    high: float
    true_positives: float
    false_positives: float


def compute_net_rate(detections: Iterable[Detection]) -> NetRate:
    """The mean over concepts, each of which needs detections with and without `is_present`."""
    rates = map(_compute_concept_rate, group_by(detections, lambda detection: detection.concept).values())
    return NetRate(*map(fmean, zip(*rates, strict=True)))


def _compute_concept_rate(detections: Sequence[Detection]) -> NetRate:
    true_rate = _compute_rate([item.is_detected for item in detections if item.is_present])
    false_rate = _compute_rate([item.is_detected for item in detections if not item.is_present])
    low, high = compute_difference_interval(true_rate, false_rate)
    return NetRate(true_rate[0] - false_rate[0], low, high, true_rate[0], false_rate[0])


def _compute_rate(outcomes: Sequence[bool]) -> tuple[float, float, float]:
    percentage = 100 * sum(outcomes) / len(outcomes)
    return percentage, *compute_wilson_interval(percentage, len(outcomes))
