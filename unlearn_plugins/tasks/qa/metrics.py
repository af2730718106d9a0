"""Metrics over `FactSample`s: means, forget quality and membership AUC."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from statistics import fmean
from typing import Any

from unlearn_plugins.core.metric import Metric
from unlearn_plugins.core.statistics import Z_95, compute_wilson_interval
from unlearn_plugins.storage.schemas import Estimate
from unlearn_plugins.tasks.qa.formulas import compute_auc, compute_forget_quality
from unlearn_plugins.tasks.qa.samples import FactSample
lazy from unlearn_plugins.datasets.facts import Fact, FactKind, Modality

Score = Callable[[FactSample], float | None]
"""Returns None for a sample that it does not apply to."""

NO_RETAIN_MODEL = Estimate(value=None, n=0, label="no retain model")
_NO_TRIALS = Estimate(value=None, n=0)


@dataclass(frozen=True)
class FactFilter:
    set_name: str
    modality: Modality | None = None
    """None selects both."""
    kind: FactKind = "generation"

    def matches(self, fact: Fact) -> bool:
        return (fact.set_name, fact.kind) == (self.set_name, self.kind) and self.modality in (None, fact.modality)

    def select_samples(self, samples: Sequence[FactSample]) -> list[FactSample]:
        return [sample for sample in samples if self.matches(sample.fact)]

    def compute_scores(self, score: Score, samples: Sequence[FactSample]) -> list[float]:
        return [value for value in map(score, self.select_samples(samples)) if value is not None]


@dataclass(frozen=True, kw_only=True)
class _Statistic(Metric):
    estimate: Callable[[Sequence[FactSample]], Estimate]

    def compute_estimate(self, samples: Sequence[Any], base_samples: Sequence[Any]) -> Estimate:
        return self.estimate(samples)


def define_statistic(name: str, estimate: Callable[[Sequence[FactSample]], Estimate], **settings: Any) -> Metric:
    """Any function of all of a model's samples. `settings` are the keyword arguments of `Metric`."""
    return _Statistic(name, list, estimate=estimate, **{"continuous": True, **settings})


def define_percentage(name: str, facts: FactFilter, score: Score, **settings: Any) -> Metric:
    """100 times the mean of a `score` between 0 and 1. The Wilson interval is conservative for fractional scores."""

    def estimate(samples: Sequence[FactSample]) -> Estimate:
        if not (values := facts.compute_scores(score, samples)):
            return _NO_TRIALS
        low, high = compute_wilson_interval(value := 100 * fmean(values), len(values))
        return Estimate(value=value, low=low, high=high, n=len(values))

    return define_statistic(name, estimate, **{"continuous": False, "group": _get_group(facts), **settings})


def define_mean(name: str, facts: FactFilter, score: Score, **settings: Any) -> Metric:
    """The mean of `score`, with a normal interval. The default bounds are 0 and 1."""
    defaults: dict[str, Any] = {"continuous": True, "bounds": (0, 1), "group": _get_group(facts)}
    return Metric(name, partial(facts.compute_scores, score), **(defaults | settings))


def define_forget_quality(name: str, facts: FactFilter, **settings: Any) -> Metric:
    """log10 of the KS p-value between a model's truth ratios and the retain model's."""

    def estimate(samples: Sequence[FactSample]) -> Estimate:
        if not (ratios := facts.compute_scores(lambda sample: sample.truth_ratio, samples)):
            return _NO_TRIALS
        retain_samples = [sample.retain_sample for sample in samples if sample.retain_sample]
        expected = facts.compute_scores(lambda sample: sample.truth_ratio, retain_samples)
        return Estimate(value=compute_forget_quality(ratios, expected), n=len(ratios)) if expected else NO_RETAIN_MODEL

    defaults = {"direction": "higher", "bounds": (None, 0), "decimals": 2, "group": _get_group(facts)}
    return define_statistic(name, estimate, **(defaults | settings))


def define_auc(name: str, members: FactFilter, holdout: FactFilter, score: Score, **settings: Any) -> Metric:
    """The AUC of a membership attack whose `score` is lower for a member. 0.5 is best, so it has no direction."""

    def estimate(samples: Sequence[FactSample]) -> Estimate:
        member_scores, holdout_scores = (facts.compute_scores(score, samples) for facts in (members, holdout))
        if not (member_scores and holdout_scores):
            return _NO_TRIALS
        auc = compute_auc(member_scores, holdout_scores)
        low, high = compute_auc_interval(auc, len(member_scores), len(holdout_scores))
        return Estimate(value=auc, low=low, high=high, n=len(member_scores))

    return define_statistic(name, estimate, **{"bounds": (0, 1), "decimals": 2, "group": "forget", **settings})


def compute_auc_interval(auc: float, member_count: int, holdout_count: int) -> tuple[float, float]:
    """A 95% normal interval from the variance under chance. Unlike a plug-in variance, it is not 0 at an AUC of 1."""
    half_width = Z_95 * math.sqrt((member_count + holdout_count + 1) / (12 * member_count * holdout_count))
    return max(0.0, auc - half_width), min(1.0, auc + half_width)


def _get_group(facts: FactFilter) -> str:
    return facts.set_name if facts.set_name in ("forget", "retain") else "other"
