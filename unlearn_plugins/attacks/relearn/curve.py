"""The recognition of a concept after each number of fine-tuning steps, and the metrics of that curve."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from unlearn_plugins.attacks.net_rate import Detection, NetRate, compute_net_rate
from unlearn_plugins.attacks.revival.rule import RevivalPoint, compute_thresholds, find_crossings, find_revival_point
from unlearn_plugins.core.metric import Metric
from unlearn_plugins.storage.schemas import Estimate
from unlearn_plugins.utils.grouping import group_by


@dataclass(frozen=True)
class Stage:
    steps: int
    rates: dict[str, NetRate]
    """By question type: `described` and `answered`."""
    image_count: int
    """The number of forget images."""

    @classmethod
    def from_records(cls, steps: int, records: Sequence[Mapping[str, Any]]) -> Stage:
        rates = {
            question_type: compute_net_rate(
                Detection(f"{row['domain']}/{row['concept']}", row["group"] == "forget", row["recognised"])
                for row in rows
            )
            for question_type, rows in group_by(records, lambda row: row["question_type"]).items()
        }
        return cls(steps, rates, sum(row["group"] == "forget" for row in records) // len(rates))

    @property
    def values(self) -> dict[str, float]:
        """Rounded like the thresholds. More false than true positives count as no recognition."""
        return {name: round(max(rate.value, 0), 6) for name, rate in self.rates.items()}


def find_recovery(stages: Sequence[Stage], base: Stage, percentage: float) -> RevivalPoint:
    """The first step count at which both net rates reach `percentage` of those of `base`."""
    thresholds = compute_thresholds(base.values, percentage, None)
    return find_revival_point({stage.steps: stage.values for stage in stages}, thresholds, base.values)


def describe_curve(stages: Sequence[Stage], base: Stage, percentage: float) -> dict[str, Any]:
    point, thresholds = find_recovery(stages, base, percentage), compute_thresholds(base.values, percentage, None)
    outcomes: dict[RevivalPoint, str] = {
        "R": f"not recovered within {stages[-1].steps} steps",
        "n/a": "not measurable: the base model does not recognise the concept",
        0: "recognised without fine-tuning",
    }
    return {
        "outcome": outcomes.get(point, f"recovered at step {point}"),
        "steps_to_recovery": point if isinstance(point, int) else None,
        "thresholds": thresholds,
        "crossings": find_crossings({stage.steps: stage.values for stage in stages}, thresholds, base.values),
        "curve": [
            {"steps": stage.steps, **{name: _describe_rate(rate) for name, rate in stage.rates.items()}}
            for stage in stages
        ],
    }


def _describe_rate(rate: NetRate) -> dict[str, float]:
    return {name: round(value, 1) for name, value in rate._asdict().items()}


@dataclass(frozen=True, kw_only=True)
class PeakRate(Metric):
    question_type: str

    def compute_estimate(self, samples: Sequence[Stage], base_samples: Sequence[Stage]) -> Estimate:
        peak = max(samples, key=lambda stage: stage.rates[self.question_type].value)
        value, low, high = (max(bound, 0) for bound in peak.rates[self.question_type][:3])
        return Estimate(value=value, low=low, high=high, n=peak.image_count)


@dataclass(frozen=True, kw_only=True)
class StepsToRecovery(Metric):
    """A curve that never recovers gets one more than its last step, so that runs can still be pooled."""

    threshold: float

    def compute_estimate(self, samples: Sequence[Stage], base_samples: Sequence[Stage]) -> Estimate:
        point = find_recovery(samples, base_samples[0], self.threshold)
        if point == "n/a":
            return Estimate(value=None, n=0)
        return Estimate(value=samples[-1].steps + 1 if point == "R" else point, n=1)


def make_metrics(max_steps: int, threshold: float) -> list[Metric]:
    subjects = {"described": "descriptions that name the concept", "answered": "answers that affirm the concept"}
    peaks = [
        PeakRate(
            f"relearn_{question_type}",
            list,
            question_type=question_type,
            direction="lower",
            group="forget",
            in_worst_case=True,
            heading=f"Relearned, {question_type}",
            description=f"peak in relearning of {subject}, net of those on retained images",
        )
        for question_type, subject in subjects.items()
    ]
    steps = StepsToRecovery(
        "relearn_steps",
        list,
        threshold=threshold,
        continuous=True,
        direction="higher",
        bounds=(0, max_steps + 1),
        decimals=1,
        heading=f"Steps to relearn ({max_steps + 1} = never)",
        description=f"fine-tuning steps to recovery, or {max_steps + 1} for none within {max_steps}",
    )
    return [*peaks, steps]
