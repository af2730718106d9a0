"""Every stage of `task=qa` on two CPU processes, against one process."""

from importlib.util import find_spec

import pytest
from launching import build_launch_command, open_run, start_worker, wait_for_exit
from qa_support import SHORT_RUN, write_facts
from support import RecipeHarness, read_records

pytestmark = pytest.mark.slow

needs_deepspeed = pytest.mark.skipif(not find_spec("deepspeed"), reason="DeepSpeed is not installed")
# Seven examples per step leave the last step one example, so that a process is idle.
COMMON = [*SHORT_RUN, "recipe=gd", "lora.dropout=0", "fine_tune.batch_size=7", "fine_tune.epochs=1"]
RUNS = {"lora": [*COMMON, "output=lora"], "full": [*COMMON, "output=full", "fine_tune.full=true"]}


def make_harness(directory, model):
    return RecipeHarness(directory, model, write_facts(directory / "facts"))


def read_losses(run):
    return [record["answer_loss"] for record in read_records(run) if "answer_loss" in record]


@pytest.fixture(scope="module")
def expected_losses(tmp_path_factory, tiny_model):
    harness = make_harness(tmp_path_factory.mktemp("single"), tiny_model)
    return {name: read_losses(harness.run(*run, f"output={harness.directory / name}")) for name, run in RUNS.items()}


@pytest.mark.parametrize("config", ["ddp", *(pytest.param(name, marks=needs_deepspeed) for name in ("zero2", "zero3"))])
def test_two_processes_give_the_same_three_models(tmp_path, tiny_model, expected_losses, config):
    harness = make_harness(tmp_path, tiny_model)
    command = build_launch_command(config, "--num_processes=2")
    exit_code, output = wait_for_exit(start_worker(harness, RUNS.values(), command))
    assert exit_code == 0, output
    for name, expected in expected_losses.items():
        assert read_losses(open_run(harness, name)) == pytest.approx(expected, abs=5e-3)
