import shutil
import subprocess
import sys

import pytest
from random_llava import build_llava_processor
from support import ROOT
from training import validate_first_losses

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("name", ["idefics3", "llava"])
def test_engine_and_baseline_compute_the_same_loss(get_model_directory, tmp_path, name):
    """The benchmark exits if they do not. Its timings are not checked here."""
    model = shutil.copytree(get_model_directory(name), tmp_path / "model")
    if name == "llava":
        build_llava_processor(after_answer="</s>").save_pretrained(model)
    command = [sys.executable, ROOT / "benchmarks/training.py", "--methods=kl", "--epochs=2", f"model={model}"]
    process = subprocess.run([*command, "dtype=float32"], capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    assert process.stdout.splitlines()[-1].startswith("| KL |")


def test_first_loss_tolerance_is_relative():
    validate_first_losses(-11.9, -12.0)
    with pytest.raises(SystemExit, match="workloads differ"):
        validate_first_losses(-1.9, -2.0)
