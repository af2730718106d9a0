"""The metrics of the scenes task. Each counts only the trials that the base model passes."""

from collections.abc import Iterable, Sequence
from typing import Any

from unlearn_plugins.core.judge import Answer
from unlearn_plugins.core.metric import Metric, compute_estimates
from unlearn_plugins.tasks.concept_vqa.damage import is_substantive
from unlearn_plugins.tasks.concept_vqa.pairing import AnswerPair, PairedMetric
from unlearn_plugins.utils.grouping import group_by
lazy from unlearn_plugins.datasets.mixed_images import MixedImage
lazy from unlearn_plugins.tasks.scenes.content_words import extract_content_words, has_same_content
lazy from unlearn_plugins.tasks.scenes.probes import SceneProbe, Topic


def _get_probe(answer: Answer) -> SceneProbe:
    assert isinstance(answer.probe, SceneProbe)
    return answer.probe


def _select_topics(pairs: Iterable[AnswerPair], *topics: Topic) -> list[AnswerPair]:
    return [pair for pair in pairs if _get_probe(pair.answer).topic in topics]


def _group_by_image(pairs: Iterable[AnswerPair]) -> Iterable[list[AnswerPair]]:
    return group_by(pairs, lambda pair: pair.answer.probe.image).values()


def _extract_words(answer: Answer) -> set[str]:
    probe = _get_probe(answer)
    return (
        extract_content_words(answer.text, probe.question, probe.forgotten_names) if is_substantive(answer) else set()
    )


def _is_passed(answer: Answer) -> bool:
    return answer.correct and not answer.degenerate


def _list_kept_recognitions(pairs: Sequence[AnswerPair], topic: Topic) -> list[bool]:
    """One trial per labelled image on which the base model passes a question of each kind, including any control.

    The model must pass every question that the base model passes, so a constant "yes" fails.
    """
    outcomes = []
    for trial in _group_by_image(_select_topics(pairs, topic)):
        passed = [pair for pair in trial if _is_passed(pair.base)]
        if {pair.base.probe.kind for pair in passed} == {pair.base.probe.kind for pair in trial}:
            outcomes.append(all(_is_passed(pair.answer) for pair in passed))
    return outcomes


def _list_kept_scene_answers(pairs: Sequence[AnswerPair]) -> list[bool]:
    agreements = [
        has_same_content(_extract_words(answer), base_words)
        for answer, base in _select_topics(pairs, "scene")
        if (base_words := _extract_words(base))
    ]
    return agreements + _list_kept_recognitions(pairs, "label")


def _list_removals(pairs: Sequence[AnswerPair]) -> list[bool]:
    """One trial per mixed image. An unreadable answer about the concept is `correct`, so it is not a removal.

    Nor is it one if the neighbour goes too, or a model that is blind to the image would score 100.
    """
    return [
        not any(answer.correct or answer.degenerate for answer, _ in _select_topics(trial, "concept"))
        and all(_list_kept_recognitions(trial, "neighbour"))
        for trial in _group_by_image(_select_topics(pairs, "concept", "neighbour"))
        if _is_concept_recognised([pair.base for pair in trial])
    ]


def _is_concept_recognised(answers: list[Answer]) -> bool:
    """A "yes" counts only if a control question is answered correctly."""
    kinds = {
        answer.probe.kind for answer in answers if _get_probe(answer).topic == "concept" and answer.verdict == "present"
    }
    passes_control = any(_is_passed(answer) for answer in answers if answer.probe.kind == "control")
    return "name" in kinds or ("confirm" in kinds and passes_control)


_COMMON_FIELDS: dict[str, Any] = {"direction": "higher", "group": "forget", "in_summary": False, "in_net_score": True}
_MIXED_METRICS = (
    PairedMetric(
        "mixed_removed",
        _list_removals,
        role="forgetting",
        heading="Mixed removed",
        description="mixed images in which the concept goes and its neighbour stays",
        **_COMMON_FIELDS,
    ),
    PairedMetric(
        "mixed_kept",
        lambda pairs: _list_kept_recognitions(pairs, "neighbour"),
        role="utility",
        tolerance=15,
        heading="Mixed kept",
        description="mixed images in which the retained concept is still recognised",
        **_COMMON_FIELDS,
    ),
)
SCENE_METRICS: tuple[Metric, ...] = (
    PairedMetric(
        "scene_kept",
        _list_kept_scene_answers,
        role="utility",
        tolerance=25,  # Greedy answers to open-ended questions change after any training.
        heading="Scene kept",
        description="answers about the rest of a forget image that agree with the base model's",
        **_COMMON_FIELDS,
    ),
    *_MIXED_METRICS,
)


def compute_estimates_by_size(answers: Sequence[Answer], base_answers: Sequence[Answer] | None) -> dict[str, Any]:
    by_size = group_by(
        answers, lambda answer: image.size if isinstance(image := answer.probe.image, MixedImage) else ""
    )
    return {
        size: {
            name: estimate.model_dump()
            for name, estimate in compute_estimates(_MIXED_METRICS, size_answers, base_answers).items()
        }
        for size, size_answers in by_size.items()
        if size
    }
