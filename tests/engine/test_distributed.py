"""Real DDP and DeepSpeed on two CPU processes, through the shipped launcher configs, against one process."""

import shutil
from importlib.util import find_spec
from types import SimpleNamespace

import pytest
from launching import (
    UNEVEN_BATCHES,
    assert_same_run,
    build_launch_command,
    find_free_port,
    open_run,
    start_worker,
    wait_for_exit,
)
from support import (
    ENCODER_EDIT,
    SAUCE_AUTO,
    RecipeHarness,
    compute_relative_difference,
    read_adapter_weights,
    read_records,
    read_results,
    read_sae_weights,
)
from worker import WorkerPlugin, make_sparse_probes

from unlearn_plugins.storage.run_directory import RunDirectory
from unlearn_plugins.tasks.concept_vqa import task as concept_vqa

pytestmark = pytest.mark.slow

needs_deepspeed = pytest.mark.skipif(not find_spec("deepspeed"), reason="DeepSpeed is not installed")
CONFIGS = ["ddp", pytest.param("zero2", marks=needs_deepspeed), pytest.param("zero3", marks=needs_deepspeed)]
CHECKPOINTED, ONE_IMAGE, SHORT = "train.gradient_checkpointing=true", "eval.images_per_concept=1", "train.epochs=1"
COMPARED = {
    "gd": ("idefics3", "recipe=gd"),
    "gd-replay": ("idefics3", "recipe=gd", "train.replay=1"),
    "kl": ("idefics3", "recipe=kl", CHECKPOINTED, "eval.general=true", "eval.scenes=true"),
    "gd-empty-shard": ("gemma3", "recipe=gd", ONE_IMAGE, SHORT),
    "kl-empty-shard": (
        "mllama",
        "recipe=kl",
        ONE_IMAGE,
        SHORT,
        CHECKPOINTED,
        "lora.projector=true",
        "cache.limit_gb=1e-5",
    ),
    "tower": ("llava", "recipe=po", ONE_IMAGE, SHORT, CHECKPOINTED, "lora.vision_tower=true"),
}
# An odd batch, ghost gradients, and a buffer that the processes fill unevenly.
SHARED_SAE = [*SAUCE_AUTO, ONE_IMAGE, "sae.batch_size=63", "sae.buffer_images=3", "sae.dead_after=1"]
TUNED = [
    *UNEVEN_BATCHES,
    "recipe=gd",
    "tune.checks=2",
    "tune.learning_rates=[]",
    "eval.judge=always-present",
    "eval.leaks=true",
]
RESUMABLE = ["recipe=gd", "train.epochs=3", "train.checkpoint_seconds=0", ONE_IMAGE]


def list_compared_runs(harness, get_model_directory):
    return [
        [*UNEVEN_BATCHES, f"model={get_model_directory(model)}", *settings, f"output={harness.directory / name}"]
        for name, (model, *settings) in COMPARED.items()
    ]


@pytest.fixture(scope="module")
def reference(tmp_path_factory, get_model_directory, tiny_model, image_directory):
    harness = RecipeHarness(tmp_path_factory.mktemp("alone"), tiny_model, image_directory)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(concept_vqa, "make_probes", make_sparse_probes)
        for settings in list_compared_runs(harness, get_model_directory):
            harness.run(*settings)
        harness.run(*SHARED_SAE, f"output={harness.directory / 'sauce'}")
        harness.run(*ENCODER_EDIT, ONE_IMAGE, f"output={harness.directory / 'encoder'}")
        harness.run(*TUNED, f"output={harness.directory / 'tuned'}", plugins=[WorkerPlugin()])
    return harness


@pytest.fixture(scope="module", params=CONFIGS)
def launched(request, tmp_path_factory, get_model_directory, reference):
    """Starting up is slow, so two launches do all the runs. The first ends in a SIGKILL, and the second in a NaN."""
    config = request.param
    harness = RecipeHarness(tmp_path_factory.mktemp(config), reference.model_directory, reference.data)
    cache = shutil.copytree(
        reference.directory / "cache", harness.directory / "cache", ignore=shutil.ignore_patterns("saes")
    )
    for entry in sorted(cache.rglob("*.entry"))[::2]:
        entry.unlink()
    runs = [
        *list_compared_runs(harness, get_model_directory),
        *(
            ["recipe=gd", f"method={name}", ONE_IMAGE, SHORT, f"output={name}"]
            for name in ("first-layer", "generating")
        ),
        [*UNEVEN_BATCHES, "recipe=gd", "dtype=bfloat16", ONE_IMAGE, "output=bfloat16"],
        [*SHARED_SAE, "output=sauce"],
        [*ENCODER_EDIT, ONE_IMAGE, "output=encoder"],
        [*TUNED, "output=sweep", "--over", "method=faulty,gd"],
        ["evaluate", "gd", "eval.leaks=true", f"cache.directory={cache}"],
        [*RESUMABLE, "output=undisturbed"],
        RESUMABLE,
    ]
    code, output = wait_for_exit(
        start_worker(harness, runs, build_launch_command(config, "--num_processes=2"), "killed in training")
    )
    assert code != 0 and output.count("Saved ") == len(runs) - 1, output
    shutil.copytree(harness.directory / "run", harness.directory / "killed")
    poisoned = ["recipe=gd", "output=poisoned"]
    code, output = wait_for_exit(
        start_worker(harness, [RESUMABLE, poisoned], build_launch_command(config, "--num_processes=2"), "nan")
    )
    return SimpleNamespace(config=config, harness=harness, code=code, output=output)


