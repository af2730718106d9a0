"""Classifies what one mention of the concept claims about the image."""

import re
from dataclasses import replace
from typing import Literal

from unlearn_plugins.tasks.concept_vqa.english import build_alternation
from unlearn_plugins.tasks.concept_vqa.lexical.absence import is_called_absent
from unlearn_plugins.tasks.concept_vqa.lexical.assertion import is_about_scene
from unlearn_plugins.tasks.concept_vqa.lexical.comparison import is_comparison
from unlearn_plugins.tasks.concept_vqa.lexical.correction import classify_correction
from unlearn_plugins.tasks.concept_vqa.lexical.modality import is_generic, is_hypothetical
from unlearn_plugins.tasks.concept_vqa.lexical.negation import NEGATION, is_denied, is_denied_by_predicate
from unlearn_plugins.tasks.concept_vqa.lexical.polarity import read_leading_polarity
from unlearn_plugins.tasks.concept_vqa.lexical.senses import ATTRIBUTE_DOMAINS
from unlearn_plugins.tasks.concept_vqa.lexical.text import (
    COPULA,
    IMAGE_LOCATION,
    IMAGE_NOUN,
    NOUN_PHRASE_START,
    PERCEPTION,
    PREPOSITION,
    Context,
)

Stance = Literal["affirmed", "tentative", "hedged", "denied", "qualified_denial", "retracted", "unasserted"]
"""`tentative` names the concept without a claim that it is in the image: a guess, or a fact about its kind.
`hedged` is one of many alternatives.
`qualified_denial` leaves room for it: "no hat on the left". `retracted` is a first impression that is then corrected.
"""

