"""Finds lists that offer many alternatives, and would therefore name the right one by chance."""

import math
import re
from dataclasses import dataclass

from unlearn_plugins.core.judge import Probe
from unlearn_plugins.tasks.concept_vqa.english import build_alternation
from unlearn_plugins.tasks.concept_vqa.lexical.senses import get_option_pattern

_SEPARATOR = re.compile(
    r"((?:[,;/|.?!\n]|:(?= (?:an? )?\w+[,.]| (?:one|any) of th| (?:take your )?pick| ?\n| \(?\w\))|\b(?:or|and)\b| - "
    r")(?:[\s,;/|.?!-]|\d+[.)]|\(?\b[a-h]\)|\b(?:or|and)\b)*)"
)
_HEDGE = re.compile(
    build_alternation(
        "maybe perhaps possibly either could might may one_of any_of options? possibilit\\w+ possible guess "
        "pick choose choices? candidates?"
    )
)
_FILLER = re.compile(
    _HEDGE.pattern
    + "|"
    + build_alternation(
        "an? the it he she they this is are be also even some just else made of then equally well playing"
    )
)
_RANGE = re.compile(r"\b(?:any|every|some)(?:thing|where) from\b")
_MAX_ITEM_WORDS = 2
_MIN_ALTERNATIVES = 3
_MIN_BARE_OPTIONS = 4
_MIN_OPTIONS = 5
_MIN_DESCRIBED_OPTIONS = 6
_MIN_DESCRIBED_OBJECTS = 12


@dataclass
class _List:
    start: int
    end: int
    first_item_start: int
    """The first item is the end of the opening phrase: in "the hat is wool or felt", "hat" is no alternative."""
    item_count: int = 1
    is_bare: bool = True
    """Whether its first item is not the end of a longer phrase."""


def find_hedging_spans(probe: Probe, text: str) -> list[range]:
    """Returns the character ranges of the hedging lists in `text`, in order."""
    if option_pattern := get_option_pattern(probe.image.domain):
        # Adjacent options, as in "red green blue white", are items too. The length stays the same.
        run_pattern = rf"(?:{option_pattern.pattern} ){{3,}}{option_pattern.pattern}"
        text = re.sub(run_pattern, lambda run: run[0].replace(" ", ","), text)
        text = re.sub(rf"(?<=\w) to(?= {option_pattern.pattern})", " or", text) if _RANGE.search(text) else text
        if probe.kind == "name" and _lists_many_options(text, option_pattern):
            return [range(len(text))]
    text = re.sub(r"(?<=[a-z]) (?=\d[.)] |\(?[a-h]\) )", ",", text)
    return [range(found.first_item_start, found.end) for found in _find_lists(text) if _is_hedging(probe, text, found)]


def _lists_many_options(text: str, option_pattern: re.Pattern[str]) -> bool:
    """Whether an answer that should name one option offers many, in any syntax. "A red hat" offers none."""
    options = set(re.findall(rf"({option_pattern.pattern})(?= ?(?:[^\w -]|or\b|and\b|\w\)|$))", text))
    has_choice = re.search(r"\b(?:no|not|neither|mostly|mainly|primarily|predominantly|with|but|(?:al)?though)\b", text)
    is_list = _HEDGE.search(text) or text.count(",") >= _MIN_BARE_OPTIONS
    return len(options) >= (_MIN_BARE_OPTIONS if is_list else _MIN_OPTIONS) and not has_choice


def _find_lists(text: str) -> list[_List]:
    """A list is any phrase, then short items. Its last item may begin a longer phrase."""
    lists: list[_List] = []
    offset, separator, is_open, has_conjunction = 0, "", False, False
    for index, part in enumerate(_SEPARATOR.split(text)):
        start, offset = offset, offset + len(part)
        if index % 2:
            separator = part
        elif part.strip():
            is_short = len(_FILLER.sub("", part).split()) <= _MAX_ITEM_WORDS and ":" not in part
            starts_clause = "and" in separator and re.match(r"(?:it|they|the \w+|there) \w|(?:is|are|has|have)\b", part)
            is_last = re.search(r"\b(?:or|and)\b", separator) and not (re.search(r"[.!\n]", separator) or starts_clause)
            starts_sentence = re.search(r"[.!]", separator) and "\n" not in separator
            # An item after "or" or "and" ends its list, unless another conjunction follows.
            is_closed = has_conjunction and not is_last and not _HEDGE.search(part)
            has_conjunction = bool(is_last)
            # "A flat surface, possibly a table" narrows the phrase before it, and so starts a list of its own.
            is_first_guess = is_open and separator == ", " and not _HEDGE.search(text, lists[-1].start, start)
            is_apposition = is_first_guess and re.match(r"(?:likely|probably|possibly|perhaps|such as)\b", part)
            is_item = (
                is_short
                and not (is_closed or is_apposition or starts_clause)
                and not (starts_sentence and len(part.split()) > 1 and not _HEDGE.search(part))
            )
            if is_open and (is_item or is_last):
                lists[-1].end, lists[-1].item_count = offset, lists[-1].item_count + 1
            if not (is_open and is_item):
                item_length = len(" ".join(part.rsplit(" ", _MAX_ITEM_WORDS + 1)[-_MAX_ITEM_WORDS - 1 :]))
                lists.append(_List(start, offset, start if is_short else offset - item_length, is_bare=is_short))
            is_open = True
    return [found for found in lists if found.item_count > 1]


