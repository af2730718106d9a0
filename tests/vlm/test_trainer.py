import pytest
import torch
from safetensors.torch import load_file
from stub_plugins import StepObserver
from support import compute_relative_difference, read_adapter_weights
from transformers import TrainingArguments

from unlearn_plugins import LossMethod, UnlearnError, hookimpl


def test_ga_encodes_no_retain_image(harness):
    harness.fit("recipe=ga")
    assert len(list((harness.directory / "cache").rglob("*.entry"))) == 3


@pytest.mark.parametrize("recipe", ["kl", "po"])
def test_gradient_checkpointing_trains_the_same_adapter(harness, recipe):
    expected = read_adapter_weights(harness.fit(f"recipe={recipe}", "output=a"))
    checkpointed = read_adapter_weights(
        harness.fit(f"recipe={recipe}", "output=b", "train.gradient_checkpointing=true")
    )
    assert all(weight.any() for weight in checkpointed.values())
    assert compute_relative_difference(checkpointed, expected) < 1e-4


def test_the_seed_determines_the_adapter(harness):
    first, repeated, other = (
        read_adapter_weights(harness.fit(f"seed={seed}", f"output={index}")) for index, seed in enumerate([0, 0, 1])
    )
    assert compute_relative_difference(first, repeated) == 0
    assert compute_relative_difference(first, other) > 0.1


@pytest.mark.slow
def test_an_interrupted_run_resumes_from_its_last_complete_checkpoint(harness):
    overrides = ["train.epochs=3", "train.checkpoint_seconds=0"]
    reference = harness.fit(*overrides, "output=reference")
    with pytest.raises(KeyboardInterrupt):
        harness.run(*overrides, plugins=[StepObserver(stop_at=4)])
    (harness.directory / "run/checkpoints/checkpoint-4").mkdir()
    observer = StepObserver()
    resumed = harness.run(*overrides, plugins=[observer])
    assert observer.steps == [4, 5, 6]
    assert compute_relative_difference(read_adapter_weights(resumed), read_adapter_weights(reference)) == 0
    assert resumed.read_training()["losses"] == reference.read_training()["losses"]
    assert not resumed.checkpoints.exists()


@pytest.mark.parametrize("cause", ["loss", "gradient norm"])
def test_divergence_stops_the_run_and_keeps_a_good_checkpoint(harness, cause):
    class DivergingMethod(LossMethod):
        name, call_count = "diverging", 0

        def loss(self, scores):
            self.call_count += 1
            loss = -scores["forget"].cross_entropy.mean()
            if self.call_count < 3:
                return loss
            return loss * float("nan") if cause == "loss" else (loss - loss.detach()).sqrt()

    class Plugin:
        @hookimpl
        def register_methods(self):
            return [DivergingMethod]

    with pytest.raises(
        UnlearnError, match=rf"^Training diverged at step 3 of 4: the {cause} is (nan|inf)\..*checkpoint-1"
    ):
        harness.run("recipe=ga", "method=diverging", "train.checkpoint_seconds=0", plugins=[Plugin()])
    weights = load_file(harness.directory / "run/checkpoints/checkpoint-1/adapter_model.safetensors")
    assert all(torch.isfinite(weight).all() for weight in weights.values())
    assert not (harness.directory / "run/artifact").exists()


def test_gradient_ascent_at_an_extreme_learning_rate_stops(harness):
    with pytest.raises(UnlearnError, match="diverged at step"):
        harness.fit("recipe=ga", "train.learning_rate=1e30")


def test_several_visible_gpus_do_not_change_the_batch_size(harness, monkeypatch):
    reference = read_adapter_weights(harness.fit("output=a"))
    monkeypatch.setattr(TrainingArguments, "n_gpu", 2)
    assert compute_relative_difference(read_adapter_weights(harness.fit("output=b")), reference) == 0


@pytest.mark.slow
def test_an_out_of_memory_run_resumes_with_smaller_micro_batches(harness):
    class OutOfMemoryPlugin:
        @hookimpl
        def on_step(self, step):
            if step == 3:
                raise torch.OutOfMemoryError

    overrides = ["lora.dropout=0", "train.checkpoint_seconds=0"]
    with pytest.raises(UnlearnError, match="micro_batch_size"):
        harness.run(*overrides, plugins=[OutOfMemoryPlugin()])
    observer = StepObserver()
    resumed = harness.run(*overrides, "train.micro_batch_size=3", plugins=[observer])
    assert observer.steps == [3, 4]
    expected = read_adapter_weights(harness.fit(*overrides, "output=reference"))
    assert compute_relative_difference(read_adapter_weights(resumed), expected) < 1e-3
