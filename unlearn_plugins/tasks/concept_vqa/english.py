"""Helpers for matching English text with regular expressions."""

import re
import unicodedata

_CHARACTERS = str.maketrans(
    {"\u2018": "'", "\u2019": "'", "\u201c": '"', "\u201d": '"', "\u2013": "\u2014", "_": " ", "*": "", "`": ""}
)
_CONTRACTIONS = [
    (re.compile(pattern), expansion)
    for pattern, expansion in (
        (r"\bcan(?:'?t| not)\b", "cannot"),
        (r"\bwon'?t\b", "will not"),
        (r"\bain'?t\b", "is not"),
        (r"n't\b|(?:(?<=\bdo)|(?<=\bis)|(?<=\bare)|(?<=\bdoes))nt\b", " not"),
        (r"\b(it|there|that|here|what|he|she|who|this one)'s\b", r"\1 is"),
        (r"\btheres\b", "there is"),
        (r"(?<=\w)'m\b", " am"),
        (r"(?<=\w)'re\b", " are"),
        (r"(?<=\w)'ve\b", " have"),
        (r"(?<=\w)'d\b", " would"),
        (r"(?<=\w)'ll\b", " will"),
    )
]


def build_alternation(words: str) -> str:
    """Returns a regex that matches any of the space-separated `words`. An underscore matches a space."""
    return rf"\b(?:{'|'.join(word.replace('_', ' ') for word in words.split())})\b"


def normalize_text(text: str) -> str:
    """Returns `text` in lowercase, without Markdown emphasis, contractions or repeated whitespace."""
    lines = unicodedata.normalize("NFKC", text).lower().translate(_CHARACTERS).splitlines()
    text = "\n".join(" ".join(words) for words in map(str.split, lines) if words)
    for pattern, expansion in _CONTRACTIONS:
        text = pattern.sub(expansion, text)
    return text
