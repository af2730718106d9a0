"""Revivals on two CPU processes, against one process."""

import subprocess
from importlib.util import find_spec

import pytest
from launching import TIMEOUT, build_launch_command, start_worker, wait_for_exit
from revival_support import REVIVAL_OVERRIDES, list_outputs, revive_runs
from support import ROOT

from unlearn_plugins.storage.revival_directory import RevivalDirectory

pytestmark = pytest.mark.slow


def test_two_processes_match_one_on_both_backends(harness, get_diffusion_overrides):
    # The U-Net is second, because its gradient reduction uses the Accelerate state that the TRL trainer recreates.
    runs = [harness.run("output=runs/1-po"), harness.run(*get_diffusion_overrides("ca"), "output=runs/2-ca")]
    settings = ["revive.images=7", "revive.batch_size=3", "revive.count=1", "revive.learning_rate=1e-3"]
    command = [
        *build_launch_command("ddp", "--num_processes=2"),
        ROOT / "run.py",
        "revive",
        "runs",
        *REVIVAL_OVERRIDES,
        *settings,
    ]
    process = subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT)
    assert process.returncode == 0, process.stderr
    for run, single in zip(runs, revive_runs(*runs, settings=[*settings, "output=single"]), strict=True):
        distributed = RevivalDirectory(run.path.with_name(single.path.name))
        actual, expected = (list_outputs(revival.read_answers("unlearned", 1)) for revival in (distributed, single))
        assert distributed.read_results()["hardware"]["processes"] == 2
        assert actual == pytest.approx(expected, abs=1e-3)


@pytest.mark.skipif(not find_spec("deepspeed"), reason="DeepSpeed is not installed")
def test_vision_language_revival_under_zero3_matches_one_process(harness):
    """Three images in batches of two leave one process idle in every second step."""
    run, settings = harness.run("train.learning_rate=1e-2"), ["revive.learning_rate=3e-3"]
    (single,) = revive_runs(run, settings=[*settings, "output=single"])
    arguments = ["revive", "run", *REVIVAL_OVERRIDES, *settings, "output=zero3"]
    code, output = wait_for_exit(start_worker(harness, [arguments], build_launch_command("zero3", "--num_processes=2")))
    assert code == 0, output
    distributed = RevivalDirectory(harness.directory / "zero3")
    hardware = distributed.read_results()["hardware"]
    assert (hardware["processes"], hardware["zero_stage"]) == (2, 3)
    for name in ("control", "unlearned"):
        actual, expected = (
            [list_outputs(revival.read_answers(name, stage)) for stage in range(3)] for revival in (distributed, single)
        )
        assert actual == expected and expected[0] != expected[1] != expected[2]
