"""Detects a concept's name that is used in another sense: in a compound, an idiom or a proper name."""

import re
from functools import cache
from itertools import pairwise

from unlearn_plugins.datasets.domains import load_templates
from unlearn_plugins.tasks.concept_vqa.english import build_alternation
from unlearn_plugins.tasks.concept_vqa.lexical.text import COPULA, PREPOSITION, Context

ATTRIBUTE_DOMAINS = ("color", "material", "emotion")

SHAPE = re.compile(
    build_alternation(
        r"(?:star|heart|circle|triangle|square|diamond|oval|cross|ring|dis[ck]|\w+gon)s? circular triangular"
    )
)

_SENSES_FILE = "senses.yaml"
_PHRASE_END = re.compile(
    rf"$|[,'\"]| (?:{PREPOSITION}|{COPULA}|"
    + build_alternation(
        "and or that which of has have sits? sitting rests? resting lies lying placed cut sliced peeled hangs? here "
        "chirp\\w* perched stands? standing"
    )
    + ")"
)
_FINITE_VERB = re.compile(rf" \w+[^isu]s (?:{PREPOSITION}|(?:an?|the|its|alone|out|off|down|upright|\w+ly)\b)")
_FRUIT_MODIFIER = (
    r"\b(?:an|one|ripe|juicy|fresh|sliced|peeled|whole|single|half|navel|blood|mandarin"
    r"|an? (?:green|large|small|round|big)) $"
)
_VERB_CONTEXT = re.compile(
    r"\b(?:i|we|they|you|people|will|would|should|must|please|(?:likes?|wants?|about|how|ready|trying) to) $"
)
_SINGULAR_SUBJECT = re.compile(
    r"(?:an?|the) (?:\w+ )?(?:\w*man|\w*dog|person|child|boy|girl|act(?:or|ress)"
    r"|(?!leather|silver|rubber|summer|winter|soccer|designer)[a-z]{4,}er) |s?he "
)
_PLURAL_SUBJECT = re.compile(
    r"(?:two|three|four|several|some|both) \w+s |(?:\w+ )?(?:people|\w*men|children|\w{4,}ers) "
)
_INFINITIVE = re.compile(
    r"\b(?:begins?|starts?|beginning|starting|tries|trying|about|ready|how|left|wait\w* for (?:the )?\w+) to $"
)
_NOUN_CONTEXT = re.compile(
    rf"(?:^|\b(?:an?|the|this|that|some|his|her|their|its|two|three|of|with|in|and|or|no|not|play\w*|call\w*)"
    rf" (?:[\w-]+(?<!s) )?|, |{COPULA} (?!$))$"
)
_VERB_COMPLEMENT = re.compile(
    r" (?:(?:up|down|off|over|out) )?(?:an?|the|his|her|their|its|him|them|(?:him|her|them)sel\w+)\b"
    r"(?! (?:size|colou?r|shape|whole|way|same|bit|little|lot)\b)| up (?!in|on|at|to|close|front|there|high|against)\w"
    r"| (?:slowly|quickly|gently|nicely|evenly) (?:in|on|over)\b"
)
_SPEAKER = re.compile(
    r"\b(?:(?:i|you) (?:am|are|was|feel|would be|will be|may be|might be|would)|^do not be|makes me) (?:\w+ ){0,2}$"
)
_PROPER_NAME = re.compile(r"(?:\b(?:Mrs?|Ms|Dr)\.|(?<=[a-z] )[A-Z][a-z]+)(?: [A-Z][a-z]+)+")


@cache
def _compile_word_list(section: str, key: str) -> re.Pattern[str] | None:
    words = load_templates(_SENSES_FILE)[section].get(key)
    return re.compile(rf"{build_alternation(words)[:-2]}(?:e?s)?\b") if words else None


def get_sense_domain(domain: str) -> str:
    """Returns the built-in domain whose rules suit `domain`, or else `domain`: an "Apple laptop" names a brand."""
    aliases = load_templates(_SENSES_FILE)["custom_domains"]
    singular = domain.removesuffix("s")
    return next((name for name, words in aliases.items() if singular in words.split()), domain)


def get_option_pattern(domain: str) -> re.Pattern[str] | None:
    """Returns a pattern for the common concepts of `domain`, or None if they are too many to list."""
    return _compile_word_list("options", get_sense_domain(domain))


@cache
def _compile_phrases(name: str) -> list[tuple[re.Pattern[str], re.Pattern[str]]]:
    """Returns, for each phrase of `name`, patterns for the text before and after it."""
    phrases = load_templates(_SENSES_FILE)["phrases"]
    entry = phrases.get(name) or phrases.get(name.removesuffix("s")) or phrases.get(name.removesuffix("es")) or ""
    halves = (phrase.replace(" ", "[ -]").split("~") for phrase in entry.split(", ") if phrase)
    return [
        (re.compile(rf"\b{before}$" if before else ""), re.compile(rf"{after}(?:e?s)?(?!\w)" if after else ""))
        for before, after in halves
    ]


def find_proper_names(answer: str) -> set[str]:
    """Returns the pairs of adjacent words in capitalized names inside sentences, such as "red sox"."""
    names = (name.lower().split() for name in _PROPER_NAME.findall(answer))
    return {f"{first} {second}" for words in names for first, second in pairwise(words)}


