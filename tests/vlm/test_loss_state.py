"""A loss's state between steps, with PDU's multiplier as the example."""

import pytest
from stub_plugins import StepObserver
from support import compute_relative_difference, read_adapter_weights

from unlearn_plugins import LossMethod, hookimpl

pytestmark = pytest.mark.slow


class SummingLoss(LossMethod):
    """Its state sums the statistics and the progress that it receives."""

    name = "summing"

    def create_state(self):
        return {"loss_sum": 0, "progress_sum": 0}

    def compute_statistics(self, scores):
        return {"loss": self.loss(scores)}

    def compute_next_state(self, statistics, progress):
        return {
            "loss_sum": self.state["loss_sum"] + statistics["loss"],
            "progress_sum": self.state["progress_sum"] + progress,
        }

    def loss(self, scores):
        return scores["retain"].cross_entropy.mean()


class SummingPlugin:
    @hookimpl
    def register_methods(self):
        return [SummingLoss]


def test_statistics_are_means_over_the_whole_step(harness):
    """Twelve examples make steps of 11 and 1, so micro-batches are uneven or empty."""
    overrides = ["method=summing", "train.epochs=1", "train.batch_size=11", "train.micro_batch_size=4"]
    training = harness.fit(*overrides, plugins=[SummingPlugin()]).read_training()
    assert training["state"] == pytest.approx({"loss_sum": sum(training["losses"]), "progress_sum": 1 / 2 + 2 / 2})


def test_a_resumed_run_restores_the_state(harness):
    overrides = ["recipe=pdu", "options.dual_warmup=0", "train.checkpoint_seconds=0"]
    expected = harness.fit(*overrides, "output=reference")
    with pytest.raises(KeyboardInterrupt):
        harness.run(*overrides, plugins=[StepObserver(stop_at=3)])
    resumed = harness.fit(*overrides, plugins=[observer := StepObserver()])
    assert observer.steps == [3, 4]
    assert resumed.read_training()["state"] == expected.read_training()["state"]
    assert resumed.read_training()["state"]["multiplier"] > 100
    assert compute_relative_difference(read_adapter_weights(resumed), read_adapter_weights(expected)) == 0
