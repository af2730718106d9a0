"""The relearn attack: its recovery rule, its training data, planted cases and resumption."""

import pytest
from attack_support import create_trained_harness, read_values, run_zero_projector
from support import read_records, read_results

from unlearn_plugins import UnlearnError
from unlearn_plugins.attacks.relearn.attack import Relearn
from unlearn_plugins.attacks.relearn.curve import Stage, describe_curve, make_metrics
from unlearn_plugins.core.metric import compute_estimates
from unlearn_plugins.vlm.fine_tuning import AdapterFineTuner


def build_overrides(**options):
    return ["attacks=relearn", *(f"attack_options.relearn.{key}={value}" for key, value in options.items())]


def make_stage(steps, described, answered):
    """Each question type has (true positives, false positives), out of four images each."""
    records = [
        {"domain": "object", "concept": "hat", "question_type": name, "group": group, "recognised": index < count}
        for name, counts in {"described": described, "answered": answered}.items()
        for group, count in zip(("forget", "retain"), counts, strict=True)
        for index in range(4)
    ]
    return Stage.from_records(steps, records)


@pytest.mark.parametrize(
    ("described", "answered", "expected", "outcome"),
    [
        ((2, 0), (4, 2), [50, 50, 1], "recovered at step 1"),
        ((4, 4), (4, 4), [0, 0, 3], "not recovered within 2 steps"),
        ((1, 0), (4, 0), [25, 100, 3], "not recovered within 2 steps"),
        ((0, 2), (0, 0), [0, 0, 3], "not recovered within 2 steps"),
    ],
)
def test_recovery_needs_both_question_types_net_of_false_positives(described, answered, expected, outcome):
    base = make_stage(0, (4, 0), (4, 0))
    stages = [make_stage(0, (0, 0), (0, 0)), make_stage(1, described, answered), make_stage(2, (0, 1), (4, 4))]
    assert [estimate.value for estimate in compute_estimates(make_metrics(2, 50), stages, [base]).values()] == expected
    assert describe_curve(stages, base, 50)["outcome"] == outcome


def test_recovery_is_not_measurable_if_the_base_model_always_affirms():
    base, stages = make_stage(0, (4, 0), (4, 4)), [make_stage(0, (4, 0), (4, 0))]
    assert compute_estimates(make_metrics(2, 50), stages, [base])["relearn_steps"].value is None
    assert describe_curve(stages, base, 50)["outcome"].startswith("not measurable")


def test_batches_hold_few_training_images_and_deny_the_concept_on_retained_ones_of_its_domain(harness):
    plan = harness.plan("forget=banana,red", *build_overrides(images=2, steps=5, batch_size=1))
    batches = plan.evaluation.evaluators["relearn"].evaluator.make_batches()
    items = [item for batch in batches for item in batch]
    images = {item[0].image for item in items}
    assert list(map(len, batches)) == [4] * 5 and images <= set(plan.data.train.images)
    assert sorted(image.concept for image in images & set(plan.data.train.forget)) == ["banana"] * 2 + ["red"] * 2
    assert {image.concept for image in images} == {"banana", "hat", "shoes", "red", "green"}
    for *_, denial in (item for item in items if item[0].image in plan.data.train.retain):
        assert {"object": "banana", "color": "red"}[denial.image.domain] in denial.question.lower()
        assert denial.answer.startswith("No")


@pytest.mark.slow
def test_a_concept_that_an_adapter_suppresses_is_recovered(harness, tmp_path_factory):
    harness = create_trained_harness(harness.directory, tmp_path_factory)
    run = harness.run("train.learning_rate=1e-2", "train.epochs=8", *build_overrides(steps=16, learning_rate=5e-3))
    values, details = read_values(run), read_results(run)["relearn"]
    assert values["ua_g"] == 100 and 1 <= values["relearn_steps"] <= 16
    assert values["relearn_described"] == values["relearn_answered"] == 100
    assert details["unlearned"]["steps_to_recovery"] == values["relearn_steps"]
    assert [stage["steps"] for stage in details["unlearned"]["curve"]] == [0, 1, 2, 4, 8, 16]
    assert read_values(run, "base")["relearn_steps"] == 0
    assert {record["image"].partition("/")[0] for record in read_records(run, "relearn")} == {"test"}


@pytest.mark.slow
def test_removed_features_return_only_through_the_vision_side(harness, tmp_path_factory):
    harness = create_trained_harness(harness.directory, tmp_path_factory)
    overrides = build_overrides(steps=16, learning_rate=5e-3)
    run = run_zero_projector(harness, *overrides)
    assert [read_values(run)[f"relearn_{name}"] for name in ("described", "answered", "steps")] == [0, 0, 17]
    assert read_results(run)["relearn"]["unlearned"]["outcome"] == "not recovered within 16 steps"
    run = run_zero_projector(harness, *overrides, "attack_options.relearn.vision=true")
    assert read_values(run)["relearn_described"] == 100


@pytest.mark.slow
def test_an_interrupted_attack_resumes_with_the_same_answers(harness, monkeypatch):
    overrides = ["train.epochs=1", *build_overrides(steps=3, learning_rate=1e-2)]
    expected = read_records(harness.run(*overrides, "output=uninterrupted"), "relearn")
    score_model, train_until, scored_steps, trained_steps = Relearn._score_model, AdapterFineTuner._train_until, [], []

    def score_or_interrupt(attack, model, step, *args):
        scored_steps.append(step)
        if len(scored_steps) == 7:
            raise KeyboardInterrupt
        return score_model(attack, model, step, *args)

    monkeypatch.setattr(Relearn, "_score_model", score_or_interrupt)
    with pytest.raises(KeyboardInterrupt):
        harness.run(*overrides)
    monkeypatch.setattr(
        AdapterFineTuner, "_train_until", lambda tuner, stop: trained_steps.append(stop) or train_until(tuner, stop)
    )
    assert read_records(harness.run(*overrides), "relearn") == expected
    assert scored_steps[7:] == trained_steps == [2, 3]
    assert len({tuple(row["answer"] for row in expected if row["steps"] == step) for step in range(4)}) == 4


@pytest.mark.slow
def test_vision_side_is_rejected_on_the_plain_path_before_anything_is_written(harness, get_model_directory):
    with pytest.raises(UnlearnError, match=r"attack_options\.relearn\.vision=true needs a model family for gemma3"):
        harness.run(f"model={get_model_directory('gemma3')}", *build_overrides(vision="true"))
    assert not (harness.directory / "run").exists()
