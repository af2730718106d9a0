import json
import shutil
from pathlib import Path

import pytest

from unlearn_plugins import file_digest

FORMAT_1 = Path(__file__).with_name("format-1")


@pytest.fixture
def project(tmp_path, monkeypatch):
    """The working directory: a copy of what the released commit wrote, with its placeholders filled in."""
    root = shutil.copytree(FORMAT_1, tmp_path.resolve() / "project")
    text_files = [path for path in root.rglob("*") if path.suffix in (".json", ".yaml", ".md")]

    def replace_placeholder(placeholder, value):
        for path in text_files:
            path.write_bytes(path.read_bytes().replace(placeholder.encode(), value.encode()))

    replace_placeholder("/@ROOT@", root.as_posix())
    for name in ("po", "esd"):
        replace_placeholder(f"@DIGEST:{name}@", file_digest(root / f"runs/{name}/results.json"))
    monkeypatch.chdir(root)
    return root


@pytest.fixture(scope="session")
def commands():
    """The arguments that wrote each fixture, by its name."""
    return {name: text.split() for name, text in json.loads((FORMAT_1 / "commands.json").read_text()).items()}
