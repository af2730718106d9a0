"""Which existing files `table` and `report` overwrite."""

from pathlib import Path

import pytest
from synthetic_runs import write_run

from unlearn_plugins import UnlearnError, make_report, make_table
from unlearn_plugins.cli import main
from unlearn_plugins.engine import commands
from unlearn_plugins.engine.gallery import GalleryImages

SUFFIXES = [".csv", ".json", ".md", ".tex", ".txt"]


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return write_run(tmp_path / "runs/a")


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_table_overwrites_a_user_file_only_with_force(run, capsys, suffix):
    (target := Path(f"labels{suffix}")).write_text("user content")
    assert main(["table", "runs", "-o", str(target)]) == 1
    assert "--force" in capsys.readouterr().err and target.read_text() == "user content"
    assert main(["table", "runs", "-o", str(target), "--force"]) == 0
    assert target.read_text(encoding="utf-8-sig") == make_table("runs", f"other{suffix}")


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_table_overwrites_its_output_until_the_user_edits_it(run, suffix):
    target = Path(f"table{suffix}")
    first = make_table("runs", target)
    assert make_table("runs", target, show=["answers"]) == target.read_text(encoding="utf-8-sig") != first
    target.write_bytes(target.read_bytes() + b"my caption")
    with pytest.raises(UnlearnError, match="force=True"):
        make_table("runs", target)
    assert make_table("runs", target, force=True) == target.read_text(encoding="utf-8-sig")


@pytest.mark.parametrize("write_output", [make_table, make_report])
def test_force_never_overwrites_a_run(run, write_output):
    with pytest.raises(UnlearnError, match="belongs to a run"):
        write_output("runs", run / "results.json", force=True)


def test_sweep_report_has_no_test_images_and_keeps_an_explicit_report(run, monkeypatch):
    monkeypatch.setattr(GalleryImages, "load_test_image", lambda self, *_: b"JPEG" if self._with_test_images else None)
    report = Path("runs/report.html")
    for _ in range(2):
        commands._print_table([], [run], 1, report=report)
        assert "image/jpeg" not in report.read_text() and "stale" not in report.read_text()
        report.write_text(report.read_text() + "stale")
    make_report("runs", report)
    explicit_report = report.read_text()
    commands._print_table([], [run], 1, report=report)
    assert "image/jpeg" in explicit_report and report.read_text() == explicit_report


def test_report_keeps_a_user_file_and_table_keeps_a_run_file(run):
    Path("report.html").write_text("user content")
    assert main(["report", "runs"]) == main(["table", "runs", "--format=json", "-o", f"{run}/answers.jsonl"]) == 1
    assert Path("report.html").read_text() == "user content"


def test_table_creates_the_output_directory(run):
    assert main(["table", "runs", "-o", "out/table.tex"]) == 0
    assert r"\toprule" in Path("out/table.tex").read_text()
