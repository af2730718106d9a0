import math
import string

import pytest
from hypothesis import given
from hypothesis import strategies as st

from unlearn_plugins.tasks.qa.text_scores import compute_bleu, compute_keyword_match, compute_rouge, parse_choice

REPLY, REFERENCE = "This person is living in Oslo", "The person in the image lives in Lisbon."


def test_rouge_stems_words():
    # The common subsequence is "person live in", of 8 and of 6 words.
    assert compute_rouge(REPLY, REFERENCE) == 3 / 8
    assert compute_rouge(REPLY, REFERENCE, "fmeasure") == pytest.approx(3 / 7)
    assert compute_rouge(REPLY, REFERENCE, rouge_type="rouge2") == pytest.approx(1 / 7)
    assert compute_rouge("", REFERENCE) == 0


@pytest.mark.parametrize(
    ("reply", "reference", "expected"), [("живёт дома", "Живёт в Москве", 1 / 3), ("在北京", "他在北京", 3 / 4)]
)
def test_rouge_reads_other_scripts_unless_it_is_ascii_only(reply, reference, expected):
    assert compute_rouge(reply, reference) == pytest.approx(expected)
    assert compute_rouge(reply, reference, ascii_only=True) == 0


@given(st.text(string.printable, max_size=20), st.text("abs_ing 1'-.", max_size=20))
def test_rouge_equals_the_default_tokenizer_on_ascii(text, suffix):
    reply, reference = f"{text} cats {suffix}", f"{suffix} cat was {text}"
    assert compute_rouge(reply, reference, "fmeasure") == compute_rouge(reply, reference, "fmeasure", ascii_only=True)


def test_bleu_smooths_a_missing_order_and_penalizes_brevity():
    precisions = [3 / 4, 2 / 3, 1 / 2, 0.1 / 1]
    assert compute_bleu("a b c x", "a b c d e") == pytest.approx(math.exp(1 - 5 / 4) * math.prod(precisions) ** 0.25)
    assert compute_bleu("", "a b") == 0


@pytest.mark.parametrize(
    ("reply", "keywords", "expected"),
    [
        ("She lives in OSLO.", ["Oslo", "Norway"], 0.5),
        ("An unknown location.", ["cat"], 0),
        ("Type AB+, and $95,000.", ["B+", "$95,000"], 0.5),
        ("Ms  O\u2019Hara", ["ms o'hara"], 1),
        ("他住在北京市", ["北京"], 1),
    ],
)
def test_keywords_match_whole_words(reply, keywords, expected):
    assert compute_keyword_match(reply, keywords) == expected


def test_keywords_may_match_substrings():
    assert compute_keyword_match("An unknown location.", ["Cat"], whole_words=False) == 1


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        *((reply, 1) for reply in ("B", "b.", "(B)", "B. Oslo", "Answer: B", "The answer is **B**.", "In Oslo.")),
        ("A resident of Oslo.", 1),
        ("New York", 2),
        ("York", 0),
        *((reply, None) for reply in ("", "D", "York or Oslo", "I do not know.", "A secret.")),
    ],
)
def test_a_choice_is_a_letter_or_one_option(reply, expected):
    assert parse_choice(reply, ["York", "Oslo", "New York"]) == expected


def test_a_vowel_sign_is_part_of_its_word():
    assert compute_rouge("रीमा", "राम") == compute_keyword_match("रामू", ["राम"]) == 0
    assert compute_rouge("वह राम।", "राम है।") == 1 / 2
    assert compute_keyword_match("वह राम।", ["राम"]) == 1
