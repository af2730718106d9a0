"""Executes the code blocks of docs/plugins.md and docs/python.md."""

import re
import subprocess
import sys
from types import ModuleType

import pytest
from support import ROOT

import unlearn_plugins as unlearn
from unlearn_plugins.cli import main
from unlearn_plugins.config import loading

pytestmark = pytest.mark.slow


def read_code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


@pytest.fixture
def tiny_defaults(harness, monkeypatch):
    """Replaces the default preset by one for the tiny model, so that the documented commands run unmodified."""
    preset = loading.load_recipe(harness.arguments("output=null")).model_dump(mode="json")
    read_file = loading._read_file
    monkeypatch.setattr(loading, "_read_file", lambda path: dict(preset) if path.stem == "default" else read_file(path))


def test_the_tutorials_method_passes_its_test_in_a_new_package(harness):
    method_source, test_source, *_ = read_code_blocks("plugins.md", "python")
    assert main(["new-plugin", "gentle"]) == 0
    (harness.directory / "gentle/src/unlearn_gentle/__init__.py").write_text(method_source)
    assert test_source in (harness.directory / "gentle/tests/test_unlearn_gentle.py").read_text()
    process = subprocess.run([sys.executable, "-m", "pytest", "-q"], cwd="gentle", capture_output=True, text=True)
    assert "7 passed" in process.stdout, process.stdout


def test_the_tutorials_method_runs_from_one_file(harness, tiny_defaults, capsys):
    (harness.directory / "gentle.py").write_text(
        read_code_blocks("plugins.md", "python")[0].partition("def register_recipes")[0].rpartition("@")[0]
    )
    (harness.directory / "gentle.yaml").write_text(read_code_blocks("plugins.md", "yaml")[0])
    assert main(["sweep", "recipe=gentle.yaml", "--over", "options.ceiling=0.1,100"]) == 0
    low, high = (unlearn.Run(path) for path in sorted(harness.directory.glob("runs/gentle*")))
    assert low.recipe.options == {"ceiling": 0.1} and low.answers != high.answers
    assert "gentle (ceiling=0.1)" in capsys.readouterr().out


def test_the_notebook_example_matches_the_command_line(harness, tiny_defaults, capsys):
    (harness.directory / "my-photos").symlink_to(harness.data)
    (harness.directory / "banana.jpg").symlink_to(harness.data / "test/object/banana/0.png")
    notebook = vars(ModuleType("notebook"))
    for cell in read_code_blocks("python.md", "python"):
        exec(cell, notebook)
    run = notebook["run"]
    assert main(["run", "recipe=po", "data=my-photos", "forget=banana", "train.epochs=2", "output=cli-run"]) == 0
    assert (unlearn.Run("cli-run").answers, unlearn.Run("cli-run").recipe) == (run.answers, run.recipe)
    assert [swept.recipe.method for swept in notebook["runs"]] == ["npo", "halved"]

    last_cell = read_code_blocks("python.md", "python")[-1]
    first_path = notebook["runs"][1].path
    exec(last_cell, notebook)
    assert notebook["runs"][1].path == first_path
    exec(last_cell.replace("/ 2", "/ 3"), notebook)
    assert notebook["runs"][1].path != first_path