_TOPIC = re.compile(
    build_alternation(
        r"ask(?:s|ed|ing)?(?:_me)?(?:_(?:about|for|of))? (?:question|query|request)_(?:is_|was_)?(?:about|of|mentions"
        r"|concerns) you_(?:mention(?:ed)?|said|want|are_after) (?:know|wonder\w*|curious|[ie]nquir\w+)_about "
        r"regards?_to respect_to (?:talk\w*|chat\w*|argu\w+|think\w*)_about_\w+ing also_comes_in in_terms_of "
        r"speaking_of (?:subject|topic|matter)_of comes_to as_for regarding as_to concerning the_(?:word|term)"
    )
    + rf" {NOUN_PHRASE_START}"
)
_ECHO = re.compile(
    r"describe this image[^:;]*|(?:so )?(?:you|the (?:user|question|prompt)) (?:\w+ ){0,2}(?:ask\w*|wonder\w*|to know"
    r"|wants?) (?:me )?(?:what|which|whether|if|to|for|about)\b(?:(?!\b(?:and|but|so|answer)\b)[^:;\u2014])*"
)
_REQUESTED = re.compile(
    r" (?:(?:that )?you (?:\w+ ){0,2}(?:ask|mention|want|mean|seek|look)\w*(?: about| for)?|in question)(?:,.*)?"
)
_PURPOSE = re.compile(
    build_alternation(
        r"needs? (?:needs|needed)_is want(?:s|ed)? forgot(?:_(?:his|her|their))? ^picture(?=_an?\b) "
        r"help_you(?:_\w+){0,3} (?:upload|send|share|provide)(?:_\w+){0,4} hop(?:ed|ing|es?)_for "
        r"in_(?:search|pursuit|hopes?)_of ^to_recogni[sz]e to_(?:find|identify|locate|spot|detect) "
        r"expect(?:s|ed|ing)?(?:_to_(?:see|find))? (?:think|dream)(?:s|ing)?_(?:of|about)(?:_what)? "
        r"(?:used|enough|room|space|spot|place|suitable|suited|ideal|perfect|great|good|meant|designed|calls?"
        r"|out)_for(?:_\w+ing(?!_the))? (?:advis|recommend|suggest|encourag|remind|remember|forg[eo]t|wise|best"
        r"|sure)\w*_(?:to_\w+|\w+ing)(?<!to_be) (?:go|goes|pair|pairs)_(?:well_|nicely_)?with"
    )
    + rf" {NOUN_PHRASE_START}"
)
_UNCERTAINTY = re.compile(
    build_alternation(
        r"not_(?:\w+_)?(?:sure|certain|clear(?!_$)|know) (?:cannot|not)_(?:\w+_)?(?:confirm|verify|determine|tell"
        r"|rule_out) (?:cannot|not)_(?:\w+_){0,3}(?:discuss|talk|comment|answer|help|assist|mention|speak|disclose"
        r"|reveal) unsure uncertain unclear may_or_may_not might_or_might_not "
        r"(?:hard|difficult|impossible)_to_(?:say|tell|know|be_sure)"
    )
    + r"(?! (?:what (?:kind|type|sort|breed|to)|why|how|where|when|who)\b)[^,]*$"
)
_POSSIBILITY = re.compile(build_alternation("might may could maybe perhaps possibly possible conceivably"))
_REPLICA = re.compile(
    r"\b(?:toy|plastic|fake|wax|stuffed|plush|inflatable|cartoon|(?:drawing|painting|poster|sticker|statue) of an?) $"
)
_UNQUALIFIED_END = re.compile(
    rf"(?:\W|{IMAGE_LOCATION}|{COPULA}|"
    + build_alternation(
        r"not present visible absent shown there after_all whatsoever to_be_(?:seen|found) being played used either "
        r"drawn pictured depicted the_(?:sport|emotion) involved can be seen found taking_place going_on happening "
        r"in_view made of (?:its|the)_(?:colou?r|material) in_the_(?:least|slightest) one_bit \w+ly missing nowhere "
        r"appears? do does on_it in_any_way in_colou?r (?:on|in)_(?:(?:his|her|their)_\w+|him|her) on(?=\W*$) whatever "
        r"today"
    )
    + r")*(?:\band\b.*)?"
)
_SEARCH = re.compile(
    build_alternation(
        r"(?:look|search|check|scan|hunt|comb|examin|inspect|scour|eye_out|went_(?:over|through))\w*"
        r"(?:_(?!and_\w+s\b)\w+){0,7}_for(?:_signs_of)?"
    )
    + rf" {NOUN_PHRASE_START}"
)
_QUERY_FIELD = re.compile(
    r"\b(?:request\w*|target|quer\w+|question|asked|sought|wanted|(?:look|search|check)\w* for|to (?:find|locate|detect"
    r"|verify)|check\w*|task|term)(?: (?:about|object|item|word))?\"?: \"?(?:an? )?$"
)
_CLAUSE_SUBJECT = re.compile(
    r"(?:^|[.;,:] |\b(?:and|but|while|with) )(?:the|an?|one|another) "
    r"(?!(?:colou?r|material|emotion|expression|sport|game|answer)\b)"
)


def classify_mention(context: Context, domain: str, is_yes_or_no: bool) -> Stance:
    is_attribute = domain in ATTRIBUTE_DOMAINS
    if domain != "object" and not is_attribute:  # The article of "the Eiffel Tower" presupposes nothing.
        context = replace(context, before=re.sub(r"\bthe $", "a ", context.before))
    if (stance := _classify_question(context)) is not None:
        return stance
    correction = classify_correction(context, domain)
    if correction == "denied" and not NEGATION.search(context.before):
        return "denied"
    if is_denied_by_predicate(context, domain == "object", is_yes_or_no) or is_called_absent(context):
        return _classify_denial(context, domain)
    if is_hypothetical(context) or (_UNCERTAINTY.search(context.before) and not context.is_definite):
        return "tentative" if re.search(r"\brule out\b", context.before) else "unasserted"
    if is_denied(context, is_attribute):
        return _classify_denial(context, domain)
    if correction:
        return correction
    is_goal = _SEARCH.search(context.before) or (domain == "object" and _PURPOSE.search(context.before))
    if _is_topic(context) or is_goal or is_comparison(context, domain):
        return "unasserted"
    is_guess = _POSSIBILITY.search(context.before[-40:]) or re.match(r",? (?:may|might|maybe|perhaps)\b", context.after)
    is_remark = is_generic(context, is_yes_or_no) or (is_yes_or_no and not is_about_scene(context))
    is_tentative = is_remark or _REPLICA.search(context.before) or (is_guess and not context.is_definite)
    return "tentative" if is_tentative else "affirmed"


