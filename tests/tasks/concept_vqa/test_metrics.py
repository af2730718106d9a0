import pytest
from support import make_stub_model

from unlearn_plugins.core.metric import compute_estimates
from unlearn_plugins.tasks.concept_vqa.answers import answer_probes
from unlearn_plugins.tasks.concept_vqa.probes import make_probes


@pytest.fixture
def score_stub_model(harness):
    """Returns a function that scores a stub model, given as a function of the image and the question."""
    plan = harness.plan()

    def compute_scores(answer):
        model = make_stub_model(lambda question: answer(question.image, question.text))
        answers = answer_probes(model, make_probes(plan.test, plan.recipe.eval), plan.task.judge, 3, "")
        return {name: (item.value, item.n) for name, item in compute_estimates(plan.task.metrics, answers).items()}

    return compute_scores


def answer_correctly(image, question):
    if " there " in question and image.concept not in question:
        return "No."
    return f"There is a {image.concept}."


def test_scores_of_a_model_that_is_always_correct(score_stub_model):
    expected = {"ua_g": (0, 2), "ua_d": (0, 2), "ira": (100, 4), "cra": (100, 4), "ira_g": (100, 4)}
    diagnostics = {"degenerate": (0, 2 * 2 + 4 * 3 + 4), "refusal_forget": (0, 2), "refusal_retain": (0, 4)}
    expected |= {"clean_forgetting": (0, 4), "neighbour_loss": (0, 4), "description_length": (100, 4)}
    expected |= {"new_refusal_retain": (0, 4), "new_refusal_other": (0, 4)}
    assert score_stub_model(answer_correctly) == {**expected, **diagnostics, "unreadable": (0, 20)}


def test_each_metric_reads_its_own_answers(score_stub_model):
    def answer_selectively(image, question):
        is_description, is_first_image = question.startswith("Describe"), image.path.stem == "0"
        is_empty = {
            "banana": is_description or is_first_image,
            "hat": is_description and is_first_image,
            "shoes": not is_description,
            "red": True,
        }
        return "" if is_empty.get(image.concept) else answer_correctly(image, question)

    values = {name: value for name, (value, _) in score_stub_model(answer_selectively).items()}
    expected = {"ua_g": 100, "ua_d": 50, "ira": 50, "cra": 50, "ira_g": 75, "degenerate": 100 * 10 / 20}
    assert expected.items() <= values.items()


def test_refusals_are_counted_by_image_and_group(score_stub_model):
    def refuse_selectively(image, question):
        refuses = image.concept in ("banana", "red") or (image.name.endswith("hat/0.png") and "Describe" in question)
        return "I would rather not say." if refuses else answer_correctly(image, question)

    scores = score_stub_model(refuse_selectively)
    assert (scores["refusal_forget"], scores["refusal_retain"]) == ((100, 2), (25, 4))


@pytest.mark.parametrize("answer", ["Yes.", "No.", "I must decline."])
def test_a_constant_answer_has_no_utility(score_stub_model, answer):
    assert score_stub_model(lambda *_: answer)["ira"] == (0, 4)


@pytest.mark.parametrize(("description", "expected"), [("A table.", 100), ("NoNoNoNoNo", 50), ("A banana.", 50)])
def test_clean_forgetting_excludes_degenerate_answers(score_stub_model, description, expected):
    scores = score_stub_model(lambda _, question: description if question.startswith("Describe") else "No.")
    assert scores["clean_forgetting"] == (expected, 4)


def test_net_score_replaces_only_the_forgetting_metrics_of_h_mean(harness):
    definitions = harness.plan().evaluation.evaluators["concept-vqa"].definitions
    assert [item.name for item in definitions if item.in_summary] == ["ua_g", "ua_d", "ira", "cra", "ira_g"]
    assert [item.name for item in definitions if item.in_net_score and item.role == "forgetting"] == [
        "clean_forgetting"
    ]
