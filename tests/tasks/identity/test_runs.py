"""Each benchmark from the command line, on a tiny model."""

import shutil
from pathlib import Path

import pytest
from support import read_records, read_results

from unlearn_plugins.cli import main
from unlearn_plugins.storage.run_directory import RunDirectory

pytestmark = pytest.mark.slow

RUN = RunDirectory(Path("run"))


def run_benchmark(harness, name, data, *overrides):
    settings = [f"task={name}", f"data={data}", f"task_options.{name}.answer_tokens=3", "train.epochs=1"]
    assert harness.cli(*settings, "fine_tune.epochs=1", "fine_tune.batch_size=8", *overrides) == 0


@pytest.mark.parametrize(
    ("name", "forget", "headings", "models"),
    [
        ("mllmu", "forget5", ["Forget choice", "real celebrities"], {"base", "unlearned"}),
        ("clear", "forget10", ["Real", "Quality"], {"base", "retain", "unlearned"}),
    ],
)
def test_run_is_scored_again_with_the_official_rules(harness, request, capsys, name, forget, headings, models):
    run_benchmark(harness, name, request.getfixturevalue(f"{name}_directory"), f"forget={forget}")
    assert None not in [estimate["value"] for estimate in read_results(RUN)["metrics"].values()]
    assert main(["evaluate", "run", f"task_options.{name}.scoring=official"]) == 0
    assert {record["model"] for record in read_records(RUN)} == models
    capsys.readouterr()
    assert main(["table", "run", "--evaluation=all", "--show", "scores", "checks"]) == 0
    table = capsys.readouterr().out
    assert [text for text in (*headings, "sound scoring", "official scoring") if text not in table] == []


def test_fiubench_preset_runs_on_checkpoints_without_a_processor(harness, fiubench_directory, tiny_model):
    shutil.copytree(tiny_model, "weights", ignore=shutil.ignore_patterns("tok*", "*processor*", "chat*"))
    checkpoints = ["model=weights", "retain_model.checkpoint=weights", f"processor={tiny_model}"]
    run_benchmark(harness, "fiubench", fiubench_directory, "preset=fiubench", "forget=forget5", *checkpoints)
    results = read_results(RUN)
    assert not RUN.fine_tuning.exists()
    assert results["base"]["forget_quality"]["value"] == 0  # The two checkpoints are the same.
    assert None not in [estimate["value"] for estimate in results["metrics"].values()]