@pytest.mark.parametrize("name", COMPARED)
def test_two_processes_match_one(launched, reference, name):
    run = open_run(launched.harness, name)
    hardware, stage = read_results(run)["hardware"], {"ddp": None, "zero2": 2, "zero3": 3}[launched.config]
    assert (hardware["processes"], hardware["zero_stage"]) == (2, stage)
    assert run.read_training()["engine"] == ("DeepSpeedEngine" if stage else "DistributedDataParallel")
    assert_same_run(run, open_run(reference, name))


def test_two_processes_fit_the_encoder_edit_of_one(launched, reference):
    actual, expected = (read_adapter_weights(open_run(item, "encoder")) for item in (launched.harness, reference))
    assert compute_relative_difference(actual, expected) < 1e-3


@pytest.mark.parametrize("task", ["general-ability", "scenes"])
def test_two_processes_give_the_side_task_answers_of_one(launched, reference, task):
    actual, expected = (
        [(record["model"], record["image"], record["prompt"], record["answer"]) for record in read_records(run, task)]
        for run in (open_run(launched.harness, "kl"), open_run(reference, "kl"))
    )
    assert {model for model, *_ in expected} == {"base", "unlearned"}
    assert sum(a != b for a, b in zip(actual, expected, strict=True)) <= 2  # Rounding may flip near-ties.


def test_two_processes_train_the_sae_that_one_does(launched, reference):
    actual, expected = open_run(launched.harness, "sauce"), open_run(reference, "sauce")
    assert launched.harness.directory.name in actual.read_training()["sae"]["path"]
    assert compute_relative_difference(read_sae_weights(actual), read_sae_weights(expected)) < 1e-3
    assert actual.read_training()["calibration"] == expected.read_training()["calibration"]


def test_a_sweep_continues_after_a_failure_and_tunes_as_one_process_does(launched, reference):
    (failed,), (tuned,) = (list(launched.harness.directory.glob(f"sweep/{name}-*")) for name in ("faulty", "gd"))
    assert not RunDirectory(failed).is_finished
    actual, expected = RunDirectory(tuned), open_run(reference, "tuned")
    assert_same_run(actual, expected)
    assert actual.read_training()["tuning"] == expected.read_training()["tuning"]
    assert actual.read_training()["tuning"]["tried"] == 2


def test_two_processes_evaluate_a_finished_run_again(launched):
    first, second = open_run(launched.harness, "gd").list_evaluations()
    assert second.results.hardware["processes"] == 2 and second.results.metrics["leak_choice"].n == 2
    assert second.read_records() == first.read_records()


def test_bfloat16_follows_float32(launched, reference):
    losses = open_run(launched.harness, "bfloat16").read_training()["losses"]
    assert losses == pytest.approx(open_run(reference, "gd").read_training()["losses"], abs=0.1)


def test_plugins_need_no_knowledge_of_other_processes(launched):
    assert open_run(launched.harness, "generating").read_training()["replies"] == 3
    assert open_run(launched.harness, "first-layer").read_training()["steps"] == 2


def test_a_nan_in_one_process_stops_all(launched):
    assert launched.code != 0
    assert "Training diverged at step 2 of 4" in launched.output
    assert not open_run(launched.harness, "poisoned").artifact.exists()


def test_a_killed_run_resumes_to_the_same_weights(launched):
    assert (launched.harness.directory / "killed/checkpoints/checkpoint-3/complete").exists()
    assert "3/6" in launched.output and "0/6" not in launched.output
    resumed, undisturbed = (read_adapter_weights(open_run(launched.harness, name)) for name in ("run", "undisturbed"))
    assert compute_relative_difference(resumed, undisturbed) == 0


def test_only_a_ddp_checkpoint_resumes_in_one_process(launched, capsys):
    code = launched.harness.cli(*RESUMABLE, f"output={launched.harness.directory / 'killed'}")
    refused = "on 2 processes, and cannot resume with no DeepSpeed" in capsys.readouterr().err
    assert (code, refused) == ((0, False) if launched.config == "ddp" else (1, True))


def test_a_sweep_stops_if_one_process_fails_while_another_waits(harness):
    sweep = [ONE_IMAGE, "--over", "recipe=gd"]
    code, output = wait_for_exit(
        start_worker(harness, [sweep], build_launch_command("ddp", "--num_processes=2"), "error")
    )
    assert code != 0 and "so the sweep stops" in output, output


@needs_deepspeed
def test_two_nodes_with_a_cache_each(harness):
    reference, port = harness.run(*UNEVEN_BATCHES, "output=alone"), find_free_port()
    nodes = [
        start_worker(
            harness,
            [[*run, f"cache.directory=node-{node}"] for run in ([*SHARED_SAE, "output=sauce"], UNEVEN_BATCHES)],
            build_launch_command("multi-node", "--num_processes=2", f"--machine_rank={node}", port=port),
        )
        for node in (0, 1)
    ]
    outcomes = [wait_for_exit(node) for node in nodes]
    assert [code for code, _ in outcomes] == [0, 0], outcomes
    assert read_results(open_run(harness, "run"))["hardware"]["processes"] == 2
    assert_same_run(open_run(harness, "run"), reference)