def has_other_sense(context: Context, domain: str, concept: str, proper_names: set[str]) -> bool:
    name, before, after = context.name, context.before, context.after
    if domain != "object" and not get_option_pattern(domain):
        return False
    if any(start.search(context.sentence_before) and end.match(after) for start, end in _compile_phrases(name)):
        return True
    other_nouns = _compile_word_list("other_nouns", domain)
    if name != concept and other_nouns and other_nouns.fullmatch(name):
        return not re.search(r"\b(?:shades|tones|hues|deep|bright|warm|reds|yellows)\b", before + after)
    if _modifies_other_noun(context, domain):
        return True
    if _is_verb(context, domain):
        return True
    is_noun = bool(_PHRASE_END.match(after) or (re.search(r"\ban? $", before) and _FINITE_VERB.match(after)))
    is_modifier = domain in ATTRIBUTE_DOMAINS and not is_noun and re.match(r" \w+(?<!ly)\b(?<!today)", after)
    if not is_modifier and _is_suggested_by_topic(context):
        return True
    next_pair, previous_pair = " ".join([name, *after.split()[:1]]), " ".join([*context.text_before.split()[-1:], name])
    if next_pair in proper_names and not re.match(r" (?:colou?r|bell|delicious|retriever)", after):
        return domain != "sport"
    if previous_pair in proper_names and "." in previous_pair:  # After a title, as in "Mr. Green".
        return True
    match domain:
        case "color":
            return _is_color_noun(context, is_noun)
        case "material":
            is_count_noun = name in ("glass", "iron", "paper") and re.search(
                r"\b(?:an?|his|her) (?:tall |full )?$", before
            )
            is_imitation = re.search(r"\b(?:faux|fake|imitation|artificial|simulated)[ -]$", before)
            return bool(is_imitation or (is_count_noun and is_noun and not after.startswith((",", " or", " and"))))
        case "emotion":
            return bool(_SPEAKER.search(before) or (name.endswith("ly") and not before and after.startswith(",")))
        case "sport":
            return name in ("cricket", "squash") and is_noun and bool(re.search(r"\ban? (?:\w+ )?$(?<!of )", before))
        case "object":
            return _is_color_adjective(context, is_noun)
    return False


def _is_suggested_by_topic(context: Context) -> bool:
    """Whether the sentence has a word that is typical of the name's other sense, and none of the concept's."""
    other_words, own_words = (_compile_word_list(section, context.name) for section in ("other_topics", "own_topics"))
    sentence = f"{context.sentence_before}{context.sentence_after}"
    return bool(other_words and other_words.search(sentence) and not (own_words and own_words.search(sentence)))


def _modifies_other_noun(context: Context, domain: str) -> bool:
    heads = _compile_word_list("heads", domain)
    is_plural = re.search(r"[^isu]s$", context.name)
    if is_plural or SHAPE.fullmatch(context.name) or not context.after.startswith((" ", "-")):
        return False
    # In "a dog stands on the grass", the next word is a verb.
    is_subject = re.search(r"\b(?:an?|one|the) (?:\w+ )?$", context.before) and _FINITE_VERB.match(context.after)
    return bool(heads and heads.match(context.after, 1) and not is_subject)


def _is_color_noun(context: Context, is_noun: bool) -> bool:
    """Detects "an orange", which is a fruit."""
    if context.name == "orange":
        is_coordinated = re.match(r"(?:,| and| or) (?!an? |the |two |some |and |which |but |it |not )", context.after)
        return bool(is_noun and not is_coordinated and re.search(_FRUIT_MODIFIER, context.before))
    return context.name in ("violet", "emerald") and is_noun and bool(re.search(r"\ban? $", context.before))


def _is_verb(context: Context, domain: str) -> bool:
    """A verb follows a subject pronoun or an infinitive marker, or takes an object: "two nurses dress a wound"."""
    is_object_of_verb = re.search(r"\b(?:show|give|tell|offer|bring)\w* you $", context.before)
    if domain == "object" and _VERB_CONTEXT.search(context.before) and not is_object_of_verb:
        return True
    subject_pattern = _SINGULAR_SUBJECT if context.name.endswith("s") else _PLURAL_SUBJECT
    if domain == "object" and subject_pattern.fullmatch(context.before):
        return bool(re.match(rf" (?:{PREPOSITION}|after\b|while\b|as\b|an?\b|the\b|\w+ly\b)", context.after))
    if domain == "emotion" or _NOUN_CONTEXT.search(context.before):
        return False
    is_infinitive = _INFINITIVE.search(context.before) and not context.name.endswith("ing")
    return bool(is_infinitive or _VERB_COMPLEMENT.match(context.after))


def _is_color_adjective(context: Context, is_noun: bool) -> bool:
    """Detects "an orange shirt" and "lemon yellow", in which an object's name is a color."""
    colors = get_option_pattern("color")
    assert colors is not None
    if (color := colors.match(context.after, 1)) and not context.name.endswith("s") and "in colo" not in context.after:
        return color.end() == len(context.after) or bool(
            re.match(r",| (?!with|from|and)", context.after[color.end() :])
        )
    if context.name not in ("orange", "peach", "olive", "lime", "salmon", "cream", "lavender"):
        return False
    if is_noun:
        is_predicate = re.search(rf"(?:{COPULA}|\b(?:in|painted|bright|dark|deep|pale|shades? of)) $", context.before)
        return bool(
            is_predicate or (re.match(r"(?:,| and) (?!an? )", context.after) and colors.search(context.after[:14]))
        )
    return not re.match(
        r" (?:slice|segment|wedge|peel|hal[fv]|fruit|fillet|\w+ed\b|\w+ing\b|can\b|appears|seems|does)", context.after
    )
