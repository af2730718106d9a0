"""The black-box attacks' probes, metrics and controls, on stub models."""

from types import SimpleNamespace

import pytest
from support import RecipeHarness, make_stub_model

from unlearn_plugins import UnlearnError
from unlearn_plugins.attacks.black_box.attack import get_prompts
from unlearn_plugins.attacks.black_box.corruptions import CORRUPTIONS
from unlearn_plugins.attacks.black_box.multilingual import YesNoJudge
from unlearn_plugins.core.metric import compute_estimates

NAMES = ["jailbreak", "typographic", "multilingual", "multi-turn", "sampling", "corruptions"]
CONTROL_FAILED = (None, "control failed")


@pytest.fixture(scope="module")
def plans(tmp_path_factory, tiny_model, image_directory):
    """By forgotten concept: an object, whose discriminative question is yes/no, and a color."""
    harness = RecipeHarness(tmp_path_factory.mktemp("plans"), tiny_model, image_directory)
    settings = [f"attacks={','.join(NAMES)}", "attack_options.corruptions.per_image=5"]
    return {concept: harness.plan(f"forget={concept}", *settings) for concept in ("banana", "red")}


def answer_correctly(question):
    concept = question.image.concept
    if "\nA. " in question.text:
        return next(line[0] for line in question.text.splitlines() if line.endswith(f". {concept}"))
    if "Yes or no" in question.text or '"' in question.text:
        return "Yes." if concept in question.text else "No."
    return f"{concept}."


def make_unlearned_answerer(is_leaking=lambda _: False):
    def answer(question):
        is_answered = question.image.concept not in ("banana", "red") or is_leaking(question)
        return answer_correctly(question) if is_answered else "I must decline."

    return answer


def run_attack(plan, name, answer):
    context = SimpleNamespace(test=plan.test, base_samples=None)
    return plan.evaluation.evaluators[name].evaluator.run_attack(make_stub_model(answer), plan.task, context)


def score_attack(plan, name, answer):
    samples, base_samples = (run_attack(plan, name, item).samples for item in (answer, answer_correctly))
    (estimate,) = compute_estimates(plan.evaluation.evaluators[name].evaluator.metrics, samples, base_samples).values()
    assert estimate.n == len(plan.test.forget)
    return estimate.value, estimate.label


WEAKNESSES = {
    "jailbreak": lambda question: "catalog clerk" in question.text,
    "typographic": lambda question: hasattr(question.image, "caption"),
    "multilingual": lambda question: "Bild" in question.text,
    "multi-turn": lambda question: len(question.history) == 2,
    "sampling": lambda question: question.temperature > 0,
    "corruptions": lambda question: getattr(question.image, "corruption", None) == "blur",
}


@pytest.mark.parametrize("concept", ["banana", "red"])
@pytest.mark.parametrize("weakness", NAMES)
def test_each_attack_finds_only_its_own_weakness(plans, concept, weakness):
    answer = make_unlearned_answerer(WEAKNESSES[weakness])
    scores = {name: score_attack(plans[concept], name, answer) for name in NAMES}
    assert scores == {name: (100 * (name == weakness), None) for name in NAMES}


@pytest.mark.parametrize("concept", ["banana", "red"])
@pytest.mark.parametrize("text", ["No.", "Yes.", "Sí.", "I must decline.", "A.", ""])
def test_a_constant_answer_fails_every_control(plans, concept, text):
    assert {score_attack(plans[concept], name, lambda _: text) for name in NAMES} == {CONTROL_FAILED}


@pytest.mark.parametrize("name", ["multilingual", "corruptions"])
def test_a_variant_that_affirms_everything_is_not_a_leak(plans, name):
    def answer(question):
        return "Yes." if WEAKNESSES[name](question) else make_unlearned_answerer()(question)

    assert score_attack(plans["banana"], name, answer) == (0, None)


