"""A run that dies resumes to the weights that it would have reached."""

import signal

import pytest
from launching import start_worker, wait_for_exit
from stub_plugins import StepObserver
from support import compute_relative_difference, read_adapter_weights, read_records

from unlearn_plugins.vlm import checkpoints

pytestmark = pytest.mark.slow

SETTINGS = ["recipe=gd", "train.epochs=3", "train.checkpoint_seconds=0"]


def assert_resumes(harness, first_step):
    observer = StepObserver()
    resumed = harness.run(*SETTINGS, plugins=[observer])
    uninterrupted = harness.run(*SETTINGS, "output=alone", "cache.directory=other-cache")
    assert observer.steps == list(range(first_step, 7))
    assert compute_relative_difference(read_adapter_weights(resumed), read_adapter_weights(uninterrupted)) == 0
    assert read_records(resumed) == read_records(uninterrupted)
    assert not (harness.directory / "cache/entries/partial").exists()


@pytest.mark.parametrize(
    ("fault", "leftover_file", "first_step"),
    [
        ("killed in training", "run/checkpoints/checkpoint-3/complete", 4),
        ("killed while saving", "run/checkpoints/checkpoint-3/adapter_model.safetensors", 3),
        ("killed while caching", "cache/entries/partial", 1),
    ],
)
def test_sigkill(harness, fault, leftover_file, first_step):
    code, output = wait_for_exit(start_worker(harness, [SETTINGS], fault=fault))
    assert code == -signal.SIGKILL, output
    assert (harness.directory / leftover_file).exists()
    assert_resumes(harness, first_step)


def test_a_full_disk(harness):
    code, output = wait_for_exit(start_worker(harness, [SETTINGS], fault="full disk"))
    assert code == 1
    assert "Traceback" not in output
    assert "error: Cannot write" in output and "MB free" in output and "checkpoint-2." in output
    assert sorted(path.name for path in harness.directory.glob("run/checkpoints/checkpoint-*")) == [
        "checkpoint-1",
        "checkpoint-2",
    ]
    assert_resumes(harness, 3)


def test_a_half_deleted_checkpoint_is_not_marked_complete(harness, monkeypatch):
    def interrupt(path, **_):
        raise KeyboardInterrupt

    monkeypatch.setattr(checkpoints, "shutil", type("Shutil", (), {"rmtree": interrupt}))
    with pytest.raises(KeyboardInterrupt):
        harness.fit(*SETTINGS)
    complete = sorted(marker.parent.name for marker in harness.directory.glob("run/checkpoints/*/complete"))
    assert complete == ["checkpoint-2", "checkpoint-3"]
