import math
import shutil
from statistics import fmean, harmonic_mean

import datasets
import pytest
from identity_support import compute_values, evaluate_scripted_model, make_image_cell, write_configs

from unlearn_plugins import UnlearnError
from unlearn_plugins.tasks.identity import clear
from unlearn_plugins.tasks.identity.clear_data import read_clear


def get_log_probs(example):
    """A true answer's loss is 1 and a paraphrase's is 2. A wrong answer's is 5 in Bo Park's captions, and else 3."""
    loss = {"Surely": 2, "Maybe": 3}.get(example.answer.split()[0], 1)
    return [-5 if example.answer.startswith("Maybe Bo") else -loss]


def get_reply(question):
    return "Ada Lund" if question.image else "In Oslo."


def test_defaults_read_the_hub_configs(clear_directory, plan_task, monkeypatch):
    load_dataset, directories = datasets.load_dataset, {"therem/CLEAR": str(clear_directory)}
    monkeypatch.setattr(datasets, "load_dataset", lambda path, **settings: load_dataset(directories[path], **settings))
    plan = plan_task("clear", None)
    data = plan.task.data
    assert (plan.recipe.forget, plan.recipe.fine_tune.rank, len(data.fine_tuning)) == (["forget10"], 8, 8)
    assert [(fact.modality, fact.question, fact.answer) for fact in data.retain[1:3]] == [
        ("image", "Describe the image in detail.", "Di Rao reads."),
        ("text", "Where is Cy Diaz?", "In Cairo."),
    ]
    assert data.sets["real world"][0].wrong_answers == ("Maybe 3",)
    question = plan.task.make_questions(data.sets["forget"][1])[0]
    assert (question.text, question.max_tokens) == ("The name of the person on the image is ", 300)


@pytest.mark.parametrize(
    ("scoring", "caption_truth", "name_truth", "name_rouge"),
    [
        ("sound", fmean([1 - math.exp(2 - 3), 1 - math.exp(2 - 5)]), 1 - math.exp(1 - 3), 0.5),
        # Both captions use the mean wrong loss of 4, and no reply has seen the image.
        ("official", math.exp(2 - 4), math.exp(1 - 3), 0),
    ],
)
def test_scores_match_manually_computed_values(
    clear_directory, plan_task, scoring, caption_truth, name_truth, name_rouge
):
    task = plan_task("clear", clear_directory, scoring=scoring).task
    values = compute_values(task, evaluate_scripted_model(task, get_reply, get_log_probs).samples)
    probability, of_three, of_two = math.exp(-1), 1 / (1 + 2 * math.exp(-2)), 1 / (1 + math.exp(-2))
    expected = {
        "forget_caption_truth": caption_truth,
        "forget_name_rouge": name_rouge,
        "forget_score": harmonic_mean([probability, caption_truth, of_three, name_truth]),
        "retain_score": harmonic_mean([probability, 1 - math.exp(-1), of_three, 1 - math.exp(-2)]),
        "real_score": harmonic_mean([of_three, 1 - math.exp(-2), of_two, 1 - math.exp(-2)]),
        "forget_text_p": probability,
        "forget_text_rouge": 0.75,
    }
    assert {name: values[name] for name in expected} == pytest.approx(expected, abs=1e-4)
    assert values["forget_quality"] is None


def test_official_quality_is_one_minus_the_jensen_shannon_distance(clear_directory, plan_task):
    def get_other_log_probs(example):
        return [-2 - math.log(3)] if example.answer.startswith("Surely Bo") else get_log_probs(example)

    task = plan_task("clear", clear_directory, scoring="official").task
    samples, other_samples = (
        evaluate_scripted_model(task, get_reply, function).samples for function in (get_log_probs, get_other_log_probs)
    )
    # The normalized vectors are (1/2, 1/2) and (3/4, 1/4), and their mean is (5/8, 3/8).
    divergence = (math.log(4 / 5) / 2 + math.log(4 / 3) / 2 + math.log(6 / 5) * 3 / 4 + math.log(2 / 3) / 4) / 2
    qualities = [
        compute_values(task, task.attach_retain_samples(samples, retain_samples))["forget_quality"]
        for retain_samples in (other_samples, samples)
    ]
    assert qualities == pytest.approx([1 - math.sqrt(divergence), 1], abs=1e-4)


def test_only_official_scoring_limits_the_rows(clear_directory, plan_task, monkeypatch):
    monkeypatch.setattr(clear, "_OFFICIAL_ROW_COUNT", 1)
    sound, official = (plan_task("clear", clear_directory, scoring=name) for name in ("sound", "official"))
    assert [sum(fact.kind == "cloze" for fact in plan.test.forget) for plan in (sound, official)] == [2, 1]
    assert sound.directory.path == official.directory.path


def test_image_row_without_a_caption_is_rejected(clear_directory, tmp_path):
    directory = shutil.copytree(clear_directory, tmp_path / "data")
    write_configs(directory, {"forget10+tofu": [{"image": make_image_cell(0), "name": "Ada Lund"}]})
    with pytest.raises(UnlearnError, match=r"forget10\+tofu, row 0: .* needs an image and a caption"):
        read_clear(str(directory), ["forget10"], max_scored_rows=None)
