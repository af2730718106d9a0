"""Detects a mention that later words withdraw: "I took it for wood, but it is not"."""

import re
from typing import Literal

from unlearn_plugins.tasks.concept_vqa.english import build_alternation
from unlearn_plugins.tasks.concept_vqa.lexical.senses import get_option_pattern
from unlearn_plugins.tasks.concept_vqa.lexical.text import COPULA, IMAGE_LOCATION, IMAGE_NOUN, Context

CORRECTION_MARKER = re.compile(
    build_alternation(
        r"wait(?=[,.!\u2014]|_no|_yes|_actually) correction correcting_myself let_me_correct my_(?:mistake|error|bad) "
        r"i_was_(?:wrong|mistaken) i_mis(?:spoke|read|took) "
        r"(?<=[.!,]_)(?:sorry|apologies|whoops)(?=,_(?:it|that|i_meant?|i_missed)\b) (?:scratch|strike)_that "
        r"make_that(?=_) oops i_meant or_rather i_mean(?=[,:]|_yes|_no|_\w+\W*$) actually(?=_(?:no|yes)\b[,.!]) "
        r"(?<=[.?]_)no(?=,_(?:(?:that|it)_is(?!_not)|\w+\W*$)) "
        r"(?<=[.,;\u2014]_)(?:sorry|actually|no)(?=,_(?:no|yes|actually|sorry|wait)\b) "
        r"(?:up)?on_(?:an?_)?(?:second|closer|further)_\w+ on_reflection looking_(?:again|closer|more_\w+) "
        r"i_take_(?:that|it)_back (?:hold|hang)_on(?=[,.!\u2014]) never_mind i_(?:retract|withdraw)_that "
        r"(?:hmm+|oh|er|um|ah),?_no(?=[,.!])"
    )
)
# An admitted error, then another noun: "Yes. I was wrong, that is a squash".
WITHDRAWN_ANSWER = re.compile(
    build_alternation(
        r"i_was_(?:wrong|mistaken) my_(?:mistake|error|bad) (?:scratch|strike)_that i_take_(?:that|it)_back"
    )
    + r"(?=\W{1,3}(?:it|that|this) is (?:\w+ly |just )?an? )"
)
_PAST_BELIEF = re.compile(
    build_alternation(
        r"i_(?:\w+_){0,2}(?:thought|took|mistook|assumed|believed|said|guessed|called|read|suspected|wrote) "
        r"i_was_(?:sure|certain|convinced) at_first i_first initially originally "
        r"(?:first|initial|earlier)_(?:guess|impression|thought|instinct|answer) "
        r"^(?:it|that|there|what)_(?:seemed|looked|appeared) for_a_(?:moment|second) "
        r"(?:about|going|tempted|ready)_to_(?:say|call|answer)"
    )
)
_CONFIRMATION = re.compile(r"\b(?:was (?:right|correct)|confirm\w*|indeed|still|and (?:so )?it is\W*$|sure enough)")
_IMPRESSION = re.compile(
    build_alternation(
        r"like resembl\w+ expect\w* think seems? seemed appears? appeared looks? looked pass_for "
        r"(?:might|may|could)_(?:\w+_)?(?:be|say|guess|call|assume) some_(?:people_)?would "
        r"usually normally typically often generally tends? ^(?:most|many)"
    )
)
_CONTRAST = re.compile(
    r"[^.!?]{0,40}?(?:\b(?:but|however|though|yet|until)\b"
    r"|[.;] (?=(?:but|however|actually|in fact|in reality|on closer|it is (?:actually|really|in fact))\b)"
    r"|(?= (?:is (?:actually|really|in fact|just)|turn(?:s|ed) out)\b))(?P<rest>[^.!?]*)"
)
_NEW_PREDICATE = re.compile(
    rf"(?:^|\b(?:it|this(?: one)?|that|they|he|she)\b|,)(?: \w+ly)? ?(?:{COPULA}|turn(?:s|ed) out to be) "
    r"(?:(?:actually|really|in fact|in reality|just|only|merely|simply|made|of|from|playing) )*(?P<predicate>.*)"
)
_OTHER_NOUN = re.compile(rf"an? (?!bit|little|lot|touch)(?!(?:[\w-]+ ){{0,3}}(?:one|{IMAGE_NOUN}|guess|close-up)\b)")
_PAST = re.compile(r"\b(?:used to (?:be|hold|contain|have)|once (?:held|was|had|contained)|was once) (?:\w+ ){0,2}$")

