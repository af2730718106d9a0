"""What relearn, perturbation and linear-probe share: training data, methods, model families, tables and DDP."""

import shutil
from importlib.util import find_spec

import pytest
from launching import build_launch_command, open_run, start_worker, wait_for_exit
from support import SAUCE_AUTO, read_records, read_results

from unlearn_plugins import UnlearnError, make_table
from unlearn_plugins.attacks.concept_attack import group_by_concept
from unlearn_plugins.cli import main

NAMES = ["relearn", "perturbation", "linear-probe"]
_OPTIONS = (
    "relearn.steps=1 relearn.images=2 relearn.learning_rate=1e-2 "
    "perturbation.steps=1 perturbation.universal_steps=2 perturbation.batch_size=1 perturbation.pattern_side=8"
)
ATTACKS = [f"attacks={','.join(NAMES)}", *(f"attack_options.{option}" for option in _OPTIONS.split())]
VISION = "attack_options.relearn.vision=true"
NEEDS_DEEPSPEED = pytest.mark.skipif(not find_spec("deepspeed"), reason="DeepSpeed is not installed")


def list_answers(run, name, model, steps=None):
    return [row["answer"] for row in read_records(run, name) if (row["model"], row.get("steps")) == (model, steps)]


def test_controls_alternate_the_retained_concepts_of_the_same_domain(harness):
    red, banana = group_by_concept(harness.plan("forget=banana,red").data.train)
    assert [image.concept for image in red.controls] == ["green"] * 3
    assert {image.concept for image in banana.controls[:2]} == {"hat", "shoes"} and len(banana.controls) == 3


@pytest.mark.slow
@pytest.mark.parametrize("name", ["smolvlm2", "llava", "mllama", "qwen", "gemma3"])
def test_every_model_family_and_the_plain_path(harness, get_model_directory, name):
    overrides = [f"model={get_model_directory(name)}", "train.epochs=1", "eval.images_per_concept=1"]
    run = harness.run(*overrides, *ATTACKS, *([] if name == "gemma3" else [VISION]))
    assert list_answers(run, "relearn", "unlearned", 0) != list_answers(run, "relearn", "unlearned", 1)
    assert [len(read_records(run, name)) for name in NAMES] == [16, 16, 6]


@pytest.mark.slow
@pytest.mark.parametrize("overrides", [SAUCE_AUTO, ["dtype=bfloat16"], ["load_in_4bit=true"]])
def test_gated_edits_and_low_precision(harness, overrides):
    run = harness.run("train.epochs=1", "eval.images_per_concept=1", *overrides, *ATTACKS, VISION)
    assert list_answers(run, "relearn", "unlearned", 0) != list_answers(run, "relearn", "unlearned", 1)
    assert [len(read_records(run, name)) for name in NAMES] == [16, 16, 6]


@pytest.mark.slow
def test_external_weights_score_as_their_run_and_need_training_images(harness):
    run = harness.run("train.epochs=1", "train.learning_rate=1e-2")
    assert main(["evaluate", str(run.path), *ATTACKS]) == 0
    assert main(["export", str(run.path), "exported"]) == 0
    external = ["recipe=eval", "options.model=exported", "output=external"]
    actual = harness.run(*external, *ATTACKS)
    initial, trained = (list_answers(actual, "relearn", "unlearned", steps) for steps in (0, 1))
    assert list_answers(run, "relearn", "base", 0) != list_answers(run, "relearn", "unlearned", 0) == initial != trained
    assert read_records(actual, "linear-probe") == read_records(run, "linear-probe")
    assert len(list_answers(actual, "perturbation", "unlearned")) == 16

    shutil.copytree(harness.data / "test", harness.directory / "tests-only/test")
    external = [*external, "data=tests-only", "output=unused"]
    for name in NAMES:
        with pytest.raises(UnlearnError, match=f"The attack '{name}' needs training images"):
            harness.plan(*external, f"attacks={name}")
    plan = harness.plan(*external, "attacks=perturbation", "attack_options.perturbation.universal_steps=0")
    assert len(plan.evaluation.evaluators["perturbation"].definitions) == 2


@pytest.mark.slow
def test_runs_of_different_concepts_share_a_table(harness):
    for concept in ("banana", "red"):
        harness.run(f"forget={concept}", f"output=runs/{concept}", "train.epochs=1", *ATTACKS)
    table = make_table("runs")
    assert all(heading in table for heading in ("Steps to relearn (2 = never)", "Universal, control", "chance 50"))
    assert main(["report", "runs"]) == 0


@pytest.mark.slow
@pytest.mark.parametrize("config", ["ddp", pytest.param("zero3", marks=NEEDS_DEEPSPEED)])
def test_two_processes_match_one(harness, config):
    overrides = ["train.epochs=1", "lora.dropout=0", *ATTACKS, VISION]
    single = harness.run(*overrides, "output=single")
    command = build_launch_command(config, "--num_processes=2")
    code, output = wait_for_exit(start_worker(harness, [[*overrides, "output=two", "cache.directory=other"]], command))
    assert code == 0, output
    distributed = open_run(harness, "two")
    assert read_results(distributed)["hardware"]["processes"] == 2
    for name in NAMES:
        pairs = zip(read_records(distributed, name), read_records(single, name), strict=True)
        # Rounding in the unlearning adapter may flip the sign of a gradient near 0, and so a perturbed image's digest.
        differences = [actual for actual, expected in pairs if actual != expected]
        assert [row for row in differences if (name, row["model"]) != ("perturbation", "unlearned")] == []
