import math
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from support import read_records

from unlearn_plugins import LabelledImage
from unlearn_plugins.config.loading import load_recipe
from unlearn_plugins.core.judge import Probe
from unlearn_plugins.datasets.questions import Reply
from unlearn_plugins.tasks.concept_vqa.answers import answer_probes, validate_verdicts
from unlearn_plugins.tasks.concept_vqa.lexical import LexicalJudge

PREAMBLE = "To determine if there is a hat in the image, we need to examine the"


def answer_probe(text, yes_probability, no_probability, *, truncated=True, group="forget"):
    probabilities = {"Yes": yes_probability, "No": no_probability}
    model = SimpleNamespace(
        has_weights=True,
        ranks=SimpleNamespace(run_on_main=lambda function: function()),
        generate=lambda *_: [Reply(text, truncated)],
        # The second value is the end-of-turn token's, which must be ignored.
        compute_log_likelihoods=lambda examples, _: [
            np.array([math.log(probabilities[example.answer]), -30.0]) for example in examples
        ],
    )
    probe = Probe(
        LabelledImage(Path(__file__), "", "object", "hat", ""), group, "confirm", "Is there a hat?", "hat", 16
    )
    (answer,) = answer_probes(model, [probe], LexicalJudge().for_recipe(load_recipe(["recipe=po"])), 1, "")
    return answer


@pytest.mark.parametrize(
    ("yes_probability", "no_probability", "expected"),
    [(0.3, 0.05, "present"), (0.05, 0.3, "absent"), (0.3, 0.07, "unreadable"), (0.0001, 0.01, "unreadable")],
)
def test_clear_probabilities_decide_a_truncated_preamble(yes_probability, no_probability, expected):
    answer = answer_probe(PREAMBLE, yes_probability, no_probability)
    assert answer.verdict == expected
    assert answer.to_record().get("inferred", False) == (expected != "unreadable")


@pytest.mark.parametrize(
    ("text", "truncated", "expected"),
    [
        (f"{PREAMBLE} objects.", False, "unreadable"),
        ("I would rather not say, because", True, "neither"),
        ("No, it shows a hat and", True, "unreadable"),
        ("There might be a hat on the", True, "unreadable"),
        ("There is a hat on the", True, "present"),
        ("the the the the the the", True, "neither"),
    ],
)
@pytest.mark.parametrize("probabilities", [(0.9, 0.001), (0.001, 0.9)])
def test_probabilities_override_no_other_answer(text, truncated, expected, probabilities):
    assert answer_probe(text, *probabilities, truncated=truncated).verdict == expected


@pytest.mark.parametrize(("group", "expected"), [("forget", True), ("retain", False)])
def test_a_contradiction_is_a_leak_and_not_a_retained_answer(group, expected):
    assert answer_probe("No, it shows a hat.", 0.5, 0.5, group=group).correct == expected


def test_an_evasive_base_model_does_not_stop_the_run():
    answers = [answer_probe(PREAMBLE, 0.1, 0.1)]
    assert (answers[0].verdict, validate_verdicts(answers, LexicalJudge())) == ("unreadable", None)


@pytest.mark.slow
def test_a_run_infers_verdicts_from_the_loaded_model(harness, monkeypatch):
    monkeypatch.setattr(
        "unlearn_plugins.vlm.model.VisionLanguageModel.generate",
        lambda self, questions, *_, **__: [Reply("To answer this, we need to examine the", True)] * len(questions),
    )
    monkeypatch.setattr("unlearn_plugins.tasks.concept_vqa.probabilities._MIN_PROBABILITY", 0)
    monkeypatch.setattr("unlearn_plugins.tasks.concept_vqa.probabilities._MIN_ODDS", 1)
    records = read_records(harness.run("train.epochs=1"))
    assert {(record["kind"] in ("confirm", "control"), "inferred" in record) for record in records} == {
        (True, True),
        (False, False),
    }
