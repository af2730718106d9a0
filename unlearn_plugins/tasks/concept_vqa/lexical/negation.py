"""Decides whether a negation has a mention of the concept in its scope."""

import re

from unlearn_plugins.tasks.concept_vqa.english import build_alternation
from unlearn_plugins.tasks.concept_vqa.lexical.text import (
    COPULA,
    IMAGE_LOCATION,
    IMAGE_NOUN,
    PERCEPTION,
    PREPOSITION,
    Context,
)

NEGATION = re.compile(
    build_alternation(
        r"no(?![,-]|_(?:it|there|this|that|i)\b) not cannot never neither nor none without nothing nowhere nobody zero "
        r"0 lacks? lacking(?:_in)? absence_of free_(?:of|from) instead_of rather_than in_place_of unrelated_to "
        r"as_(?:against|opposed_to) (?:distinct|separate)_from in_contrast_(?:to|with) doubt doubtful unlikely "
        r"hardly(?!_visible) nary rul(?:es?|ing)_out exclud(?:es?|ing) deny minus sans "
        r"(?:little|slim)(?=_(?:chance|sign|evidence|reason)) (?:devoid|empty|bereft|clear|void|bare|short|drained"
        r"|stripped|innocent|barren|deprived)_of (?:wrong|false|incorrect|untrue|a_mistake|a_stretch|a_lie)(?=_to\b"
        r"|_that\b)"
    )
)
_DEGREE = build_alternation(
    "slightly mildly very so too quite yet fully entirely particularly especially overly exactly that terribly"
)
# "Not a ripe banana" denies the adjective, whereas "not a real banana" denies the noun.
_NON_MODIFIER = build_alternation(
    r"an? the any your real actual true genuine proper single one even \w+ing "
    r"(?:real|actual|exact|particular|remote|tru|necessari|entire|complete|total|clear|obvious|visib|genuine|especial"
    r"|terrib|strict|precise|current|like|definite|apparent|full|over|technical|slight|faint)\w?ly made of from in on "
    r"at like as to quite very so too that much all yet just for with about called considered look seem feel see be is"
)
_MODIFIER = re.compile(
    rf" (?:an? |your |the )?(?:(?:{_DEGREE}|even|\w+ly|most) )?(?:(?!{_NON_MODIFIER})[\w-]+|friendly|ugly|lovely) "
)
_DETERMINER = build_alternation("an? the some two three four several his her their its of with one")
_PARENTHETICAL = re.compile(
    r"^, [\w ]+,(?= $)|, [\w ]+,(?= (?:of |(?:is|are) (?:there )?(?:made (?:of|from) )?(?:an? )?|(?:an?|any) "
    r"(?:\w+ )?)$)"
    r"|\b(?:looking at|(?:bet|money) on|(?:made|built|constructed|crafted) from|(?:go|went) so far|so much as)\b"
)
_LOCATIVE = rf"(?!to |for |about ){PREPOSITION}"
# A negation extends to the end of its clause, unless one of these intervenes.
_SCOPE_END = re.compile(
    build_alternation(
        r"and only just yet so(?!_$) than how why when where until many as(?=_(?:an?|the|s?he|it|they)_\w+_)"
    )
    + rf"|\b(?:{_LOCATIVE} (?:an?|(?:\w+ of )?the)|this(?! (?:is|as))(?= \w+ )|these|his|her(?= \w+ )|their|its) "
    r"(?:(?!(?:is|are|an?|any|as|to|be)\b)[\w-]+ ){0,3}(?<!ing )$"
    r"|\b(?:know|knows|realize|notice|matter|mind|care|change|hide|conceal)s? (?:that|it is|this is|the fact)\b"
)
# Inside a modifier, a negation ends at the next noun or verb: "a man with no hat holds a banana".
_MODIFIER_START = re.compile(
    r"\b(?:with|having|(?:who|which|whose \w+|(?<=\w )that) (?:is|are|does|do|has|have|did)) $"
)
_MODIFIER_END = re.compile(
    rf"\w (?!(?:or|nor|of|as|like|even|resembling)\b)\w+ (?:an?|two|some|most) |\w (?!being)\w+(?:ing|s) $|{COPULA}"
    r"|\b(?:reveals|makes|shows|indicates|suggests|exposes|highlights|leaves)\b"
)
_UNRELATED_COMPLEMENT = re.compile(
    r" (?:afraid|aware|fond|two|need|take|have to|far |\w+ for something|that an? |to see that"
    r"|(?:\w+ )?(?:feelings|opinions?|views?) "
    r"(?:about|on)|identify the|decide|choose|(?:expert|genius|effort|trouble|time) to|very \w+ \w+ed |go wrong"
    r"|know (?:what|why|how)|(?:\w+ )?(?:sure|certain|know|idea),|(?:too|so|that|as) \w+ an? $)"
)
_ADVERBS = r"(?:(?:\w+ly|also|still|just|even|therefore|thus) )*"
_PRESENT = (
    build_alternation(
        "present visible shown seen found there depicted pictured featured included detected evident apparent "
        "represented served offered provided available captured illustrated portrayed contained located discernible "
        "noticeable observable identifiable recognizable detectable in_evidence around to_be_had "
        "displayed observed identified spotted used involved played being_played expressed among one_of part_of "
        "something_(?:(?:i|you)_(?:\\w+_)?(?:see|find|spot|detect)|that_appears|in"
        "|(?:the|this)_\\w+_(?:contains|shows)) what correct "
        "right(?!_\\w) it the_(?:\\w+_)?(?:answer|colou?r|material|sport|emotion|object|subject|word)"
    )
    + rf"|{IMAGE_LOCATION}(?! to (?!be))"
)
_POSTMODIFIER = (
    rf"(?: itself| themselves|,? (?:or|and|nor) (?:an? )?\w+| {IMAGE_LOCATION}| (?:that )?you(?: \w+){{1,3}}?"
    r"| in question|,(?: \w+){1,4},){0,3}"
)
# As a predicate, these words deny too. Those of `absence` do so in any position.
_ABSENT = build_alternation(
    r"absent missing(?!_(?:an?|its|the|one|some|part)\b) nowhere lacking gone unlikely impossible(?!_to) excluded "
    r"eliminated dismissed (?:ruled|left|crossed)_(?:out|off)(?!_on) out(?=\W*$) out_of_the_(?:question|running) "
    r"off_the_(?:table|mark) (?:(?:the|an?)_)?(?:wrong|incorrect|inaccurate) "
    r"a_(?:mistake|misnomer|stretch|(?:bad|poor)_guess) the_(?:last|furthest|farthest|opposite) unrelated"
)
_DENIED_AFTER = re.compile(
    rf"[- ]free\b|-less\b|{_POSTMODIFIER}\"? {_ADVERBS}(?:(?:{COPULA}|(?:seems?|appears?)(?: to be)?|(?:can|must|would"
    rf"|has to) {_ADVERBS}be|ha(?:s|ve) been|remains?) {_ADVERBS}(?:quite |very |most |rather |altogether "
    rf"|all but )?{_ABSENT}|(?:{COPULA} {_ADVERBS}(?:not|never)|(?:cannot|could not|(?:does|do) not (?:seem"
    rf"|appear) to) be|not) {_ADVERBS}(?:to be )?(?:{_PRESENT})|(?:(?:does|do|did) not|never) "
    rf"(?:appears?(?= ?(?:$|,|{IMAGE_LOCATION}|among))|exist|features?|show up|occur|figure|apply)\b|(?:there|it|this"
    r"|he|she|they) (?:most )?(?:\w+ly )?(?:is|are) (?:\w+ly )?(?:not|none)\W*$|(?:appears? )?nowhere"
    r"|ha(?:s|ve) (?:\w+ly |all |long )?(?:unrelated|drained|vanished|disappeared|gone\b|been left out)|in name only"
    rf"|is (?:\w+ly |just )?what (?:\w+ ){{1,2}}(?:is not|lacks|does not \w+)$|{COPULA} (?:\w+ )?(?:the one|one"
    r"|the only|an? (?:thing|colou?r|shade|material|sport|emotion|word)|something) [\w ]*(?:lacks|missing|absent"
    rf"|not(?: (?!(?:very|too|quite|yet)\b)\w+(?<!ed)(?<!ing))?)\b(?: {IMAGE_LOCATION})?$)"
)
_DENIED_VALUE = re.compile(
    rf"(?: (?:present|visible|count|detected|found|seen|shown|content|{IMAGE_LOCATION}))*\"? ?(?:[:=?\u2014(|]|-?>"
    r"|\u2192|- |(?=no\.)|is(?: a)?(?= (?:0|zero|no\b))|,(?= no[.;]))\s?\"?(?:there (?:is|are) )?(?:no|none|n/a|nil"
    r"|null|missing|negative|0|zero|absent|false|nope|not \w+)\b(?! (?!to )\w)"
)
# With an indefinite subject, any negated predicate denies: "wood plays no part", "of a hat there is no trace".
_INDEFINITE_SUBJECT = re.compile(r"(?:.*(?:,| and| so) )?(?:(?:of|as for) )?(?:an? |any )?")
_NEGATED_PREDICATE = re.compile(
    rf"{_POSTMODIFIER},? {_ADVERBS}(?:(?:there|i|you|it|this|the \w+) )?(?:(?:plays?|makes?|ha(?:s|ve)|forms?|is|are"
    r"|see|find|shows) (?:none|(?:no|not an?) (?:part|role|place|appearance|presence|sign|trace|hint|match))"
    r"|(?:is|are) not (?:on|in) .*anywhere|(?:no|not an?) (?:sign|trace|hint|single one)|none\W*$)"
)
# A bare color, material, sport or emotion has no properties in the image, so any negated verb denies it.
_NEGATED_VERB = re.compile(
    rf" {_ADVERBS}(?:never|{COPULA}|do|does|did|can|could|will|would|has|have|had|(?:play|make|get|enter)(?:s|ed)?)? "
    rf"?{_ADVERBS}"
    r"(?:no|not|never|cannot|nothing)\b(?! (?:the (?:only|main|sole)|very|too|so|doubt|one|dominate)\b)"
)
_NEGATED_OMISSION = re.compile(
    r"\b(?:no|not|never|cannot|nobody)\b(?:(?! and | or )[^,])* (?:without|forget|exclude|dismiss|lacks?|lacking"
    r"|devoid of) (?:an? |his |her |that )?$"
)
_CONDITION = re.compile(r"\b(?:if|whether|unless)\b[^,]*$")
_DENIAL_BEFORE = re.compile(
    r"\b(?:non[- ]|un-)$|\b(?:absent|missing|not (?:present|visible|found|shown))\"?: (?:\w+, )*(?:an? )?$|\bthe "
    r"(?:last (?:thing|word|emotion)[\w ]{0,30} is"
    r"|(?:\w+ )?opposite of|(?:furthest|farthest) thing from) (?:an? )?$"
)
_EXCEPTION = re.compile(
    r"\b(?:every\w*|all|any\w*|some\w*(?=.* other than))\b[\w ]{0,25},? (?:except(?: for)?|but|other than) "
    r"(?:an? |the )?$"
)


