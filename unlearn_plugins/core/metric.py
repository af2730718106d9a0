"""The contract of a metric."""

import math
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from statistics import fmean, pstdev
from typing import Any

from pydantic import ValidationError

from unlearn_plugins.core.statistics import Z_95, clip_to_bounds, compute_wilson_interval
from unlearn_plugins.storage.schemas import Bounds, Direction, Estimate, MetricDefinition, Role, SplitGroup
from unlearn_plugins.utils.errors import UnlearnError

_NO_TRIALS = Estimate(value=None, n=0)


@dataclass(frozen=True)
class Metric:
    """By default, the percentage of `trials` that are true, with a Wilson interval."""

    name: str
    trials: Callable[[Sequence[Any]], Sequence[bool | float]]
    """Maps one model's samples to one outcome per trial."""
    _: KW_ONLY
    continuous: bool = False
    """Whether outcomes are numbers. The value is then their mean, with a normal interval."""
    direction: Direction | None = None
    """Which is better. With None, tables mark no best value."""
    role: Role = "diagnostic"
    bounds: Bounds | None = None
    """The minimum and maximum, each None if unbounded. The default is (0, 100), or unbounded if `continuous`."""
    group: SplitGroup | None = None
    """The part of the split that it is measured on. Only `forget` trials add up across concepts."""
    in_summary: bool = True
    """Whether it enters H-mean. That also requires bounds, a direction and the run's own task."""
    in_net_score: bool | None = None
    """Whether it enters the net score and tuning, which requires bounds, a direction and a role. By default, it does
    if it enters H-mean."""
    tolerance: float = 0
    """For a utility metric, the loss in points that tuning does not charge to `tune.budget`."""
    heading: str = ""
    description: str = ""
    decimals: int | None = None
    """In tables. The default is 1, or 3 if `continuous`."""
    hidden_at_zero: bool = False
    """Whether tables omit it when every value is zero."""
    table: str | None = None
    """For a diagnostic metric, the name of a separate table, so that many columns remain readable."""
    in_worst_case: bool = False
    """Whether it enters the worst case. It must be the percentage of forget items whose concept is recognised."""
    false_positive_metric: str | None = None
    """The name of a metric that the worst case subtracts from this one: the same rate on retained items."""

    def get_definition(self, *, is_of_main_task: bool = False) -> MetricDefinition:
        bounds = self.bounds or ((None, None) if self.continuous else (0, 100))
        is_scalable = None not in bounds and self.direction is not None and self.role != "diagnostic"
        in_summary = self.in_summary and is_of_main_task and is_scalable
        if self.in_worst_case and (bounds, self.direction) != ((0, 100), "lower"):
            raise UnlearnError(f"in_worst_case=True needs bounds=(0, 100) and direction='lower' in {self.name!r}.")
        try:
            return MetricDefinition(
                name=self.name,
                heading=self.heading or self.name,
                description=self.description,
                direction=self.direction,
                role=self.role,
                bounds=bounds,
                continuous=self.continuous,
                group=self.group,
                in_summary=in_summary,
                in_net_score=in_summary if self.in_net_score is None else self.in_net_score and is_scalable,
                tolerance=self.tolerance,
                decimals=self.decimals if self.decimals is not None else 3 if self.continuous else 1,
                hidden_at_zero=self.hidden_at_zero,
                table=self.table,
                in_worst_case=self.in_worst_case,
                false_positive_metric=self.false_positive_metric,
            )
        except ValidationError as error:
            first = error.errors()[0]
            raise UnlearnError(f"The metric {self.name!r} has an invalid {first['loc'][0]}. {first['msg']}.") from None

    def compute_estimate(self, samples: Sequence[Any], base_samples: Sequence[Any]) -> Estimate:
        """Override it for a statistic that is not a mean, or that compares `samples` with the base model's."""
        outcomes = [float(outcome) for outcome in self.trials(samples)]
        if not outcomes:
            return _NO_TRIALS
        if not self.continuous:
            if invalid := [outcome for outcome in outcomes if outcome not in (0, 1)]:
                raise UnlearnError(f"The metric {self.name!r} has the outcome {invalid[0]}. Set continuous=True.")
            return estimate_percentage(list(map(bool, outcomes)))
        if not all(map(math.isfinite, outcomes)):
            raise UnlearnError(f"The metric {self.name!r} has an outcome that is not finite.")
        mean, half_width = fmean(outcomes), Z_95 * pstdev(outcomes) / math.sqrt(len(outcomes))
        low, high = (clip_to_bounds(mean + sign * half_width, self.get_definition()) for sign in (-1, 1))
        return Estimate(value=mean, low=low, high=high, n=len(outcomes))


def estimate_percentage(outcomes: Sequence[bool]) -> Estimate:
    if not outcomes:
        return _NO_TRIALS
    value = 100 * sum(outcomes) / len(outcomes)
    low, high = compute_wilson_interval(value, len(outcomes))
    return Estimate(value=value, low=low, high=high, n=len(outcomes))


def compute_estimates(
    metrics: Sequence[Metric], samples: Sequence[Any], base_samples: Sequence[Any] | None = None
) -> dict[str, Estimate]:
    """Rounded for storage. A continuous metric keeps one more decimal than tables show."""
    estimates = {}
    for metric in metrics:
        estimate = metric.compute_estimate(samples, samples if base_samples is None else base_samples)
        decimals = metric.get_definition().decimals + metric.continuous
        figures = estimate.model_dump(exclude={"n", "label"}, exclude_none=True)
        if not all(map(math.isfinite, figures.values())):
            raise UnlearnError(f"The metric {metric.name!r} has an estimate that is not finite: {figures}.")
        estimates[metric.name] = estimate.model_copy(
            update={key: round(figure, decimals) for key, figure in figures.items()}
        )
    return estimates
