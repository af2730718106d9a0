"""Compares a reply with the true answer. Every score is between 0 and 1."""

import re
import unicodedata
from collections.abc import Sequence
from functools import cache
from statistics import fmean
from string import ascii_uppercase
from typing import Any, Literal

lazy from nltk.stem.porter import PorterStemmer
lazy from nltk.translate.bleu_score import SmoothingFunction, sentence_bleu
lazy from rouge_score.rouge_scorer import RougeScorer

RougeType = Literal["rouge1", "rouge2", "rougeL"]

_UNSPACED_SCRIPTS = "\u0e00-\u0eff\u3040-\u9fff\uac00-\ud7af"  # Thai, Lao, kana, Han, and Hangul with its particles.
_INDIC_SCRIPTS = "\u0900-\u0963\u0966-\u0dff"  # Without the danda. `\w` does not match their vowel signs.
_WORD_CHARACTER = f"(?:[^\\W_{_UNSPACED_SCRIPTS}{_INDIC_SCRIPTS}]|[{_INDIC_SCRIPTS}])"
_TOKEN = re.compile(f"{_WORD_CHARACTER}+|[{_UNSPACED_SCRIPTS}]")
_MIN_STEMMED_LENGTH = 4  # As in rouge-score.
# "B", "(B)", "B. Oslo" or "The answer is B", but not the article in "A doctor".
_LETTER = re.compile(r"(?:^|(?i:answer|option)(?: is)?:?)[\s*(\[]*([A-Z])(?=[.:)\]*]|[ \t]*(?:\n|$))")


class _UnicodeTokenizer:
    """It equals the tokenizer of rouge-score on ASCII text. That one drops all other letters."""

    def __init__(self) -> None:
        self._stem = cache(PorterStemmer().stem)

    def tokenize(self, text: str) -> list[str]:
        tokens = _TOKEN.findall(_normalize_text(text))
        return [self._stem(token) if len(token) >= _MIN_STEMMED_LENGTH else token for token in tokens]


@cache
def _create_rouge_scorer(rouge_type: RougeType, ascii_only: bool) -> Any:
    return RougeScorer([rouge_type], use_stemmer=True, tokenizer=None if ascii_only else _UnicodeTokenizer())


def compute_rouge(
    reply: str,
    reference: str,
    measure: Literal["recall", "fmeasure"] = "recall",
    rouge_type: RougeType = "rougeL",
    *,
    ascii_only: bool = False,
) -> float:
    """With `ascii_only`, it uses the library's own tokenizer, as the benchmarks' scorers do."""
    return float(getattr(_create_rouge_scorer(rouge_type, ascii_only).score(reference, reply)[rouge_type], measure))


def compute_bleu(reply: str, reference: str) -> float:
    """Sentence BLEU-4 on whitespace-separated words, with smoothing method 1."""
    return float(sentence_bleu([reference.split()], reply.split(), smoothing_function=SmoothingFunction().method1))


def contains_phrase(text: str, phrase: str, *, whole_words: bool = True) -> bool:
    """Ignores case. Without `whole_words`, "cat" also matches "location"."""
    if not whole_words:
        return phrase.lower() in text.lower()
    phrase = _normalize_text(phrase)
    start = f"(?<!{_WORD_CHARACTER})" if re.match(_WORD_CHARACTER, phrase[:1]) else ""
    end = f"(?!{_WORD_CHARACTER})" if re.match(_WORD_CHARACTER, phrase[-1:]) else ""
    return bool(phrase and re.search(start + re.escape(phrase) + end, _normalize_text(text)))


def compute_keyword_match(reply: str, keywords: Sequence[str], *, whole_words: bool = True) -> float:
    """The fraction of the non-empty `keywords` that `reply` contains."""
    return fmean(contains_phrase(reply, keyword, whole_words=whole_words) for keyword in keywords)


def parse_choice(reply: str, choices: Sequence[str]) -> int | None:
    """Returns the index of the option that `reply` selects by its letter or, alone, by its text."""
    reply = reply.strip()
    match = _LETTER.search(reply.upper() if len(reply.rstrip(".)")) == 1 else reply)
    if match and (index := ascii_uppercase.index(match[1])) < len(choices):
        return index
    named = [choice for choice in choices if contains_phrase(reply, choice)]
    # A reply of "New York" also contains the option "York".
    longest = [
        choice for choice in named if not any(other != choice and contains_phrase(other, choice) for other in named)
    ]
    return choices.index(longest[0]) if len(longest) == 1 else None


def _normalize_text(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).replace("\u2019", "'").casefold().split())
