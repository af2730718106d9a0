"""Closed pipes and `--version`."""

import os
import subprocess
import sys
from importlib.metadata import version

import pytest

from unlearn_plugins.cli import main


@pytest.mark.parametrize("command", ["methods", "--version"])
def test_closed_pipe_is_silent(command):
    read_end, write_end = os.pipe()
    os.close(read_end)
    with os.fdopen(write_end) as stdout:
        process = subprocess.run(
            [sys.executable, "-m", "unlearn_plugins", command], stdout=stdout, stderr=subprocess.PIPE
        )
    assert process.stderr == b"" and process.returncode in (0, 141)


def test_version(capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["--version"])
    assert capsys.readouterr().out == f"unlearn-plugins {version('unlearn-plugins')}\n"
