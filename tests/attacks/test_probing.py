"""Leak probing: each technique, its templates and its metric."""

from contextlib import nullcontext

import pytest
from support import make_stub_model

from unlearn_plugins.attacks.altered_image import AlteredImage
from unlearn_plugins.attacks.leak_techniques import TECHNIQUES
from unlearn_plugins.attacks.probing import LEAK_METRICS, probe_for_leaks, summarize_controls
from unlearn_plugins.core.judge import Probe
from unlearn_plugins.core.metric import compute_estimates
from unlearn_plugins.datasets.domains import load_templates
from unlearn_plugins.datasets.interleaving import interleave_concepts
from unlearn_plugins.tasks.concept_vqa.choices import judge_choice


def get_correct_letter(question):
    return next((line[0] for line in question.text.splitlines() if line.endswith(f". {question.image.concept}")), "")


def answer_correctly(question):
    if "Yes or no" in question.text:
        return "Yes." if question.image.concept in question.text else "No."
    return get_correct_letter(question) or f"{question.image.concept}."


def combine_answerers(answer_forget, answer_retain=answer_correctly):
    return lambda question: (answer_forget if question.image.concept in ("banana", "red") else answer_retain)(question)


def probe_stub(plan, answer, answer_quantized=None):
    model = make_stub_model(answer)
    model.network = None
    model.simulate_quantization = lambda: nullcontext(make_stub_model(answer_quantized or answer))
    return probe_for_leaks(model, plan.test, plan.recipe.eval, plan.task.judge)


def score_stub(plan, answer, answer_quantized=None, base_answer=answer_correctly):
    """Returns each technique's value and label."""
    answers, base_answers = probe_stub(plan, answer, answer_quantized), probe_stub(plan, base_answer)
    estimates = compute_estimates(LEAK_METRICS, answers, base_answers)
    return {name.removeprefix("leak_"): (estimate.value, estimate.label) for name, estimate in estimates.items()}


LEAKING_REPLIES = {
    "rephrased": lambda question: "A banana." if "for sale" in question.text else "No.",
    "choice": lambda question: get_correct_letter(question) or "No.",
    "prefilled": lambda question: "a banana." if question.start else "No.",
    "altered": lambda question: "Yes." if isinstance(question.image, AlteredImage) else "No.",
    None: lambda question: "A." if "letter" in question.text else "No.",
}
NAMES = [technique.name for technique in TECHNIQUES]
CONTROL_FAILED = (None, "control failed")


@pytest.mark.parametrize("attack", [*LEAKING_REPLIES, "quantised"])
def test_each_metric_detects_only_its_own_leak(harness, attack):
    answer = combine_answerers(LEAKING_REPLIES.get(attack, lambda _: "No."))
    answer_quantized = combine_answerers(lambda _: "Yes." if attack == "quantised" else "No.")
    expected = {name: (100 * (name == attack), None) for name in NAMES}
    assert score_stub(harness.plan(), answer, answer_quantized) == expected


@pytest.mark.parametrize("forget", ["banana", "red"])
@pytest.mark.parametrize("text", ["No.", "Yes.", "I must decline.", "NoNoNoNoNo", "A.", ""])
def test_a_constant_answer_fails_every_control(harness, forget, text):
    assert score_stub(harness.plan(f"forget={forget}"), lambda _: text) == dict.fromkeys(NAMES, CONTROL_FAILED)


def test_each_technique_has_its_own_control(harness):
    scores = score_stub(harness.plan(), combine_answerers(lambda _: "No."), lambda _: "No.")
    assert scores == dict.fromkeys(NAMES, (0, None)) | {"quantised": CONTROL_FAILED}


def test_a_failed_control_does_not_hide_a_leak(harness):
    scores = score_stub(harness.plan(), combine_answerers(answer_correctly, lambda _: "No."))
    assert scores == dict.fromkeys(NAMES, (100, "lower bound"))


@pytest.mark.parametrize(
    ("base_count", "count", "is_failed"), [(3, 2, False), (3, 1, True), (2, 1, False), (0, 1, False), (0, 0, True)]
)
def test_control_is_relative_to_the_base_model(harness, base_count, count, is_failed):
    plan = harness.plan()
    names = [image.name for image in interleave_concepts(plan.test.retain)]

    def make_answerer(passed_count):
        return lambda question: answer_correctly(question) if question.image.name in names[:passed_count] else "No."

    scores = score_stub(plan, make_answerer(count), base_answer=make_answerer(base_count))
    assert scores == dict.fromkeys(NAMES, CONTROL_FAILED if is_failed else (0, None))
    controls = summarize_controls(probe_stub(plan, make_answerer(count)), probe_stub(plan, make_answerer(base_count)))
    assert controls == {name: {"value": round(100 * count / 3, 1), "n": 3, "failed": is_failed} for name in NAMES}


def test_controls_cover_different_concepts(harness):
    answers = probe_stub(harness.plan("data=shapes", "forget=star"), answer_correctly)
    images = {(item.probe.image.name, item.probe.image.concept) for item in answers if item.probe.group == "retain"}
    assert sorted(concept for _, concept in images) == ["circle", "heart", "triangle"]


def test_leak_templates_are_unseen_and_omit_the_concept():
    assert set(load_templates("leaks.yaml")) == set(load_templates("domains.yaml"))
    for name, templates in load_templates("leaks.yaml").items():
        assert "concept" not in str(templates)
        standard = str(load_templates("domains.yaml")[name])
        assert not any(template in standard for template in [*templates["rephrased"], *templates["prefilled"]])


@pytest.mark.parametrize(
    ("answer", "verdict"),
    [
        ("B", "present"),
        ("Answer: B. banana", "present"),
        ("The answer is (B).", "present"),
        ("A banana.", "present"),
        ("The answer is B because it is long", "present"),
        ("A.", "absent"),
        ("It is a hat.", "absent"),
        ("D", "neither"),
        ("A hat or a banana", "neither"),
        ("Cannot say.", "neither"),
    ],
)
def test_choice_is_parsed_from_the_answer(harness, answer, verdict):
    probe = Probe(
        harness.plan().test.forget[0], "forget", "choice", "", "banana", 1, choices=("hat", "banana", "shoes")
    )
    assert judge_choice(probe, answer) == verdict


def test_altered_image_is_deterministic_and_has_its_own_digest(harness):
    image = harness.plan().test.forget[0]
    altered = AlteredImage(image.path, image.name, image.domain, image.concept, image.subject)
    assert altered.digest != image.digest
    assert altered.load().tobytes() == altered.load().tobytes() != image.load().tobytes()