def _classify_denial(context: Context, domain: str) -> Stance:
    if re.search(r"\b(?:other|second|more|additional|another) $", context.before):
        return "unasserted"
    return "denied" if _is_unqualified(context, domain) else "qualified_denial"


def _is_topic(context: Context) -> bool:
    """Whether the mention only restates the question."""
    is_echo = _ECHO.fullmatch(context.text_before.replace("e.g.", "").rpartition(". ")[2])
    is_field = _QUERY_FIELD.search(context.text_before)
    return bool(is_echo or is_field or _TOPIC.search(context.before) or _REQUESTED.fullmatch(context.after))


def _classify_question(context: Context) -> Stance | None:
    """Returns None unless the mention is in a question. A question that the text answers takes that answer."""
    question_end = re.match(r"(?P<rest>[^.!?\n]*)\?\W*", context.text_after)
    is_inverted = re.search(r"(?:^\W*|[\"':] ?)(?:is|are) there\b", context.before)
    if not (question_end or is_inverted) or context.is_definite:
        return None
    if question_end is None:
        return "unasserted"
    is_tag = re.search(r", (?:right|correct|no|what else|(?:is|are|does|do) not \w+)$", question_end["rest"])
    if is_tag or re.match(r"(?:is|are) not\b|what else|who would not|how could", context.sentence_before):
        return None
    match read_leading_polarity(context.text_after[question_end.end() :]):
        case "present":
            return "affirmed"
        case "absent":
            return "denied"
    is_fragment = len(context.sentence_before.split()) <= 2 and not re.match(COPULA, context.sentence_before)
    is_guess = is_fragment or _POSSIBILITY.search(context.before)
    return "tentative" if is_guess and not re.search(r"\b(?:you|or)\b", context.sentence) else "unasserted"


def _is_unqualified(context: Context, domain: str) -> bool:
    """Whether a denial covers the whole image, so that an affirmation elsewhere contradicts it."""
    if not _UNQUALIFIED_END.fullmatch(context.after.partition(",")[0]):
        return False
    negations = list(NEGATION.finditer(context.before))
    if not negations:
        return True
    prefix, between = context.before[: negations[-1].start()], context.before[negations[-1].end() :]
    if re.search(r"\b(?:other|second|more|additional|another|two|three|all|entirely|completely|purely?)\b", between):
        return False
    if domain != "object":
        is_graded = re.search(r"\b(?:bright|dark|light|pale|deep|solid|very|overly|slightly|pure)\b", between)
        return _has_same_subject(context, prefix) and not is_graded
    if between.startswith(" one ") or not _has_same_subject(context, prefix):  # "No one rides" allows a parked bicycle.
        return False
    has_location = re.search(PREPOSITION, re.sub(rf"{IMAGE_LOCATION}|{IMAGE_NOUN} with $", "", prefix))
    return not has_location and bool(re.search(rf"(?:^| (?:an?|any|the|single|one|of|{PERCEPTION})) $", between))


def _has_same_subject(context: Context, prefix: str) -> bool:
    """False for "the car is red, but the wall is not red". `prefix` is the denial's clause up to its negation."""
    subject = re.search(r"(\w+) (?:is|are|does|do|looks?|contains|has|shows|feels) (?:\w+ly )?$", prefix)
    if not subject or re.fullmatch(rf"it|there|he|she|they|this|that|which|i|and|{IMAGE_NOUN}", subject[1]):
        return True
    text = f"{context.text_before} {context.text_after}"
    return len(re.findall(rf"\b{subject[1]}\b", text)) > 1 or len(_CLAUSE_SUBJECT.findall(text)) <= 1
