"""Installs the project, dependencies and all, in a fresh environment, and uses it there: `make check-install`."""

import os
import shutil
import subprocess
import sys
import zipfile

import pytest
from support import ROOT


def run_command(*command, directory):
    environment = {key: value for key, value in os.environ.items() if not key.startswith(("PYTHON", "PYTEST"))}
    completed = subprocess.run(command, cwd=directory, env=environment, capture_output=True, text=True)
    assert completed.returncode == 0, completed.stdout + completed.stderr
    return completed.stdout


@pytest.fixture
def checkout(tmp_path):
    """A copy, so that neither a stale build directory nor an ignored file can stand in for a missing one."""
    for name in run_command("git", "ls-files", "-z", directory=ROOT).split("\0")[:-1]:
        (tmp_path / "checkout" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, tmp_path / "checkout" / name)
    return tmp_path / "checkout"


def wheel(checkout):
    run_command(sys.executable, "-m", "pip", "wheel", "--no-deps", ".", directory=checkout)
    (built,) = checkout.glob("*.whl")
    with zipfile.ZipFile(built) as archive:
        names = set(archive.namelist())
    assert {name.partition("/")[0].partition("-")[0] for name in names} == {"unlearn_plugins"}
    for directory in ("unlearn_plugins", "plugins", "recipes", "data"):
        inside = "" if directory == "unlearn_plugins" else "unlearn_plugins/"
        files = (path for path in (checkout / directory).rglob("*") if path.is_file())
        assert {inside + path.relative_to(checkout).as_posix() for path in files} <= names
    return built


def git_url(checkout):
    for step in (["init"], ["add", "."], ["-c", "user.name=test", "-c", "user.email=", "commit", "-m", "Copy"]):
        run_command("git", *step, directory=checkout)
    return f"git+{checkout.as_uri()}"


@pytest.fixture
def scripts(tmp_path):
    run_command(sys.executable, "-m", "venv", "environment", directory=tmp_path)
    yield tmp_path / "environment/bin"
    shutil.rmtree(tmp_path / "environment")  # Gigabytes, which pytest would keep.


@pytest.mark.parametrize("source", [wheel, git_url])
def test_a_third_party_runs_it_and_ships_a_method(harness, checkout, scripts, source):
    def run_script(command, *rest, directory=harness.directory):
        return run_command(scripts / command, *rest, directory=directory)

    run_script("pip", "install", "--no-compile", source(checkout))
    shutil.rmtree(checkout)
    tiny = [
        argument
        for argument in harness.arguments("data=shapes", "forget=heart")
        if not argument.startswith(("recipe", "output"))
    ]
    assert "UA_g" in run_script("unlearn", "run", "recipe=po.yaml", *tiny, "eval.leaks=true")

    run_script("unlearn", "new-plugin", "my-method")
    run_script("pip", "install", "./my-method[test]")
    assert "7 passed" in run_script("pytest", directory=harness.directory / "my-method")
    shutil.rmtree(harness.directory / "my-method")
    assert "from unlearn-my-method 0.1.0" in run_script("unlearn", "methods")
    run_script("unlearn", "run", "recipe=my-method.yaml", *tiny)
    rows = run_script("unlearn", "table", "runs", "--format", "markdown")
    assert "| my-method " in rows and "| po " in rows
    assert "No problems" in run_script("unlearn", "data", "check", harness.data)