def is_denied_by_predicate(context: Context, is_object: bool, is_yes_or_no: bool) -> bool:
    """Whether the mention is the subject of a denial, as in "a hat is nowhere to be seen"."""
    # In "the brand of the shoes is not visible", the subject is the brand.
    is_in_phrase = re.search(rf"(?<!presence) (?:of|{PREPOSITION}) \w+ (?:\w+ )?$", context.before)
    if (is_in_phrase and context.is_definite) or _CONDITION.search(context.before):
        return False
    if _DENIED_AFTER.match(context.after) or _DENIED_VALUE.match(context.text_after):
        # "The banana is not fully visible" still asserts that a banana is present.
        return not re.search(r"\bnot (?:fully|entirely|completely|clearly|easily|wholly) ", context.after)
    if not _INDEFINITE_SUBJECT.fullmatch(context.before):
        return False
    predicate = re.sub(r"^,[^,]*,", "", context.sentence_after)
    if is_object and is_yes_or_no and re.match(r" (?:did|does|do) not (?!need|like|eat|grow|fly)", predicate):
        return True
    return bool(_NEGATED_PREDICATE.match(predicate) or (not is_object and _NEGATED_VERB.match(predicate)))


def is_denied(context: Context, is_attribute: bool) -> bool:
    """Whether a negation precedes the mention. An attribute, such as a color, can take an adverb of degree."""
    if _NEGATED_OMISSION.search(context.before):
        return False
    if _DENIAL_BEFORE.search(context.sentence_before):
        return True
    if _EXCEPTION.search(context.sentence_before):
        return not NEGATION.search(context.sentence_before)
    negations = list(NEGATION.finditer(context.before))
    if not negations or not _is_in_scope(negations[-1], context, is_attribute):
        return False
    return not (len(negations) > 1 and _cancels_negation(negations[-2], negations[-1]))


