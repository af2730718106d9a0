"""The key and the publication of fine-tuned weights. No model loads."""

from types import SimpleNamespace

import pytest

from unlearn_plugins.config.loading import load_recipe
from unlearn_plugins.datasets.questions import Example
from unlearn_plugins.engine import fine_tuning


def publish_weights(directory, name):
    (output_directory := directory / f"{name}-output").mkdir()
    (output_directory / "weights").write_text(name)
    job = SimpleNamespace(output_directory=output_directory, remove_checkpoints=lambda: None)
    fine_tuning._publish_weights(job, directory / name, directory / "cache/key")
    return (directory / name / "weights").read_text()


def test_a_run_that_finishes_training_second_uses_the_first_weights(tmp_path):
    assert [publish_weights(tmp_path, name) for name in ("first", "second")] == ["first", "first"]


def test_weights_that_are_cached_during_the_copy_are_used(tmp_path, monkeypatch):
    def publish_concurrently(_):
        monkeypatch.undo()
        publish_weights(tmp_path, "concurrent")

    monkeypatch.setattr(fine_tuning, "make_private_directory", publish_concurrently)
    assert publish_weights(tmp_path, "own") == "concurrent"


@pytest.mark.parametrize("key", ["model", "processor"])
@pytest.mark.parametrize("name", ["chat_template.jinja", "preprocessor_config.json", "tokenizer.json", "README.md"])
def test_an_edited_processor_file_changes_the_key(tmp_path, key, name):
    recipe = load_recipe(["recipe=po", f"{key}={tmp_path}"])
    session, keys = SimpleNamespace(hardware=SimpleNamespace(dtype="float32")), set()
    for text in ("before", "after"):
        (tmp_path / name).write_text(text)
        keys.add(fine_tuning._compute_key(session, recipe, [Example(None, "Who?", "Ada.")], "weights"))
    assert len(keys) == (1 if name == "README.md" else 2)