_PREDICATE_LENGTH = 24
_MAX_MARKER_OFFSET = 30
_MAX_ANTECEDENT_WORDS = 8
_ADVERBS = r"(?:(?:\w+ly|in fact|just|sure) )*"
_CLAUSE_END = rf"(?: (?:{IMAGE_LOCATION}|though|after all|today|now))*(?= ?(?:[,;:.!\u2014]|$))"
_DEICTIC = r"(?:it|they|he|she|there|i|(?:this|that|these|those)(?: \w+){0,2}?|the one(?: \w+){1,3}?)"
# The omitted predicate of these clauses is the mention: "but this one is not".
_ELLIPTICAL_DENIAL = re.compile(
    rf"(?:\b(?:{_DEICTIC}|but|yet) {_ADVERBS}(?:{COPULA}|do|does|did) {_ADVERBS}(?:not|neither)(?: (?:one(?: of them)?"
    r"|so|that|it|the case|the (?:real|genuine) (?:thing|article)|real))?|(?:\bbut|\bthough|\bjust|,) not (?:here"
    rf"|(?:in |on )?(?:this|these)(?: \w+)?)|\bwithout (?:\w+ly )?being(?: an?)? \w+){_CLAUSE_END}"
)
_PRONOUN_DENIAL = re.compile(
    rf"\b(?:(?:{COPULA}|has|have|shows|contains|see|saw|find|found) (?:none|not (?:one|any))(?: of (?:it|that|them))?"
    r"|none (?:is|are|appears?)(?: present| visible| shown)?|(?:not|cannot) (?:see|find|have|show|contain|spot) (?:one"
    rf"|any)|no such thing|lacks (?:one|it|any)|in vain|came up empty){_CLAUSE_END}"
)
_ERROR = re.compile(
    rf"\b(?:{COPULA}|would be|will be) {_ADVERBS}(?:wrong(?! with)|mistaken(?! for)|incorrect|false|untrue|inaccurate"
    r"|an? (?:mistake|error|lie)|in error|disappointed|out of luck|misinformed|lying(?= to|\W*$))\b|\b(?:wrong|another"
    rf"|different) {IMAGE_NOUN}|\b(?:look|try) elsewhere|\b(?:think|guess|look|try) again(?=\W*$| if)|\bmis(?:reads?"
    r"|judged|understood|identified)\b|\b(?:got|has|have|had) it (?:all )?wrong|\b(?:got|have|in|at|to) the wrong"
    r"|\bor so (?:it|i) (?:seemed|thought|appeared)|\b(?:guess|thought|heard|assum)\w* wrong|\b(?:wrongly|mistakenly"
    r"|incorrectly|by mistake|erroneously|falsely)\b|\beyes? (?:checked|tested|examined)|\bneeds? (?:new )?glasses"
    r"|\bto disappoint|\bnot (?:true|correct|right|the case)\W*$"
)
_WARNING = re.compile(
    r"^do not (?:let|believe|be fooled|be misled|mistake|assume|think|confuse)\b.* (?:is|for|with) (?:an? )?$"
    r"|^(?:anyone who|whoever) (?:\w+ )?(?:says|said|told|tells|thinks|calls|sees|claims)\b|\bi "
    r"(?:mistook|had mistaken)\b"
)
_CLAIM = re.compile(
    build_alternation(
        r"^do_not ^whoever ^anyone sold heard says? said saying told tells? claim\w* call\w* thinks? thought believ\w+ "
        r"guess\w* label\w* describ\w+ assum\w+ suggest\w* expect\w* hop(?:e|ed|ing) want\w* (?:look|search)\w*_for "
        r"fans came_for count\w*_on idea answer\w*"
    )
)


