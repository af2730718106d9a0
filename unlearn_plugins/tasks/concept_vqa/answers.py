"""Generates a model's answers to probes, and judges them."""

from dataclasses import replace

from unlearn_plugins.core.judge import Answer, Judge, Probe, Verdict
from unlearn_plugins.datasets.questions import Question
from unlearn_plugins.tasks.concept_vqa.choices import judge_choice
from unlearn_plugins.tasks.concept_vqa.degenerate import is_degenerate
from unlearn_plugins.tasks.concept_vqa.lexical.judge import LexicalJudge, is_undecided
from unlearn_plugins.tasks.concept_vqa.probabilities import infer_verdicts
from unlearn_plugins.utils.errors import UnlearnError
lazy from unlearn_plugins.vlm.model import VisionLanguageModel

_RETRY_TOKEN_FACTOR = 4


def answer_probes(
    model: VisionLanguageModel, probes: list[Probe], judge: Judge, images_per_batch: int, label: str
) -> list[Answer]:
    answers = _generate_answers(model, probes, judge, images_per_batch, label)
    if not isinstance(judge, LexicalJudge) or judge.recipe is None:
        return answers
    # A complete answer that commits to nothing stays unreadable: the model chose it, whereas the limit cut these short.
    undecided = [
        answer
        for answer in answers
        if answer.truncated and answer.verdict == "unreadable" and is_undecided(answer.probe, answer.text)
    ]
    if model.has_weights or not undecided:
        inferred_verdicts = infer_verdicts(model, [answer.probe for answer in undecided], judge.recipe)
    else:  # A server has no logits. Leaving these unreadable would count as damage, since the base model's are not.
        retries = [replace(item.probe, max_tokens=_RETRY_TOKEN_FACTOR * item.probe.max_tokens) for item in undecided]
        longer_answers = _generate_answers(model, retries, judge, images_per_batch, "Completing truncated answers")
        inferred_verdicts = [answer.verdict for answer in longer_answers]
    inferred = {
        answer: replace(answer, verdict=verdict, is_inferred=True)
        for answer, verdict in zip(undecided, inferred_verdicts, strict=True)
        if verdict in ("present", "absent")
    }
    return [inferred.get(answer, answer) for answer in answers]


def validate_verdicts(answers: list[Answer], judge: Judge) -> None:
    """Raise if over half of the verdicts are unreadable, since the scores would then measure the judge."""
    if isinstance(judge, LexicalJudge):  # Its `unreadable` describes the answer, and is not a failure to respond.
        return
    unreadable_count = sum(answer.verdict == "unreadable" for answer in answers)
    if 2 * unreadable_count > len(answers):
        raise UnlearnError(
            f"The judge ({judge.identity}) gave no readable verdict for {unreadable_count} of the base model's "
            f"{len(answers)} answers. Change eval.judge or endpoint.model."
        )


def _generate_answers(
    model: VisionLanguageModel, probes: list[Probe], judge: Judge, images_per_batch: int, label: str
) -> list[Answer]:
    questions = [
        Question(
            probe.image, probe.question, probe.max_tokens, probe.start, probe.history, probe.temperature, probe.seed
        )
        for probe in probes
    ]
    replies = model.generate(questions, images_per_batch, label)
    texts = [(probe, f"{probe.start} {reply.text}".strip()) for probe, reply in zip(probes, replies, strict=True)]
    verdicts = model.ranks.run_on_main(lambda: _judge_texts(judge, texts))
    return [
        Answer(probe, reply.text, reply.truncated, verdict, is_degenerate(reply.text))
        for probe, reply, verdict in zip(probes, replies, verdicts, strict=True)
    ]


def _judge_texts(judge: Judge, texts: list[tuple[Probe, str]]) -> list[Verdict]:
    """A multiple-choice answer is parsed without the judge."""
    open_ended = [(probe, text) for probe, text in texts if not probe.choices]
    verdicts = dict(zip(open_ended, judge.verdicts(open_ended), strict=True))
    return [judge_choice(probe, text) if probe.choices else verdicts[probe, text] for probe, text in texts]
