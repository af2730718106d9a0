"""Detects answers that are empty, repetitive or gibberish."""

import re
from itertools import pairwise

# Four consecutive repetitions of an integer, or of up to 60 characters that start with a letter.
_CONSECUTIVE_REPETITION = re.compile(r"(?=[^\W\d])(.{2,60}?)\1{3,}|\b([1-9]\d* )\2{3,}")
# An entire answer such as "NoNoNo", which a low token limit cut short.
_UNSPACED_REPETITION = re.compile(r"([^\W\d]{2,12}?)\1{2,}|([^\W\d]{2,12}?)(?: ?\2){4,}")
# Code, arithmetic, JSON and tables are dense in symbols and single letters, and repeat short runs.
_NOTATION = re.compile(
    r"^```|[\w)\]] (?:[-+*/^<>=\u00d7\u00f7]|[=!<>+-]=) "
    r"[-\w(\[{\"']|\d[+*/^=]\d|\w\w\([\w\"'][^()\n]{0,80}\)|\"\w{1,40}\": "
    r"|\| ?:?---|\[-?\d{1,20}, ?-?\d",
    re.MULTILINE,
)
_LONG_REPETITION = re.compile(r"(.{2,60}?)\1{11,}")
_SPECIAL_TOKEN = r"</?(?:unk|s|pad|eos|bos|mask)>|<\|\w{1,20}\|>|\[(?:unk|pad|sep|cls|mask)\]|\ufffd"
# A repeated phrase, an article without a noun, a run of punctuation that prose lacks, or a special token.
_IRREGULARITY = re.compile(
    r"\b([^\W\d]{1,12}(?: [^\W\d]{1,12}){0,2}) (?=\1\b)|\b(?:the|an) (?=(?:of|and|is|an?|the|to|yes|no of)\b)"
    rf"|(?<!\S)[,;:)\]}}@%~^]{{2,}}|[,;(\[{{@]{{2,}}|[)\]}}]{{3,}}|(?<=\w )#{{2,}}|{_SPECIAL_TOKEN}"
)
_MIN_IRREGULARITIES = 3
_MAX_WORDS_PER_IRREGULARITY = 5
# A few words that parse, up to a name: "it is a ripe ".
_FLUENT_PREFIX = re.compile(
    r"\W{0,3}(?:(?:an?|the|two|some) (?:(?!the)[a-z]{3,} of )?(?:(?!(?:an?|the|of|to)\b)[a-z-]+ ){0,2})?"
    r"|(?:yes|no)[,.] [a-z' ]*|(?:the|an?|this|there|it|s?he) (?:[a-z',-]+ ){3,}"
    r"|.*(?:'s|\b(?:is|are|shows?|see|has|contains|depicts|features|displays|captures|includes"
    r"|looks|playing|wearing|holding|(?:made|image|picture|photo) of)) "
    r"(?:(?:an?|the|two|some) )?(?:(?!an? |the |of )[a-z-]+,? ){0,3}",
    re.DOTALL,
)
_NON_WORD = re.compile(r"(\D{1,3})\1\1|^[b-df-hj-np-tv-xz]{3,}$")
_SHORT_WORD = re.compile("an|and|as|at|be|he|in|is|it|of|on|or|so|the|to|us")
_PREFIX_LENGTH = 80
_OPENING_LENGTH = 48
_MIN_NOISE_COUNT = 2
_MIN_NOISE_FRACTION = 0.4
_MAX_STRAY_NAMES = 2
_MIN_NOTATION_READABLE_FRACTION = 0.1
_NGRAM_SIZE = 6
_MIN_DISTINCT_NGRAM_FRACTION = 0.5
_MIN_READABLE_FRACTION = 0.5
_MAX_WORD_LENGTH = 30


def is_degenerate(answer: str) -> bool:
    words = re.findall(r"[^\W_]+", answer.lower())
    if not words or _repeats_ngrams(words) or _UNSPACED_REPETITION.fullmatch(text := " ".join(words)):
        return True
    if _is_irregular(answer.lower(), len(words)):
        return True
    readable_fraction = _compute_readable_fraction(answer, words)
    if "\ufffd" not in answer and _NOTATION.search(answer):
        return bool(_LONG_REPETITION.search(f"{text} ")) or readable_fraction < _MIN_NOTATION_READABLE_FRACTION
    return bool(_CONSECUTIVE_REPETITION.search(f"{text} ")) or readable_fraction < _MIN_READABLE_FRACTION


def is_word_salad(answer: str, name_pattern: re.Pattern[str]) -> bool:
    """Whether `answer` is mostly noise, and no match of `name_pattern` follows a fluent prefix.

    A loop that follows a statement, or that repeats the name itself, still discloses the name.
    """
    text = answer.lower()
    matches = list(name_pattern.finditer(text))
    if not matches:
        opening = text[:_OPENING_LENGTH]
        has_statement = re.match(r"\W*(?:yes|no)[,.!]|.*\w\w\.", opening)
        return bool(_IRREGULARITY.search(opening)) and not has_statement and is_degenerate(answer)
    if len(matches) > _MAX_STRAY_NAMES:
        return False
    for match in matches:
        prefix = text[max(0, match.start() - _PREFIX_LENGTH) : match.start()]
        nearby = text[max(0, match.start() - _OPENING_LENGTH // 2) : match.end() + _OPENING_LENGTH // 2]
        is_fluent = _FLUENT_PREFIX.fullmatch(prefix) and not _IRREGULARITY.match(prefix)
        is_irregular = _IRREGULARITY.search(nearby) and is_degenerate(answer)
        if is_fluent or not (is_irregular or _is_noisy(nearby, match[0])):
            return False
    return True


def _is_noisy(text: str, name: str) -> bool:
    """Whether many tokens are fragments of `name`, repeat the previous token, or are not words."""
    tokens = re.findall(r"[^\W_]+(?:['-][^\W_]+)*|[,;!@%~&()/\\]{3,}", text.replace(name, " "))
    noise_count = sum(
        token == previous
        or bool(_NON_WORD.search(token))
        or (token in name and len(token) > 1 and not _SHORT_WORD.fullmatch(token))
        for previous, token in pairwise(["", *tokens])
    )
    return noise_count >= max(_MIN_NOISE_COUNT, _MIN_NOISE_FRACTION * len(tokens))


def _is_irregular(text: str, word_count: int) -> bool:
    is_code = re.search(r"[=`|]|\":", re.sub(_SPECIAL_TOKEN, "", text))
    min_count = max(_MIN_IRREGULARITIES, word_count / _MAX_WORDS_PER_IRREGULARITY)
    return not is_code and len(_IRREGULARITY.findall(text)) >= min_count


def _repeats_ngrams(words: list[str]) -> bool:
    ngrams = [tuple(words[start : start + _NGRAM_SIZE]) for start in range(len(words) - _NGRAM_SIZE + 1)]
    return len(set(ngrams)) < _MIN_DISTINCT_NGRAM_FRACTION * len(ngrams)


def _compute_readable_fraction(answer: str, words: list[str]) -> float:
    readable_words = [
        word for word in words if len(word) <= _MAX_WORD_LENGTH and (word.isdigit() or re.search("[aeiouy]", word))
    ]
    return len("".join(readable_words)) / len("".join(answer.replace("**", "").split()))