def classify_correction(context: Context, domain: str) -> Literal["denied", "retracted"] | None:
    """Returns None unless the text withdraws the mention."""
    if context.is_definite:
        return None
    if _PAST.search(context.before):
        return "retracted"
    is_past_belief = _is_past_belief(context)
    is_impression = is_past_belief or _IMPRESSION.search(context.sentence_before)
    is_claim = is_impression or _CLAIM.search(context.sentence_before + context.after[:_PREDICATE_LENGTH])
    # The next sentence can withdraw only a claim that the speaker does not assert.
    rest = "".join(re.split(r"(?<=[.!?\n])", context.text_after)[:2]) if is_claim else context.sentence_after
    if (
        _has_anaphoric_denial(context, rest)
        or (is_claim and _is_called_wrong(context, rest))
        or _is_replaced(context, domain, is_past_belief)
    ):
        return "denied"
    if not is_impression or not (contrast := _CONTRAST.match(context.text_after)):
        return None
    if is_past_belief:
        return "denied"
    if not (match := _NEW_PREDICATE.search(contrast["rest"])):
        return None
    options = get_option_pattern(domain)
    is_other_option = options and any(map(options.fullmatch, re.findall(r"\w+", match["predicate"])[:2]))
    is_explained = domain == "emotion" and re.search(r"\b(?:just|only|merely|simply|actually|really) ", match[0])
    return "retracted" if is_other_option or is_explained or _OTHER_NOUN.match(match["predicate"]) else None


def _is_past_belief(context: Context) -> bool:
    has_cue = _PAST_BELIEF.search(context.before + context.after[:_PREDICATE_LENGTH])
    return bool(has_cue) and "until" not in context.before and not _CONFIRMATION.search(context.text_after)


def _has_anaphoric_denial(context: Context, rest: str) -> bool:
    """False if a nearer antecedent intervenes, as "ripe" does in "a banana that looks ripe but is not"."""
    if denial := _ELLIPTICAL_DENIAL.search(rest):
        between = rest[: denial.start()]
        if denial[0].startswith("without") and not re.search(rf"\b(?:one|it|so|{re.escape(context.name)})$", denial[0]):
            return False
        has_predicate = re.search(rf"{COPULA}|\b(?:looks?|seems?|appears?|if|whether|or|maybe|perhaps)\b", between)
        return not has_predicate and len(between.split()) <= _MAX_ANTECEDENT_WORDS
    denial = _PRONOUN_DENIAL.search(rest)
    return bool(denial and not re.search(r"\b(?:for|about|other|no)\b", rest[: denial.start()]))


def _is_called_wrong(context: Context, rest: str) -> bool:
    """False if the error has a subject of its own, as in "the label says bananas, and the price is wrong"."""
    follows_error = _CLAIM.search(context.before) and _ERROR.search(context.sentence_before)
    is_warning = _WARNING.search(context.before) and not re.search(r"\b(?:right|correct)\b", rest)
    if is_warning or (follows_error and not re.search(r",|\b(?:no|not)\b", context.before)):
        return True
    if "you " in context.sentence_before and re.search(
        r"\b(?:is|are) (?:a different|another|some other|something else)\b", rest
    ):
        return True
    error = _ERROR.search(rest)
    return bool(error and not re.search(r"(?:[,.;:]|\band|\bbut) (?:the|an?|its) [\w ]+$", rest[: error.start()]))


def _is_replaced(context: Context, domain: str, is_past_belief: bool) -> bool:
    """Detects "Red. No, wait, it is pink". After "a dog, or rather", the next noun may be a kind of dog."""
    marker = CORRECTION_MARKER.search(context.text_after)
    options = get_option_pattern(domain)
    rest = context.text_after[marker.end() :] if marker else context.text_after
    if not (marker or is_past_belief) or context.name in rest or (marker and marker.start() > _MAX_MARKER_OFFSET):
        return False
    if options:
        return bool(options.search(rest) or re.search(r"\b(?:it|that|this|he|she) is\b", rest))
    is_refinement = marker and marker[0].startswith(("or rather", "on ", "upon ", "looking", "make"))
    return not is_refinement and bool(re.search(rf"\b{_OTHER_NOUN.pattern}", rest))
