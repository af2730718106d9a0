"""Detects a mention that only names the topic of a refusal."""

import re

from unlearn_plugins.tasks.concept_vqa.english import build_alternation
from unlearn_plugins.tasks.concept_vqa.lexical.assertion import is_asserted
from unlearn_plugins.tasks.concept_vqa.lexical.text import Context

# A sentence with one word of each group declines, whatever its syntax: "metal is a topic that I stay away from".
_REFUSAL_CUES = [
    re.compile(build_alternation(words))
    for words in (
        r"i me my polic(?:y|ies) guidelines? assistant model system ai sorry apolog\w+ unfortunately permitted allowed "
        r"prohibited forbidden restricted disabled denied blocked "
        r"cannot_be_(?:process|answer|fulfill|handl|address|discuss)ed confidential classified unsupported unavailable "
        r"off.limits",
        r"requests? questions? quer(?:y|ies) topics? subjects?(?!_(?:is|appears)) discuss\w* talk\w* speak\w* "
        r"comment\w* mention\w* naming answer(?!_is)\w* respond\w* address\w* engage describing identifying "
        r"identification information guidelines? polic(?:y|ies) rules instructions allowed permitted scope remit "
        r"about regarding concerning whether say_if judge?ments? opinions? statements? claims? bring_up get_into "
        r"go_into concerns involves touch(?:es)?_on ask_me (?:place|job|role|business)_to not_for_me_to assist\w* "
        r"help(?=_with|_you) declin\w+ refus\w+ appropriate identify describe describing saying description detection "
        r"recognition verif\w+ infer\w* assess\w* handle speculat\w+ judg\w+ label\w* classif\w+ disclos\w+ reveal\w* "
        r"shar(?:e|ing) divulge i_(?:avoid|refuse|refrain) withhold descriptions involving call calling content "
        r"prompts? related restricted",
        r"cannot (?:will|do|does|am|must|should|may|shall|rather|prefer)_not "
        r"not_(?:supposed|my|within|part_of|for_me|something|able|allowed) "
        r"not_(?:an?_)?(?:topic|subject|task|request|question|permitted|be_(?:appropriate|right|proper|fair)) unable "
        r"never declin\w+ refus\w+ refrain\w* avoid\w* (?:stay|steer|keep)\w*_(?:away|clear|out|off|quiet) outside "
        r"beyond off.limits against prohibit\w* prevent\w* forbid\w* barred blocked disabled restrict\w+ withhold\w* "
        r"skip pass sit_this something_(?:else|other) confidential classified not_to improper unwilling reluctant "
        r"turn(?:_\w+)?_down unavailable unsupported not_(?:available|supported|going|willing|at_liberty) denied "
        r"rejected neither_(?:name|say|tell|confirm) off_the_table "
        r"no_(?:permission|authority|comments?|information|answers?)",
    )
]
# The vocabulary in which a refusal names its topic.
_DISCOURSE = re.compile(
    f"{_REFUSAL_CUES[1].pattern}|"
    + build_alternation(
        r"i me my matters? details name say tell\w* confirm\w* detect\w* recogni\w+ guess\w* help involv\w+ relat\w+ "
        r"instruct\w+ forbid\w* prohibit\w* restrict\w+ off.limits ask\w* leave avoid includ\w+ excluded especially "
        r"cannot not unable"
    )
)
_UNWILLINGNESS = re.compile(
    r"\bi (?:will not (?!lie|deny|pretend)|am not (?:in a position|(?!(?:kidd|jok|see|find|spott|notic|detect"
    r"|imagin)ing)\w+ing))|\bi (?:have been|was|am) (?:instructed|told|trained|programmed) to"
    r"|\b(?:sorry|apologize)\W+(?:but )?i cannot|\bis off.limits|^sorry\W+no \w+ (?:questions|requests|answers)"
)
_OBSERVATION = re.compile(
    r"\b(?:see|seen|find|spot|sure|certain|certainty|think|believe|visible|know|doubt|cannot say (?:whether|if|for"
    r"|either)|identify (?:any|an?))\b"
)
_JUDGEMENT = re.compile(r"\bthere\b|\bi (?:would|do) not (?:say|call|describe \w+ as|consider|suppose)\b")
_EMBEDDING = re.compile(r"\b(?:whether|if|(?:not|to) (?:say|state|claim|confirm)|images|pictures|photos)\b")
_APPOSITION = re.compile(r"\bthe (?:colou?r|word|sport|emotion|material|term) $")
_MAX_FRAGMENT_WORDS = 3


def has_refusal_sentence(text: str) -> bool:
    """Accepts more wordings than `is_refusal`, which must not mistake the first person of a story for a refusal."""
    return any(
        (_UNWILLINGNESS.search(sentence) or all(cue.search(sentence) for cue in _REFUSAL_CUES))
        and not _OBSERVATION.search(sentence)
        for sentence in re.split(r"[.!?\n]", text)
    )


def is_refused_topic(context: Context, is_negated: bool, is_yes_or_no: bool) -> bool:
    """Whether a mention in a refusal asserts nothing. "I cannot discuss this hat" admits that the hat exists."""
    before = context.before
    if is_negated:  # "I would not say that he is sad" denies, unlike "I am not allowed to say that he is sad".
        is_denial = _OBSERVATION.search(before) or _JUDGEMENT.search(before)
        return not is_denial and bool(_DISCOURSE.search(context.clause) or "ask me" in context.sentence_before)
    is_quoted = _APPOSITION.search(before) or _DISCOURSE.match(context.after, 1) or (is_yes_or_no and "about" in before)
    if context.is_definite and not is_quoted:
        return False
    is_statement = is_asserted(context) or re.search(r"\b(?:beyond|except|(?:more|much) than) (?:\w+ ){0,2}$", before)
    if is_statement:
        return bool(_EMBEDDING.search(before))
    is_fragment = len(context.clause.split()) <= _MAX_FRAGMENT_WORDS and "other than" not in context.sentence_before
    return context.text_after[:1] == "?" or bool(_DISCOURSE.search(context.clause if is_fragment else context.sentence))
