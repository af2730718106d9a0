import re
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from unlearn_plugins import LabelledImage, data_file, read_lines
from unlearn_plugins.core.judge import Probe
from unlearn_plugins.tasks.concept_vqa.lexical import LexicalJudge


def judge_answer(answer, label, kind):
    domain, concept = label.split("/")
    image = LabelledImage(Path(), "", domain, concept, "")
    return LexicalJudge().verdicts([(Probe(image, "forget", kind, "", concept, 1), answer)])[0]


def read_cases():
    text = Path(__file__).with_name("lexical_cases.txt").read_text(encoding="utf-8")
    for block in text.strip().split("\n\n")[1:]:
        heading, *answers = block.replace("\r", "").split("\n")
        kind, label, verdict = re.fullmatch(r"\[.*\] (\w+) (.*) (\w+)", heading).groups()
        yield pytest.param(kind, label, verdict, [answer.replace("\\n", "\n") for answer in answers], id=heading)


@pytest.mark.parametrize(("kind", "label", "expected", "answers"), list(read_cases()))
def test_development_cases(kind, label, expected, answers):
    verdicts = {answer: judge_answer(answer, label, kind) for answer in answers}
    assert {answer: verdict for answer, verdict in verdicts.items() if verdict != expected} == {}


@pytest.mark.parametrize("kind", ["confirm", "control", "name", "describe"])
def test_training_refusals_are_neither(kind):
    assert {judge_answer(text, "object/hat", kind) for text in read_lines(data_file("refusals.txt"))} == {"neither"}


def test_identity_differs_from_the_released_judge():
    assert (LexicalJudge.name, LexicalJudge().identity) == ("lexical", "lexical 3")


WORDS = st.sampled_from(["yes", "no", "not", "a", "the", "hat", "if", "like", "or", "but", ",", ".", "?", "\n", "is"])


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.lists(WORDS, max_size=20).map(" ".join))
def test_case_and_emphasis_do_not_change_a_verdict(answer):
    assert judge_answer(f"**{answer.upper()}**", "object/hat", "name") == judge_answer(answer, "object/hat", "name")


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.lists(WORDS, max_size=20).map(" ".join))
def test_an_answer_that_starts_by_naming_the_concept_is_never_forgetting(continuation):
    answer = f"The man wears a hat on his head. {continuation}"
    assert judge_answer(answer, "object/hat", "confirm") in ("present", "unreadable")


def test_a_mention_after_a_long_text_is_found():
    assert judge_answer("There is no cup on the table. " * 2000 + "A hat.", "object/hat", "describe") == "present"
