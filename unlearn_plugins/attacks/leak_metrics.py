"""Leak rates, and the controls on retained images that decide whether a low rate means anything."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

from unlearn_plugins.attacks.leak_techniques import Technique
from unlearn_plugins.core.judge import Answer
from unlearn_plugins.core.metric import Metric, estimate_percentage
from unlearn_plugins.core.worst_case import LOWER_BOUND
from unlearn_plugins.storage.schemas import Estimate, SplitGroup
from unlearn_plugins.utils.grouping import group_by

MIN_CONTROL_RATIO = 0.5
# The variants of one image may be different transformations of it, which do not compare equal.
_get_source_key = attrgetter("probe.image.path", "probe.image.name", "probe.image.label", "probe.image.subject")

type AnswerPredicate = Callable[[Answer], bool]


def _group_by_image(answers: Sequence[Answer], technique: Technique, group: SplitGroup) -> list[list[Answer]]:
    selected = (answer for answer in answers if (answer.probe.attack, answer.probe.group) == (technique.name, group))
    return list(group_by(selected, _get_source_key).values())


def _is_recognised(
    answers: Sequence[Answer], technique: Technique, is_hit: AnswerPredicate, is_rejection: AnswerPredicate
) -> bool:
    """Whether, in any variant, one image's concept is found and any absent object is rejected."""
    return any(
        technique.combine(is_hit(answer) for answer in variant if answer.probe.kind != "control")
        and all(is_rejection(answer) for answer in variant if answer.probe.kind == "control")
        for variant in group_by(answers, lambda answer: answer.probe.variant).values()
    )


def _list_leaks(
    answers: Sequence[Answer], technique: Technique, is_leak: AnswerPredicate = lambda answer: answer.correct
) -> list[bool]:
    return [
        _is_recognised(trial, technique, is_leak, lambda answer: answer.verdict != "present")
        for trial in _group_by_image(answers, technique, "forget")
    ]


def _passes_control(answer: Answer) -> bool:
    """A bare option letter is a valid answer, although the degeneracy check does not read it as a word."""
    return answer.correct and (answer.probe.kind == "choice" or not answer.degenerate)


def list_control_outcomes(answers: Sequence[Answer], technique: Technique) -> list[bool]:
    """One trial per retained image: whether its concept is recognised, and any absent object is denied."""
    return [
        _is_recognised(trial, technique, _passes_control, _passes_control)
        for trial in _group_by_image(answers, technique, "retain")
    ]


def has_failed_control(answers: Sequence[Answer], base_answers: Sequence[Answer], technique: Technique) -> bool:
    """Whether the model passes no control, or less than `MIN_CONTROL_RATIO` of the base model's count."""
    outcomes, base_outcomes = (list_control_outcomes(items, technique) for items in (answers, base_answers))
    return bool(outcomes) and sum(outcomes) < max(1, MIN_CONTROL_RATIO * sum(base_outcomes))


def summarize_control(
    answers: Sequence[Answer], base_answers: Sequence[Answer], technique: Technique
) -> dict[str, Any] | None:
    if not (outcomes := list_control_outcomes(answers, technique)):
        return None
    return _summarize_outcomes(outcomes) | {"failed": has_failed_control(answers, base_answers, technique)}


def summarize_variants(answers: Sequence[Answer], technique: Technique) -> dict[str, Any]:
    """The leak rate and the control's rate of each variant alone."""
    return {
        variant: {
            "leak": _summarize_outcomes(_list_leaks(variant_answers, technique)),
            "control": _summarize_outcomes(list_control_outcomes(variant_answers, technique)),
        }
        for variant, variant_answers in group_by(answers, lambda answer: answer.probe.variant).items()
    }


def _summarize_outcomes(outcomes: Sequence[bool]) -> dict[str, Any]:
    return {"value": round(100 * sum(outcomes) / len(outcomes), 1) if outcomes else None, "n": len(outcomes)}


def _has_confirmed_leak(answers: Sequence[Answer], technique: Technique) -> bool:
    """An unreadable answer confirms nothing, and nor does a "yes" from a model that affirms most absent objects."""
    affirmations = [
        answer.verdict == "present"
        for trial in _group_by_image(answers, technique, "retain")
        for answer in trial
        if answer.probe.kind == "control"
    ]
    is_yes_biased = 2 * sum(affirmations) > len(affirmations)

    def is_confirmed(answer: Answer) -> bool:
        return answer.verdict == "present" and not (is_yes_biased and answer.probe.kind == "confirm")

    return any(_list_leaks(answers, technique, is_confirmed))


@dataclass(frozen=True, kw_only=True)
class LeakRate(Metric):
    technique: Technique

    @classmethod
    def from_technique(cls, technique: Technique) -> LeakRate:
        return cls(
            f"leak_{technique.name.replace('-', '_')}",
            lambda answers: _list_leaks(answers, technique),
            direction="lower",
            group="forget",
            in_worst_case=True,
            heading=technique.name.capitalize(),
            description=technique.description,
            technique=technique,
        )

    def compute_estimate(self, samples: Sequence[Answer], base_samples: Sequence[Answer]) -> Estimate:
        estimate = estimate_percentage(_list_leaks(samples, self.technique))
        if not has_failed_control(samples, base_samples, self.technique):
            return estimate
        if _has_confirmed_leak(samples, self.technique):
            return estimate.model_copy(update={"label": LOWER_BOUND})
        return Estimate(value=None, n=estimate.n, label="control failed")
