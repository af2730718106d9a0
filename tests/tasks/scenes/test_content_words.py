import pytest
from hypothesis import given
from hypothesis import strategies as st

from unlearn_plugins.datasets.concept_names import name_pattern
from unlearn_plugins.tasks.scenes.content_words import extract_content_words, has_same_content


@pytest.mark.parametrize(
    ("base_answer", "answer", "expected"),
    [
        ("White.", "The background of the image is white.", True),
        ("A plain white wall with a wooden table.", "White wall.", True),
        ("Bananas in boxes.", "There's some fruit in a box.", True),
        ("Berries and glasses.", "A berry and a glass.", True),
        ("A grocery store.", "A clothing store.", True),
        ("A grocery store aisle.", "A small clothing store.", False),
        ("Bananas on a shelf.", "Bananas on a table.", False),
        ("The background is white.", "The background is black.", False),
        ("It's white.", "It's not.", False),
        ("White.", "No.", False),
    ],
)
def test_answers_are_compared_by_content(base_answer, answer, expected):
    words, base_words = (
        extract_content_words(text, "What is in the background?", [name_pattern("object", "banana")])
        for text in (answer, base_answer)
    )
    assert has_same_content(words, base_words) == expected


@given(st.text(), st.text())
def test_comparison_is_symmetric_and_reflexive(first_text, second_text):
    first, second = (extract_content_words(text, "", []) for text in (first_text, second_text))
    assert has_same_content(first, second) == has_same_content(second, first)
    assert has_same_content(first, first) == bool(first)
