"""File modes, atomic directory writes and write errors."""

import os
from pathlib import Path

import pytest
import torch
from safetensors.torch import save_file
from tokenizers import Tokenizer, models

from unlearn_plugins import UnlearnError
from unlearn_plugins.utils.atomic_writing import (
    report_write_errors,
    validate_empty_directory,
    write_directory_atomically,
)


@pytest.mark.parametrize(("umask", "expected_mode"), [(0o022, 0o644), (0o007, 0o660), (0o077, 0o600)])
def test_published_weights_have_the_umask_mode(tmp_path, umask, expected_mode):
    previous_umask = os.umask(umask)
    try:
        with write_directory_atomically(tmp_path / "model") as staging:
            staging.mkdir()
            save_file({"weight": torch.zeros(1)}, staging / "model.safetensors")
    finally:
        os.umask(previous_umask)
    assert (tmp_path / "model/model.safetensors").stat().st_mode & 0o777 == expected_mode


def test_existing_directory_is_filled_not_replaced(tmp_path):
    (tmp_path / "lost+found").mkdir()
    inode = tmp_path.stat().st_ino
    validate_empty_directory(tmp_path)
    with write_directory_atomically(tmp_path) as staging:
        assert staging.is_relative_to(tmp_path)  # A mount point's parent is another file system.
        (staging / "unet").mkdir(parents=True)
    assert (tmp_path.stat().st_ino, {path.name for path in tmp_path.iterdir()}) == (inode, {"lost+found", "unet"})


def test_file_created_during_an_export_is_kept(tmp_path):
    with pytest.raises(UnlearnError, match="not an empty"), write_directory_atomically(tmp_path) as staging:
        staging.mkdir()
        (staging / "config.json").write_text("exported")
        (tmp_path / "config.json").write_text("user content")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["user content"]


@pytest.mark.parametrize(
    "save",
    [
        lambda path: Path(path).write_text("a"),
        lambda path: torch.save(torch.zeros(1), path),
        lambda path: save_file({"weight": torch.zeros(1)}, path),
        lambda path: Tokenizer(models.BPE()).save(path),
    ],
)
def test_library_io_errors_name_the_file(tmp_path, save):
    with pytest.raises(UnlearnError, match=r"Cannot write .* MB free"), report_write_errors(tmp_path):
        save(str(tmp_path / "missing/file"))


@pytest.mark.parametrize("error", [TypeError("bug"), RuntimeError("shared tensors"), UnlearnError("(os error 2)")])
def test_other_errors_propagate_unchanged(tmp_path, error):
    with pytest.raises(type(error)) as raised, write_directory_atomically(tmp_path / "model"):
        raise error
    assert raised.value is error and not list(tmp_path.iterdir())
