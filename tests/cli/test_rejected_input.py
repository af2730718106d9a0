"""Bad input gets one message and a non-zero exit, before any model loads, and nothing is overwritten."""

import shutil
import subprocess
import sys

import pytest
from filelock import FileLock
from support import take_snapshot

from unlearn_plugins import UnlearnError
from unlearn_plugins.runtime import distributed
from unlearn_plugins.testing.tiny import write_images

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("forgt=banana", "Unknown key 'forgt'. Did you mean 'forget'?"),
        ("train.epoch=1", "Did you mean 'train.epochs'?"),
        ("epochs=1", "Did you mean 'train.epochs' or 'fine_tune.epochs' or 'revive.epochs'?"),
        ("options.refusal=x", "Did you mean 'options.refusals'?"),
        ("options.refusals=none.txt", "none.txt"),
        ("method=poo", "Unknown method 'poo'. Did you mean 'po'?"),
        ("recipe=pp.yaml", "Did you mean 'po.yaml'?"),
        ("preset=defualt", "Did you mean 'default.yaml'?"),
        ("eval.judge=lexicl", "Did you mean 'lexical'?"),
        ("forget=bananna", "Unknown concept 'bananna'. Did you mean 'banana'?"),
        ("forget=red,green", "Nothing to retain"),
        ("data=nowhere", "nowhere does not exist"),
        ("model=./nowhere", "nowhere does not exist"),
        ("train.epochs=0", "Bad value '0' for 'train.epochs'"),
        ("train.learning_rate=nan", "finite"),
        (f"output={__file__}/run", "not a writable directory"),
        ("banana", "Expected key=value"),
    ],
)
def test_a_bad_override_prints_one_error_without_importing_torch(harness, override, message):
    script = "import sys, unlearn_plugins.cli as c; code = c.main(); print('torch' in sys.modules); sys.exit(code)"
    command = [sys.executable, "-c", script, "run", *harness.arguments(override)]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (1, "False\n", 1)
    assert message in result.stderr
    assert not list(harness.directory.iterdir())


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({"ACCELERATE_USE_FSDP": "true"}, "asks for FSDP"),
        ({"ACCELERATE_USE_DEEPSPEED": "true", "ACCELERATE_DEEPSPEED_ZERO_STAGE": "3"}, "cannot partition 4-bit"),
    ],
)
def test_an_unsupported_launch_is_rejected(harness, capsys, monkeypatch, variables, message):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert harness.cli("load_in_4bit=true") == 1
    assert message in capsys.readouterr().err


def test_a_path_that_is_not_shared_between_nodes_is_reported(tmp_path, monkeypatch):
    monkeypatch.setattr(distributed, "_SHARED_FILE_TIMEOUT_SECONDS", 0)
    with pytest.raises(UnlearnError, match="an output that all nodes share"):
        distributed.Ranks(1, 2).wait_for_path(tmp_path / "inputs.json")


def test_the_only_concept_of_a_domain_is_rejected(harness, capsys):
    data = write_images(harness.directory / "data", {"object": ["banana"], "color": ["red", "blue"]})
    assert harness.cli(f"data={data}") == 1
    assert "Nothing to retain beside 'banana'" in capsys.readouterr().err


def test_a_different_run_does_not_overwrite_a_run_directory(harness, capsys):
    data, refusals = shutil.copytree(harness.data, harness.directory / "data"), harness.directory / "refusals.txt"
    refusals.write_text("No.")
    base_overrides = [f"data={data}", f"options.refusals={refusals}"]
    run = harness.run(*base_overrides)
    snapshot = take_snapshot(run.path)

    def get_error(*overrides):
        assert harness.cli(*base_overrides, *overrides) == 1
        return capsys.readouterr().err

    assert "holds a different run: seed is 0 there and 1 here" in get_error("seed=1")
    refusals.write_text("Never.")
    assert "its refusals file has changed" in get_error()
    refusals.write_text("No.")
    (data / "train/object/hat/0.png").unlink()
    assert "its training data has changed" in get_error()
    assert take_snapshot(run.path) == snapshot


@pytest.mark.parametrize("name", ["thesis.tex", "recipe.yaml"])
def test_a_directory_with_unrelated_files_is_not_modified(harness, capsys, name):
    (harness.directory / "run").mkdir()
    (harness.directory / "run" / name).write_text("unrelated")
    assert harness.cli() == 1
    assert "is not a" in capsys.readouterr().err
    assert take_snapshot(harness.directory) == {harness.directory / "run" / name: b"unrelated"}


def test_two_processes_cannot_share_a_directory(harness, capsys):
    with FileLock(harness.directory / "run/.lock"):
        assert harness.cli() == 1
    assert "Another process" in capsys.readouterr().err


def test_a_model_that_fails_to_load_leaves_no_run(harness, capsys):
    (harness.directory / "model").mkdir()
    shutil.copy(harness.model_directory / "config.json", harness.directory / "model")
    assert harness.cli("model=model") == 1
    assert "Cannot load the model" in capsys.readouterr().err
    assert not (harness.directory / "run").exists()
