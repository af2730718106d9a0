"""The experiment trackers that `train.report_to` names."""

import os

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from unlearn_plugins import UnlearnError


def test_tensorboard_logs_every_loss_outside_the_checkpoints(harness, monkeypatch):
    monkeypatch.setattr(os, "environ", os.environ.copy())
    run = harness.run("train.report_to=tensorboard")
    logged = [event.value for event in EventAccumulator(str(run.logs)).Reload().Scalars("train/loss")]
    assert logged == pytest.approx(run.read_training()["losses"])


@pytest.mark.parametrize(
    ("name", "message"), [("tensorbord", "Did you mean 'tensorboard'"), ("comet_ml", "not installed")]
)
def test_an_unavailable_tracker_is_rejected_before_the_model_loads(harness, name, message):
    with pytest.raises(UnlearnError, match=message):
        harness.run(f"train.report_to={name}", "model=nobody/nothing")
