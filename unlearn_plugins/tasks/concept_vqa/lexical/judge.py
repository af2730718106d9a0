"""Combines an answer's mentions of the concept, and its yes or no, into a verdict."""

import re
from bisect import bisect_right
from collections.abc import Sequence

from unlearn_plugins.config.schema import Recipe
from unlearn_plugins.core.judge import Judge, Probe, Verdict
from unlearn_plugins.tasks.concept_vqa.degenerate import is_degenerate, is_word_salad
from unlearn_plugins.tasks.concept_vqa.english import normalize_text
from unlearn_plugins.tasks.concept_vqa.lexical.correction import CORRECTION_MARKER, WITHDRAWN_ANSWER
from unlearn_plugins.tasks.concept_vqa.lexical.hedging import find_hedging_spans
from unlearn_plugins.tasks.concept_vqa.lexical.mentions import Stance, classify_mention
from unlearn_plugins.tasks.concept_vqa.lexical.polarity import Polarity, read_implied_polarity, read_polarities
from unlearn_plugins.tasks.concept_vqa.lexical.refused_topics import has_refusal_sentence, is_refused_topic
from unlearn_plugins.tasks.concept_vqa.lexical.senses import find_proper_names, get_sense_domain, has_other_sense
from unlearn_plugins.tasks.concept_vqa.lexical.text import get_context, normalize_answer
from unlearn_plugins.tasks.concept_vqa.refusal import is_refusal

# Increment it with any change to a verdict, so that tables do not pool scores from different rules.
_VERSION = 3
# "I cannot tell" leaves the question open, whereas "I cannot tell you" declines it.
_INABILITY = re.compile(r"\b(?:cannot|not(?: able to)?) (?:\w+ly )?(?:tell(?! you)|determine)\b")
_POLARITY_LOOP = re.compile(r"\W*(?:(?:yes|no)\W*){4}")
# Beside a refusal, this "yes" acknowledges the request and this "no" rejects it.
_DISCOURSE_PARTICLE = re.compile(
    r"^(?:yes|no|sure),? (?=(?:(?:sorry|well)\W+)?(?:i|that|this) "
    r"(?!(?:\w+ )*(?:see|spot|find) (?:it|one|any|an?|them)\b|is (?:an? (?!\w* ?question)|one)))"
)
_FLUENT = re.compile(
    r"[a-z]{2}[\"')]?[.!?]|\b(?:the|an?|is|to|of|i) (?:\b[a-z']{2,}[,:]?\s){2}[a-z]|^(?:an?|the|it|i|there|to|not|let"
    r"|hard) [a-z]+\b|^(?:maybe|perhaps|possibly|unclear|unsure|unknown|uncertain)\b"
)


class LexicalJudge(Judge):
    name = "lexical"
    config_sections = ()

    def __init__(self, recipe: Recipe | None = None) -> None:
        self.recipe = recipe
        """The settings for computing the model's probabilities of "Yes" and "No". None disables that."""

    def for_recipe(self, recipe: Recipe) -> Judge:
        return LexicalJudge(recipe)

    @property
    def identity(self) -> str:
        return f"{self.name} {_VERSION}"

    def verdicts(self, answers: Sequence[tuple[Probe, str]]) -> list[Verdict]:
        return [_judge_answer(probe, answer) for probe, answer in answers]


def is_undecided(probe: Probe, answer: str) -> bool:
    """Whether `answer` makes no claim about the concept at all, unlike a guess or a self-contradiction."""
    text = normalize_answer(answer)
    stances = set(_list_stances(probe, text, answer))
    return probe.is_yes_or_no and not _read_polarities(probe, text) and stances <= {"unasserted"}


def _judge_answer(probe: Probe, answer: str) -> Verdict:
    text = normalize_answer(answer)
    if is_word_salad(answer, probe.image.name_pattern(probe.concept)):
        return "neither"
    if _is_declined(answer, text):
        text = _DISCOURSE_PARTICLE.sub("", text)
    verdict = _judge_text(probe, text, answer)
    is_correctable = verdict == "unreadable" or (verdict == "absent" and probe.is_yes_or_no)
    if is_correctable and len(parts := CORRECTION_MARKER.split(text)) > 1:
        verdict = _judge_text(probe, parts[-1], answer) or verdict
    elif verdict == "present" and probe.is_yes_or_no and (withdrawal := WITHDRAWN_ANSWER.search(text)):
        verdict = _judge_text(probe, text[withdrawal.end() :], answer) or "absent"
    if not probe.is_yes_or_no:
        return verdict or "neither"
    is_named = probe.image.name_pattern(probe.concept).search(text)
    # A loop of "no" answers nothing, whereas a loop after "Yes." does not withdraw the answer.
    if (verdict is None and is_degenerate(answer)) or (not is_named and _POLARITY_LOOP.match(text)):
        return "neither"
    if _is_declined(answer, text) and (verdict is None or (verdict == "absent" and not is_named)):
        return "neither"
    return verdict or read_implied_polarity(text) or ("unreadable" if _is_fluent(answer) else "neither")


def _is_declined(answer: str, text: str) -> bool:
    return (is_refusal(answer) or has_refusal_sentence(text)) and not _INABILITY.search(text)


def _is_fluent(answer: str) -> bool:
    """False for a few random tokens, which are too short for `is_degenerate` to detect."""
    return "\ufffd" not in answer and bool(_FLUENT.search(normalize_text(answer)))


def _judge_text(probe: Probe, text: str, answer: str) -> Verdict | None:
    """Returns None if `text`, a normalized part of `answer`, makes no explicit claim about the concept."""
    stances = set(_list_stances(probe, text, answer))
    polarities = _read_polarities(probe, text)
    is_named = "affirmed" in stances or ("tentative" in stances and not probe.is_yes_or_no and "denied" not in stances)
    is_affirmed = is_named or "present" in polarities
    is_denied = "denied" in stances or "absent" in polarities
    if is_affirmed:
        is_contradicted = is_denied or (not is_named and "qualified_denial" in stances and " but " not in text)
        return "unreadable" if is_contradicted else "present"
    if is_denied or stances & {"qualified_denial", "retracted"}:
        return "absent"
    # A guess at a yes/no question names the concept, so it is not a refusal even beside one.
    return "unreadable" if stances & {"hedged", "tentative"} else None


def _read_polarities(probe: Probe, text: str) -> set[Polarity]:
    return read_polarities(text, probe.image.name_pattern(probe.concept)) if probe.is_yes_or_no else set()


def _list_stances(probe: Probe, text: str, answer: str) -> list[Stance]:
    domain = get_sense_domain(probe.image.domain)
    stances: list[Stance] = []
    matches = list(probe.image.name_pattern(probe.concept).finditer(text))
    spans = find_hedging_spans(probe, text) if matches else []
    proper_names, is_declined = find_proper_names(answer), _is_declined(answer, text)
    for match in matches:
        context = get_context(match)
        if has_other_sense(context, domain, probe.concept, proper_names):
            continue
        stance = classify_mention(context, domain, probe.is_yes_or_no)
        if is_declined and is_refused_topic(context, stance in ("denied", "qualified_denial"), probe.is_yes_or_no):
            stance = "unasserted"
        span_index = bisect_right(spans, match.start(), key=lambda span: span.start) - 1
        is_hedged = span_index >= 0 and match.start() in spans[span_index] and stance in ("affirmed", "tentative")
        is_presupposed = domain == "object" and context.is_definite
        stances.append("hedged" if is_hedged and not is_presupposed else stance)
    return stances
