"""Helpers that write modified copies of checkpoints."""

import json
import shutil
from pathlib import Path

from safetensors.torch import load_file, save_file

LFS_POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:0123\nsize 123\n"


def copy_checkpoint(source, name="copy"):
    return Path(shutil.copytree(source, name))


def edit_json(path, edit):
    values = json.loads(path.read_text())
    edit(values)
    path.write_text(json.dumps(values))


def edit_tensors(path, edit):
    tensors = {name: tensor.clone() for name, tensor in load_file(path).items()}
    save_file(edit(tensors), path, {"format": "pt"})


def drop_tensors(path, substring):
    edit_tensors(path, lambda tensors: {name: value for name, value in tensors.items() if substring not in name})


def set_first_value(path, substring, value):
    def edit(tensors):
        next(tensor for name, tensor in tensors.items() if substring in name).view(-1)[0] = value
        return tensors

    edit_tensors(path, edit)


def assert_same_weights(actual, expected):
    actual, expected = actual.state_dict(), expected.state_dict()
    assert actual.keys() == expected.keys()
    assert [name for name in expected if not actual[name].equal(expected[name])] == []