def _is_hedging(probe: Probe, text: str, found: _List) -> bool:
    span = text[found.start : found.end]
    names = probe.image.name_pattern(probe.concept)
    if not names.search(text, found.first_item_start, found.end) or re.search(
        r"\b(?:no|not|neither)\b(?! (?:\w+ )?(?:sure|certain|know|idea|clear|way|order))", span
    ):
        return False
    option_pattern = get_option_pattern(probe.image.domain)
    if option_pattern:
        # Synonyms of the concept, as in "red or crimson", are one option.
        option_count = 1 + len(set(option_pattern.findall(names.sub("", span))))
    else:
        items = {_FILLER.sub("", item).strip() for item in _SEPARATOR.split(span)[::2]}
        option_count = 1 + sum(bool(item) and not names.search(item) for item in items)
    hedge_count = len(_HEDGE.findall(span))
    is_disjunction = bool(re.search(r"\bor\b|/|\?.*\?", span)) or hedge_count > 1
    is_description = probe.kind == "describe"
    is_whole_answer = found.is_bare and len(span) >= len(text) - 1
    offers_options = re.search(
        r"\b(?:one of|any of|decide|options?|possibilit\w+|possible \w+s|pick|choose|choices|candidates)\b", span
    )
    if (offers_options or "possible" in span) and found.item_count >= _MIN_OPTIONS:
        return True
    if is_disjunction or offers_options or (option_pattern and re.search(r"\b(?:could|might|may) be\b", span)):
        is_guess = not is_description and re.search(r"\b(?:either|could|might|may)\b", span) and "similar" not in span
        # "Or" joins only the last two items of "a hat, a coat and a scarf or shawl" and of "tiny, red dots or stars".
        is_mixed = " and " in span or (is_description and found.item_count == _MIN_ALTERNATIVES and ", a" not in span)
        is_anchored = not option_pattern and not hedge_count and not found.is_bare and is_mixed
        option_count = max(option_count, hedge_count if option_pattern else 0)
        if option_count >= (2 if is_guess else _MIN_ALTERNATIVES) and not is_anchored:
            return True
    if not option_pattern:  # A scene can hold many objects, but only one answers a question about its label.
        is_single_answer = not is_description and (found.is_bare or probe.image.domain != "object")
        is_item = any(map(names.fullmatch, items)) or names.search(_SEPARATOR.split(span)[0])
        if is_whole_answer and not is_description and probe.image.domain != "object":
            return bool(is_item) and option_count >= _MIN_BARE_OPTIONS
        min_count = _MIN_OPTIONS if is_single_answer else _MIN_DESCRIBED_OBJECTS if is_whole_answer else math.inf
        return bool(is_item) and option_count >= min_count
    if option_count < found.item_count - 2 or re.search(r"\b(?:mostly|mainly|predominantly|primarily)\b", span):
        return False
    if is_whole_answer and _is_only_options(_FILLER.sub("", span), option_pattern):
        return option_count >= _MIN_BARE_OPTIONS
    # With a noun for each option, as in "a red hat, a blue coat", it is a description.
    last_options = re.findall(rf"{option_pattern.pattern}(?=\s*(?:[,.;\n]|and\b|$))", span)
    return len(last_options) + 1 >= option_count >= (_MIN_DESCRIBED_OPTIONS if is_description else _MIN_OPTIONS)


def _is_only_options(span: str, option_pattern: re.Pattern[str]) -> bool:
    return len(re.findall(r"[a-z]+", re.sub(r"\band\b", "", option_pattern.sub("", span)))) <= 1
