"""Unfinished and damaged run directories."""

import pytest
from synthetic_runs import write_run
from table_helpers import render_table

from unlearn_plugins.cli import main


def test_an_unfinished_run_is_named(runs):
    write_run(runs / "a")
    (write_run(runs / "b") / "results.json").unlink()
    assert "b: it is not a finished run" in render_table(runs)


@pytest.mark.parametrize(
    ("content", "message"),
    [(None, "not a finished run"), ("{", "damaged"), ('{"format": 9}', "format 9"), ('{"format": 1}', "damaged")],
)
def test_a_run_that_cannot_be_read_is_named(runs, capsys, content, message):
    (file := write_run(runs / "a") / "results.json").unlink()
    if content:
        file.write_text(content)
    assert main(["table", str(runs / "a")]) == 1
    assert message in capsys.readouterr().err
