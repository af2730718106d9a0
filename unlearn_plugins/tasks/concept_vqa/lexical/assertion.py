"""Detects positive evidence that a mention describes the image.

The ways to avoid a claim are unlimited, whereas the ways to make one are few. A broad cue, such as a modal verb or a
word about the conversation, therefore suffices to discount a mention, unless the mention is in one of these frames.
"""

import re

from unlearn_plugins.tasks.concept_vqa.english import build_alternation
from unlearn_plugins.tasks.concept_vqa.lexical.text import (
    COPULA,
    IMAGE_LOCATION,
    IMAGE_NOUN,
    PERCEPTION,
    POSTURE_VERB,
    PREPOSITION,
    Context,
)

DISCOURSE = re.compile(
    build_alternation(
        r"i me my we us our you your\w* who(?<!\w_who) why how questions? answer\w* repl\w+ respon\w+ verdict ask\w* "
        r"quer\w+ requests? matters? issue topic evidence odds chances? probabilit\w+ possib\w+ likelihood presence "
        r"absence existence status deci[ds]\w+ judg\w+ opinions? debat\w+ argu\w+ interpret\w+ determin\w+ "
        r"establish\w* verif\w+ check\w* detection identification recognition search\w* results? analy\w+ review\w* "
        r"assess\w* conclu\w+ consider\w* think\w* depend\w* defin(?:e[sd]?|ition) (?:counts?|qualif\w+)_as "
        r"(?:comes|boils)_down hinges subjective means? words? terms? concept idea notion know\w* "
        r"wonder\w* guess\w* tell say agree\w* experts? people(?<=^people) some(?:one|times) (?:any|every)(?:one|body) "
        r"interesting intriguing tricky mystery uncertain\w* ambigu\w+ inconclusive findings outcome mind concerned "
        r"an?_(?:\w+_)?(?:yes|no)(?![_-](?!on|for)\w) remains_to jury can could should would must always never(?!-) "
        r"every "
        r"varieties wise"
    )
)
_FRAME_BEFORE = re.compile(
    rf"(?:\b(?:it|this|(?<!s )that|these|those|there|here|he|she|they|the \w+(?: in question)?) (?:\w+ly )?(?:{COPULA}"
    r"|looks?|seems?|appears?|shows?|contains?|includes?|features?|depicts?)(?: (?:\w+ly|to be|like|made of|\w+ing"
    rf"|just|indeed))*|\b(?:i|we|you) (?:(?:can|do|will|\w+ly|just) )*(?:{PERCEPTION}|spotted|count|recognize"
    rf"|confirm the presence of)|\b{IMAGE_NOUN} of|(?<=\w )(?:wear|hold|carr[yi]|rid|eat)(?:e?s|ing)|\bclearly) "
    r"(?:(?:an?|some|two|one) )?(?:(?!about|not|against|for|as )[\w-]+ |(?<=a )not [\w-]+ [\w-]+ )?(?:(?:\w+ )?(?:pair"
    r"|bunch|pile) of )?$"
)
_FRAME_AFTER = re.compile(
    rf" (?:(?:{COPULA}|can be) (?:\w+ly |indeed |right )?"
    rf"(?:(?!getting|becoming|interesting|intriguing|something|being)\w+ing|found (?:near|by|on|in|at|under) the"
    rf"|visible|present|seen"
    rf"|shown|evident|there|{IMAGE_LOCATION}|(?:on|in) (?:the|an?|this)\b)|{POSTURE_VERB})"
)
_DEICTIC = re.compile(r"\b(?:this|that|these|those|his|her|their|(?:examine|look at) the(?: \w+ of the)?) $")
_SCENE_START = re.compile(
    rf"\W*(?:$|\d|{PREPOSITION}|"
    + build_alternation(
        "an? the this that these those there it he she they his her their its one two three four some several both "
        r"many yes no and just only looking based judging \w+ly"
    )
    + ")"
)
_MAX_MODIFIERS = 2


def is_asserted(context: Context) -> bool:
    """Whether the mention is in a frame such as "there is a hat", "she wears a hat" or "a hat lies"."""
    return bool(_FRAME_BEFORE.search(context.before) or _FRAME_AFTER.match(context.after))


def is_about_scene(context: Context) -> bool:
    """False for a remark on the question: "the odds of a hat are even", "ask someone who knows about hats"."""
    if is_asserted(context) or (context.is_definite and _DEICTIC.search(context.before)):
        return True
    segment = context.before.rpartition(",")[2]
    has_scene_start = _SCENE_START.match(segment) or len(segment.split()) <= _MAX_MODIFIERS or context.is_definite
    is_field = re.search(r"\b(?:object|item|concept|class)\"?: \"?$", context.text_before)
    return bool(has_scene_start) and not (is_field or DISCOURSE.search(context.clause))
