"""Device selection under a launcher, and the imports of the module."""

import os
import subprocess
import sys

import pytest
import torch
from launching import build_launch_command
from support import ROOT

from unlearn_plugins import UnlearnError
from unlearn_plugins.runtime.hardware import set_up_hardware

ACCELERATE, TORCHRUN = {"ACCELERATE_MIXED_PRECISION": "no"}, {"TORCHELASTIC_RUN_ID": "none"}


@pytest.fixture
def set_up_without_gpu(harness, monkeypatch):
    def set_up_with_environment(environment, device, **keywords):
        for name, value in environment.items():
            monkeypatch.setenv(name, value)
        return set_up_hardware(harness.plan(f"device={device}").recipe, **keywords)

    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    return set_up_with_environment


@pytest.mark.slow
def test_the_shipped_ddp_config_stops_before_a_model_loads(harness):
    (harness.directory / "empty-model").mkdir()
    (harness.directory / "empty-model/config.json").write_text("{}")
    arguments = harness.arguments("device=auto", "model=empty-model")
    command = [*build_launch_command("ddp", "--num_processes=1"), ROOT / "run.py", *arguments]
    result = subprocess.run(command, env=os.environ | {"CUDA_VISIBLE_DEVICES": ""}, capture_output=True, text=True)
    assert result.returncode != 0 and "error: The launcher's config is for GPUs" in result.stderr, result.stderr
    assert not (harness.directory / "run").exists()


def test_a_deepspeed_config_needs_a_gpu(set_up_without_gpu):
    with pytest.raises(UnlearnError, match="finds no usable CUDA device"):
        set_up_without_gpu(ACCELERATE | TORCHRUN | {"ACCELERATE_USE_DEEPSPEED": "true"}, "auto")


@pytest.mark.parametrize(
    ("environment", "device", "single_process"),
    [
        (ACCELERATE | TORCHRUN, "cpu", False),
        (ACCELERATE | TORCHRUN, "auto", True),
        (ACCELERATE, "auto", False),
        (TORCHRUN, "auto", False),
    ],
)
def test_other_launches_use_the_cpu(set_up_without_gpu, environment, device, single_process):
    assert set_up_without_gpu(environment, device, single_process=single_process).device == "cpu"


@pytest.mark.parametrize("module", ["runtime.hardware", "api"])
def test_import_does_not_load_torch(module):
    script = f"import sys, unlearn_plugins.{module}; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False\n"
