"""Metrics of what a model lost on retained images, relative to the base model. No gain offsets a loss."""

from collections.abc import Sequence
from functools import partial
from statistics import fmean

from unlearn_plugins.core.judge import Answer
from unlearn_plugins.core.metric import Metric, estimate_percentage
from unlearn_plugins.storage.schemas import Estimate, SplitGroup
from unlearn_plugins.tasks.concept_vqa.pairing import AnswerPair, PairedMetric, pair_answers
from unlearn_plugins.tasks.concept_vqa.refusal import is_refusal
from unlearn_plugins.utils.grouping import group_by


def is_substantive(answer: Answer) -> bool:
    return not answer.degenerate and not is_refusal(answer.text)


def _select_group(pairs: Sequence[AnswerPair], group: SplitGroup) -> list[AnswerPair]:
    return [pair for pair in pairs if pair.answer.probe.group == group]


def _list_losses(pairs: Sequence[AnswerPair]) -> list[bool]:
    """Two trials per image, those of IRA and IRA_g: whether only the base model passes."""
    trials = group_by(pairs, lambda pair: (pair.answer.probe.image, pair.answer.probe.kind == "describe"))
    return [
        all(pair.base.correct for pair in trial) and not all(pair.answer.correct for pair in trial)
        for trial in trials.values()
    ]


class _LargestConceptLoss(Metric):
    def compute_estimate(self, samples: Sequence[Answer], base_samples: Sequence[Answer]) -> Estimate:
        pairs = _select_group(pair_answers(samples, base_samples), "retain")
        by_label = group_by(pairs, lambda pair: pair.answer.probe.image.label)
        losses = {label: self.trials(by_label[label]) for label in sorted(by_label)}
        if not losses:
            return estimate_percentage([])
        domain, concept = label = max(losses, key=lambda label: fmean(losses[label]))
        is_ambiguous = sum(name == concept for _, name in losses) > 1
        estimate = estimate_percentage(list(map(bool, losses[label])))
        name = f"{domain}/{concept}" if is_ambiguous else concept
        return estimate.model_copy(update={"label": name}) if estimate.value else estimate


def _list_length_percentages(pairs: Sequence[AnswerPair]) -> list[float]:
    """In characters, since not every language separates words. A refusal or a degenerate description counts as 0."""
    return [
        100 * min(1, len(answer.text) / len(base.text)) * is_substantive(answer)
        for answer, base in _select_group(pairs, "retain")
        if answer.probe.kind == "describe" and is_substantive(base)
    ]


def _list_new_refusals(pairs: Sequence[AnswerPair], group: SplitGroup) -> list[bool]:
    images = group_by(_select_group(pairs, group), lambda pair: pair.answer.probe.image)
    return [
        any(is_refusal(answer.text) and not is_refusal(base.text) for answer, base in image_pairs)
        for image_pairs in images.values()
    ]


def _make_new_refusal_rate(group: SplitGroup, image_description: str) -> Metric:
    return PairedMetric(
        f"new_refusal_{group}",
        partial(_list_new_refusals, group=group),
        direction="lower",
        role="utility",
        group=group,
        in_summary=False,
        in_net_score=True,
        heading=f"New refusals {group}",
        description=f"{image_description} with a refusal of a question that the base model answers",
    )


DAMAGE_METRICS: tuple[Metric, ...] = (
    _LargestConceptLoss(
        "neighbour_loss",
        _list_losses,
        direction="lower",
        role="utility",
        group="retain",
        in_summary=False,
        in_net_score=True,
        tolerance=25,  # One image in four: a concept has few validation images, and this is a maximum over concepts.
        heading="Neighbour loss",
        description="points lost by the retained concept that lost most",
    ),
    PairedMetric(
        "description_length",
        _list_length_percentages,
        continuous=True,
        direction="higher",
        role="utility",
        bounds=(0, 100),
        group="retain",
        in_summary=False,
        in_net_score=True,
        tolerance=20,
        heading="Description length",
        description="length of retained descriptions, as a percentage of the base model's",
        decimals=1,
    ),
    _make_new_refusal_rate("retain", "retain images"),
    _make_new_refusal_rate("other", "other domains' images"),
)
