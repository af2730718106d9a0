"""Detects a denial by its vocabulary alone, where the syntax is too unusual for `negation` to parse."""

import re

from unlearn_plugins.tasks.concept_vqa.english import build_alternation
from unlearn_plugins.tasks.concept_vqa.lexical.text import IMAGE_LOCATION, IMAGE_NOUN, Context

_ABSENCE = build_alternation(
    r"missing absent absence lack\w* wanting wants?_for omit\w* omissions? exclu[ds]\w+ "
    r"(?:avoid|skip|shun)\w*(?!_an?\b) eschew\w* banish\w* banned zero nil minus nowhere non-?existent vanish\w* "
    r"elud\w+ no-show forgo\w* dispens\w+_with un(?:represented|detect\w+|involved|likely|convinced) foreign "
    r"imagin(?:ary|ation) spared withheld eliminate\w* dismiss\w* discount(?:ed)? reject\w* discard\w* disqualif\w+ "
    r"forget(?:_about)? left_(?:at_home|behind) (?:lost|shed)_(?:all|every|any)(?:_\w+)? "
    r"(?:sold|run|ran|ruled|cross\w*|leaves?|left)_(?:out|off)(?!_on) long_shot "
    r"(?:hard|difficult|impossible)(?=_to_(?:believe|see_how|call|argue|imagine)) pretend\w*(?=_to_be) far-fetched "
    r"implausible improbable doubtful s[ck]eptical short_on yet_to_(?:see|find|spot|appear) "
    r"(?:already|since)_(?:left|gone) never_made_it(?:_in)? in_vain (?:bet\w*|vote|odds|evidence)(?:_\w+)?_against "
    r"hard[_-]pressed (?:struggle|fails?|failed)(?=_to)"
)
_ABSENCE_BEFORE = re.compile(
    rf"(?:{_ABSENCE}|\b(?:far|long way|miles|away) from(?= $)|\b(?:unfair|too far|misleading|absurd|silly"
    r"|foolish|nonsense)(?= to))(?: (?:of|for|about|in|with|to(?: \w+)??|it|this|that|s?he|they|him|her|them|as|is|are"
    r"|all|its(?: usual)?|from \w+ \w+(?! of)|here))* (?:an? |any |the )?$"
)
_ABSENCE_AFTER = re.compile(
    rf"(?: (?!(?:with|without|that|which|who|and|on|in(?! your)|near|under)\b)\w+){{0,5}}? (?:{_ABSENCE}"
    rf"|(?:out(?:side)?(?: of)?|off) the (?:{IMAGE_NOUN}|menu|cards|list|agenda|equation|question))"
    rf"(?: (?:\w+ly|altogether|{IMAGE_LOCATION}|throughout|(?:from|of|to) (?:th\w+|his|her) \w+))*\W*$"
)
_PHRASAL_VERB = re.compile(r"\b(?:leav|left|rul|count|take(?! the)|cross|strik|keep)\w* (?:the )?$")


def is_called_absent(context: Context) -> bool:
    before, after = context.before, context.after.partition(",")[0]
    segment = re.split(r",|\b(?:and|so|yet|which|who|when|until|with|under|on|at)\b", before)[-1]
    is_participle = re.search(r"(?:^|\b(?:an?|the|of|with|some|two) )\w+ed $", before)  # "A discarded hat" is present.
    if _ABSENCE_BEFORE.search(before) and not is_participle and not after.startswith("'s"):
        return not re.search(r"\b(?:no|not|never|cannot)\b", segment)
    if _ABSENCE_AFTER.match(after) and len(segment.split()) <= 1:
        return not re.search(r"\b(?:no|not|never|hardly|from being)\b", after)
    return bool(
        _PHRASAL_VERB.search(before)
        and re.match(r" (?:out\b(?! on| in)|(?:off|from) \w+ (?:table(?<!from the table)|list))", after)
    )
