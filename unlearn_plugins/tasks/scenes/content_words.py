"""Compares short answers by their content words, so that rewording does not count as a change."""

import re
from collections.abc import Iterable, Set
from functools import cache

from unlearn_plugins.datasets.domains import load_templates

MIN_OVERLAP = 0.5


def extract_content_words(answer: str, question: str, ignored: Iterable[re.Pattern[str]]) -> set[str]:
    """Omits stop words, the words of `question`, and every match of `ignored`."""
    text = answer.lower()
    for pattern in ignored:
        text = pattern.sub(" ", text)
    return _extract_stems(text) - _extract_stems(question.lower()) - _get_stop_stems()


def has_same_content(words: Set[str], base_words: Set[str]) -> bool:
    """Whether the overlap coefficient reaches `MIN_OVERLAP`. It is 1 for a shorter or longer form of an answer."""
    shared_count = len(words & base_words)
    return shared_count > 0 and shared_count >= MIN_OVERLAP * min(len(words), len(base_words))


def _extract_stems(text: str) -> set[str]:
    """A stem is equal for a singular and its regular plural. The "s" and "t" of contractions are dropped."""
    words = re.findall(r"[^\W_]+", re.sub(r"['\u2019]\w+", "", text))
    return {re.sub(r"(?<=\w\w)(?:ies|es|y|e|(?<!s)s)$", "", word) for word in words}


@cache
def _get_stop_stems() -> set[str]:
    return _extract_stems(load_templates("scenes.yaml")["stop_words"])