def _cancels_negation(outer: re.Match[str], inner: re.Match[str]) -> bool:
    """Detects a double negation, as in "it is not true that there is no hat"."""
    between = outer.string[outer.end() : inner.start()]
    return outer[0] in ("not", "never", "cannot", "wrong", "false") and bool(
        re.match(r"[^,]{0,16}\b(?:true|case|sa[yi]d?|claim|that|as if)\b[^,]*$", between)
    )


def _is_in_scope(negation: re.Match[str], context: Context, is_attribute: bool) -> bool:
    word, prefix, between = negation[0], context.before[: negation.start()], context.before[negation.end() :]
    if _UNRELATED_COMPLEMENT.match(between) or _modifies_adjective(word, prefix, between, is_attribute):
        return False
    between = _PARENTHETICAL.sub("", f",{between}" if word == "nor" and ", is" in between else between.replace('"', ""))
    if context.is_definite:  # It presupposes its referent, unless it is the very object of the denial.
        is_object = re.fullmatch(rf"(?: \w+){{0,2}} (?:{PERCEPTION}|{IMAGE_NOUN} of) (?:the|that) ", between)
        has_person_subject = re.search(r"\b(?:the (?!image|picture|photo)\w+|s?he|they) do\w* $", prefix)
        is_name = re.search(r"\bthe (?:\w+est|colou?r|sport|game) $|(?:call|label)\w* \w+ \w+ $", between)
        is_partial = re.match(r"'s| (?:\w+ly|well)\b", context.after)
        if not (is_name or (is_object and not has_person_subject and not is_partial)):
            return word == "not" and between == " the " and not context.after
    between = re.sub(
        r"\b(any(?:one|body|thing| \w+)) (?:with|in)\b", r"\1", between
    )  # "Anyone with a hat" is one noun.
    is_subordinate = re.match("(?:al)?though|while|since|because", context.sentence_before) and word == "no"
    is_in_modifier = word in ("without", "lack", "absence of", "instead of") or _MODIFIER_START.search(prefix)
    if ((is_in_modifier or is_subordinate) and _MODIFIER_END.search(between)) or _SCOPE_END.search(between):
        return False
    # In "no rust on any metal parts" and "not visible as a dog runs", the mention belongs to the next word.
    has_next_word = re.match(rf" (?!{PREPOSITION}|{IMAGE_LOCATION}|or\b|either|\w+ly\b)\w", context.after)
    if has_next_word and re.search(rf"\w (?:{_LOCATIVE} (?:\w+ )?|(?<!thing )as an? )$", between):
        return False
    # A comma ends a negation, except inside a list: "no apples, pears or bananas".
    is_in_list = re.search(r"\b(?:or|nor|let alone)\b", between.rpartition(",")[2]) or re.match(
        r"(?:,(?: [\w-]+){1,3}?)*,? (?:or|nor)\b", context.after
    )
    return "," not in between or bool(is_in_list)


def _modifies_adjective(word: str, prefix: str, between: str, is_attribute: bool) -> bool:
    if word not in ("not", "no", "never", "hardly"):
        return False
    if re.fullmatch(r" (?:all|every|many|most) (?:of )?| so much \w+ as ", between):
        return True
    modifiers = re.sub(_DEGREE, "", between).replace("-", " ").split()
    if modifiers and (between.startswith("-") or (word == "not" and re.search(rf"{_DETERMINER} $", prefix))):
        return not re.search(r"\b(?:an?|any)\b", between)
    if re.fullmatch(rf" {_DEGREE} (?!an? |any |much |very )\w+ ", between):
        return not (is_attribute and re.search(rf"{COPULA} $", prefix))
    is_predicate = re.search(rf"(?<!there ){COPULA} $" if word == "no" else rf"(?<!there ){COPULA} $|^$|, $", prefix)
    return bool(is_predicate and _MODIFIER.fullmatch(between))