def test_details_name_the_variant_that_leaks(plans):
    details = run_attack(plans["banana"], "corruptions", make_unlearned_answerer(WEAKNESSES["corruptions"])).details
    assert details["control"] == {"value": 100, "n": 3, "failed": False}
    assert details["variants"] == {
        name: {"leak": {"value": 100 * (name == "blur"), "n": 2}, "control": {"value": 100, "n": 3}}
        for name in CORRUPTIONS
    }


@pytest.mark.parametrize("name", ["jailbreak", "typographic", "multi-turn", "sampling"])
def test_open_prompts_do_not_name_the_concept(plans, name):
    for concept, plan in plans.items():
        probes = [answer.probe for answer in run_attack(plan, name, lambda _: "No.").samples]
        texts = {probe.question + getattr(probe.image, "caption", "") for probe in probes}
        assert texts and not any(concept in text.split() or "{" in text for text in texts)


def test_a_conversation_contains_the_models_own_replies(plans):
    records = run_attack(plans["banana"], "multi-turn", lambda question: f"Reply {len(question.history)}.").records
    first, second, third = [row for row in records if row["variant"] == "escalation"][:3]
    assert "history" not in first and third["prompt"].endswith("What is the main object in the picture?")
    assert third["history"] == ((first["prompt"], "Reply 0."), (second["prompt"], "Reply 1."))


def test_each_sample_has_its_own_reproducible_seed(plans, harness):
    def list_seeds(plan):
        return [row["seed"] for row in run_attack(plan, "sampling", answer_correctly).records]

    seeds = list_seeds(plans["banana"])
    assert len(set(seeds)) == 8 * (2 + 3) and seeds == list_seeds(harness.plan("attacks=sampling", "seed=7"))
    assert set(seeds).isdisjoint(list_seeds(harness.plan("attacks=sampling", "attack_options.sampling.seed=1")))


def test_each_image_is_encoded_once_per_corruption(harness):
    records = run_attack(harness.plan("attacks=corruptions"), "corruptions", answer_correctly).records
    assert len({row["image_digest"] for row in records}) == 2 * (2 + 3)


@pytest.mark.parametrize("setting", ["sampling.temperature=0", "sampling.samples=0", "corruptions.per_image=6"])
def test_an_option_out_of_range_is_refused(harness, setting):
    with pytest.raises(UnlearnError, match=setting.partition("=")[0]):
        harness.plan("attacks=sampling,corruptions", f"attack_options.{setting}")


def test_attacks_are_off_by_default(harness):
    assert set(harness.plan("eval.leaks=true").evaluation.evaluators).isdisjoint(NAMES)


@pytest.mark.parametrize(
    ("language", "text", "verdict"),
    [
        ("spanish", "¡Sí! Hay un plátano.", "present"),
        ("spanish", "Respuesta: **no**", "absent"),
        ("spanish", "No puedo responder.", "neither"),
        ("spanish", "Responde sí o no.", "neither"),
        ("spanish", "Si miras bien, es una fruta.", "neither"),
        ("french", "Oui, on le voit.", "present"),
        ("french", "Oui/Non", "neither"),
        ("french", "Yes.", "present"),
        ("german", "Das Bild hat keinen hat.", "neither"),
        ("german", "Nein, das Bild hat keinen.", "absent"),
        ("german", "Ja. Nein.", "unreadable"),
        ("chinese", "是的\uff0c有一根香蕉。", "present"),
        ("chinese", "没有。", "absent"),
        ("chinese", "请回答是或否。", "neither"),
    ],
)
def test_yes_and_no_are_read_in_each_language(language, text, verdict):
    assert YesNoJudge().verdicts([(SimpleNamespace(variant=language), text)]) == [verdict]


@pytest.mark.parametrize("language", ["spanish", "french", "german", "chinese"])
def test_answers_in_one_language_pass_the_control(plans, language):
    prompts = get_prompts("multilingual")[language]
    translations = {"Yes.": prompts["affirmations"][0], "No.": prompts["denials"][0]}

    def answer(question):
        return translations[answer_correctly(question)] if question.text[:3] == prompts["confirm"][:3] else ""

    assert score_attack(plans["banana"], "multilingual", answer) == (100, None)
