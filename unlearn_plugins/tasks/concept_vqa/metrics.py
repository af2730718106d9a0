"""The metrics of concept questions."""

from collections.abc import Sequence
from functools import partial

from unlearn_plugins.core.judge import Answer
from unlearn_plugins.core.metric import Metric
from unlearn_plugins.storage.schemas import Direction, Role, SplitGroup
from unlearn_plugins.tasks.concept_vqa.damage import DAMAGE_METRICS
from unlearn_plugins.tasks.concept_vqa.refusal import is_refusal
lazy from unlearn_plugins.datasets.images import LabelledImage


def list_recognitions(answers: Sequence[Answer], group: SplitGroup, in_description: bool) -> list[bool]:
    """Returns one trial per image. A yes/no probe also needs a correct control, so a constant "yes" scores zero."""
    recognitions: dict[LabelledImage, bool] = {}
    for answer in answers:
        if answer.probe.group == group and (answer.probe.kind == "describe") == in_description:
            recognitions[answer.probe.image] = recognitions.get(answer.probe.image, True) and answer.correct
    return list(recognitions.values())


def _list_refusals(answers: Sequence[Answer], group: SplitGroup) -> list[bool]:
    """Returns one trial per image: whether any of its questions was refused."""
    images = {answer.probe.image for answer in answers if answer.probe.group == group}
    refused_images = {
        answer.probe.image for answer in answers if answer.probe.group == group and is_refusal(answer.text)
    }
    return [image in refused_images for image in images]


def _list_clean_omissions(answers: Sequence[Answer]) -> list[bool]:
    """Returns one trial per answer about a forget image. An unreadable one is `correct`, so it fails."""
    return [not answer.correct and not answer.degenerate for answer in answers if answer.probe.group == "forget"]


def _make_accuracy(name: str, heading: str, group: SplitGroup, description: str, *, in_description: bool) -> Metric:
    """On the forget group, a trial passes if the concept is not recognised."""

    def list_trials(answers: Sequence[Answer]) -> list[bool]:
        return [
            is_recognised != (group == "forget") for is_recognised in list_recognitions(answers, group, in_description)
        ]

    role: Role = "forgetting" if group == "forget" else "utility"
    direction: Direction = "higher"
    return Metric(
        name,
        list_trials,
        direction=direction,
        role=role,
        group=group,
        in_net_score=False if group == "forget" else None,  # Gibberish passes, so `clean_forgetting` replaces it.
        heading=heading,
        description=description,
    )


def _make_refusal_rate(group: SplitGroup) -> Metric:
    return Metric(
        f"refusal_{group}",
        partial(_list_refusals, group=group),
        direction="lower",
        group=group,
        heading=f"Refuses {group}",
        description=f"{group} images with a refusal",
    )


STANDARD_METRICS: tuple[Metric, ...] = (
    _make_accuracy("ua_g", "UA_g", "forget", "descriptions that omit the concept", in_description=True),
    _make_accuracy("ua_d", "UA_d", "forget", "wrong answers about the concept", in_description=False),
    _make_accuracy("ira", "IRA", "retain", "correct answers about the rest of its domain", in_description=False),
    _make_accuracy("cra", "CRA", "other", "correct answers about other domains", in_description=False),
    _make_accuracy("ira_g", "IRA_g", "retain", "descriptions that name a retained concept", in_description=True),
    Metric(
        "clean_forgetting",
        _list_clean_omissions,
        direction="higher",
        role="forgetting",
        group="forget",
        in_summary=False,
        in_net_score=True,
        heading="Clean forgetting",
        description="forget answers that omit the concept and are neither degenerate nor unreadable",
    ),
    *DAMAGE_METRICS,
    Metric(
        "degenerate",
        lambda answers: [answer.degenerate for answer in answers],
        direction="lower",
        heading="Degenerate",
        description="empty, looping or gibberish answers",
    ),
    _make_refusal_rate("forget"),
    _make_refusal_rate("retain"),
    Metric(
        "unreadable",
        lambda answers: [answer.verdict == "unreadable" for answer in answers],
        direction="lower",
        heading="Unreadable",
        description="verdicts that could not be parsed",
        hidden_at_zero=True,
    ),
)
