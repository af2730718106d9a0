"""The methods with state, gradient masks or their own adapters, on two CPU processes against one."""

from importlib.util import find_spec

import pytest
import torch
from launching import UNEVEN_BATCHES, build_launch_command, open_run, start_worker, wait_for_exit
from safetensors.torch import load_file
from support import RecipeHarness

pytestmark = pytest.mark.slow

needs_deepspeed = pytest.mark.skipif(not find_spec("deepspeed"), reason="DeepSpeed is not installed")
COMMON = [*UNEVEN_BATCHES, "train.epochs=1", "train.warmup=0", "train.rehearsal=false", "eval.images_per_concept=1"]
COMMON += ["eval.description_tokens=2", "eval.answer_tokens=1"]
METHODS = {
    "pdu": ["options.dual_warmup=0"],
    "mmunlearner": ["options.preserve_examples=4", "train.gradient_checkpointing=true"],
    "smfa": [],
    "mip-editor": ["options.layer=0", "options.integration_steps=1"],
}
RUNS = [[*COMMON, f"recipe={name}", *settings, f"output={name}"] for name, settings in METHODS.items()]


def read_weights(run):
    (path,) = run.artifact.glob("*.safetensors")
    return load_file(path)


@pytest.fixture(scope="module")
def reference(tmp_path_factory, tiny_model, image_directory):
    harness = RecipeHarness(tmp_path_factory.mktemp("one-process"), tiny_model, image_directory)
    for name, settings in zip(METHODS, RUNS, strict=True):
        harness.fit(*settings, f"output={harness.directory / name}")
    return harness


@pytest.fixture(scope="module", params=["ddp", pytest.param("zero3", marks=needs_deepspeed)])
def launched(request, tmp_path_factory, tiny_model, image_directory):
    harness = RecipeHarness(tmp_path_factory.mktemp(request.param), tiny_model, image_directory)
    code, output = wait_for_exit(start_worker(harness, RUNS, build_launch_command(request.param, "--num_processes=2")))
    assert code == 0, output[-4000:]
    return harness


@pytest.mark.parametrize("name", METHODS)
def test_two_processes_match_one(launched, reference, name):
    actual, expected = open_run(launched, name), open_run(reference, name)
    training, expected_training = actual.read_training(), expected.read_training()
    assert training["losses"] == pytest.approx(expected_training["losses"], rel=1e-4, abs=1e-4)
    assert training.get("state", {}) == pytest.approx(expected_training.get("state", {}), rel=1e-4)
    # Adam amplifies the rounding error of a few near-zero gradients. One step moves a weight by up to 1e-3.
    actual_weights, expected_weights = read_weights(actual), read_weights(expected)
    errors = torch.cat([(actual_weights[key] - weight).flatten() for key, weight in expected_weights.items()])
    assert errors.abs().mean() < 1e-6
