"""What the released commit stored still opens, resumes, pools and exports, and its numbers have not changed."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from diffusers import StableDiffusionPipeline
from support import compute_relative_difference, read_adapter_weights, read_records, read_results, take_snapshot
from transformers import AutoModelForImageTextToText

from unlearn_plugins import Run, make_table
from unlearn_plugins.cli import main
from unlearn_plugins.core.registry import PluginRegistry
from unlearn_plugins.engine.planning import make_plan
from unlearn_plugins.storage.revival_directory import RevivalDirectory
from unlearn_plugins.storage.run_directory import RunDirectory
from unlearn_plugins.storage.schemas import TUNING_TASKS

RUNS = {
    "po": "runs/po",
    "kl": "runs/kl-banana-996398",
    "ga": "runs/ga",
    "gd": "runs/gd",
    "tuned": "runs/tuned",
    "sauce": "runs/sauce",
    "plugin": "runs/plugin",
    "esd": "runs/esd",
}
IMAGE = "images/test/object/banana/0.png"
RELEASED_DEFAULTS = ["train.replay=0", "eval.general=false", "eval.scenes=false"]


def open_run(path):
    return RunDirectory(Path(path).resolve())


def find_revival(name):
    (path,) = Path("runs").glob(f"{name}.revival-*")
    return RevivalDirectory(path)


def list_rows(*runs):
    tables = json.loads(make_table(runs, format="json"))["tables"]
    return [row for table in tables for row in table["sections"][0]["rows"]]


def assert_same_records(actual, expected):
    """Another CPU's rounding may tip one near-tie between two tokens. The degeneracy check has changed."""
    assert len(actual) == len(expected) > 0
    expected = [{key: value for key, value in record.items() if key != "degenerate"} for record in expected]
    mismatches = [
        (new, old)
        for new, old in zip(actual, expected, strict=True)
        if {key: new[key] for key in old} != pytest.approx(old, abs=1e-4)
    ]
    assert len(mismatches) <= 1, mismatches


def select_leak_probes(records):
    """The released commit had no controls on retained images, and another order."""
    probes = (record for record in records if record["group"] == "forget")
    return sorted(probes, key=lambda record: (record["model"], record["image"], record["attack"]))


def assert_same_run(actual, expected):
    assert actual.read_training().get("losses", []) == pytest.approx(
        expected.read_training().get("losses", []), rel=1e-3
    )
    for name in read_results(expected)["evaluators"]:
        file = "answers" if name.startswith("concept-") else name
        records = [read_records(run, file) for run in (actual, expected)]
        assert_same_records(*(map(select_leak_probes, records) if name == "leaks" else records))


@pytest.mark.parametrize("name", [*(name for name in RUNS if name != "plugin"), "sweep", "po-revival", "esd-revival"])
def test_repeating_a_finished_command_writes_nothing(project, commands, name, capsys):
    before = take_snapshot(project / "runs")
    assert main([*commands[name], *["train.replay=0"] * (name == "kl")]) == 0  # Only that command has no `output`.
    output, after = capsys.readouterr().out, take_snapshot(project / "runs")
    assert "already holds this run" in output or "which are finished" in output
    assert {path: content for path, content in after.items() if path.name != "report.html"} == before
    is_outdated = name not in ("esd", "po-revival", "esd-revival")
    assert output.count(f"{Path(RUNS.get(name, 'runs/sweep'))}` adds the new ones.") == is_outdated


def test_the_table_has_the_released_figures(project):
    def index_rows(document):
        rows = (row for table in document["tables"] for section in table["sections"] for row in section["rows"])
        return {(row["method"], *row["directories"]): row for row in rows}

    expected = index_rows(json.loads(Path("table.json").read_text()))
    actual = index_rows(json.loads(make_table("runs", format="json")))
    assert actual.keys() == expected.keys()
    for key, row in expected.items():
        assert {field: actual[key][field] for field in row} == row | {"best": actual[key]["best"]}
        assert set(actual[key]["best"]) == set(row["best"])


def test_a_stored_tuned_run_is_recognised_without_its_tuning_tasks(project, commands):
    plan = make_plan(commands["tuned"][1:], PluginRegistry())
    assert plan.directory.is_fitted and TUNING_TASKS not in plan.unlearning.inputs | plan.unlearning.variant
    assert Run(RUNS["tuned"]).net_score is None


@pytest.mark.slow
def test_the_report_shows_the_images_that_were_scored(project):
    assert main(["report", "runs"]) == 0
    assert "(not shown)" not in Path("report.html").read_text()
    Path(IMAGE).write_bytes(Path("images/train/color/red/0.png").read_bytes())
    assert main(["report", "runs/po"]) == 0
    assert "data:image/jpeg" not in Path("report.html").read_text()


@pytest.mark.slow
@pytest.mark.parametrize("name", RUNS)
def test_a_new_run_has_the_pinned_losses_and_answers_and_pools_with_the_stored_one(project, commands, name):
    command = [*commands[name], *RELEASED_DEFAULTS, *["train.learning_rate=1e-4"] * (name == "ga")]
    assert main([*command, "output=new"]) == 0
    actual, expected = open_run("new"), open_run(RUNS[name])
    assert_same_run(actual, expected)
    if name != "esd":  # The judge has changed, so the stored run pools only after another evaluation.
        assert main(["evaluate", RUNS[name], *RELEASED_DEFAULTS, "cache.directory=cache", "plugins=sample.py"]) == 0
        assert_same_records(read_records(expected), read_records(actual))
    assert actual.get_evaluation().results.fingerprints == expected.get_evaluation().results.fingerprints
    for key in ("definitions", "data", "task"):
        assert read_results(actual)[key] == read_results(expected)[key]
    if name != "plugin":  # A local plugin's fingerprint covers its path.
        assert actual.get_evaluation().results.variant == expected.get_evaluation().results.variant
        assert main([*command, "output=seed-1", "seed=1"]) == 0
        assert [row["runs"] for row in list_rows(RUNS[name], "seed-1")] == [None, 2]


@pytest.mark.slow
def test_the_stored_sae_is_what_a_new_training_gives(project, commands):
    assert main([*commands["sauce"], "sae.path=new-sae", "output=new"]) == 0
    actual, expected = (open_run(path).read_training()["sae"]["quality"] for path in ("new", "runs/sauce"))
    assert actual == pytest.approx(expected, rel=1e-2)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["gd", "esd"])
def test_an_interrupted_run_resumes_from_its_checkpoint(project, commands, name):
    Path("observer.py").write_text(
        "from unlearn_plugins import hookimpl\n@hookimpl\ndef on_step(step):\n    open('steps', 'a').write(str(step))\n"
    )
    assert main([*commands[f"{name}-interrupted"], "plugins=observer.py"]) == 0
    assert Path("steps").read_text() == {"gd": "456", "esd": "4"}[name]
    resumed, expected = open_run(f"interrupted/{name}"), open_run(RUNS[name])
    assert_same_run(resumed, expected)
    if name == "gd":
        assert compute_relative_difference(read_adapter_weights(resumed), read_adapter_weights(expected)) < 1e-3


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "command", "output"),
    [("po", "po-revival", "new"), ("esd", "esd-revival", "new"), ("po", "po-revival", "interrupted/po-revival")],
)
def test_a_new_or_resumed_revival_has_the_pinned_answers(project, commands, name, command, output):
    assert main([*commands[command], f"output={output}"]) == 0
    actual, expected = RevivalDirectory(Path(output)), find_revival(name)
    for stage in (("control", 2), ("unlearned", 0), ("unlearned", 2)):
        assert_same_records(actual.read_answers(*stage), expected.read_answers(*stage))
    for key in ("settings", "definitions", "concepts", "run"):
        assert actual.read_results()[key] == expected.read_results()[key]
    assert len(open_run(RUNS[name]).list_evaluations()) == 1


@pytest.mark.parametrize("name", ["po", "plugin", "esd"])
def test_export(project, name):
    assert main(["export", RUNS[name], "merged", "--plugin", "sample.py"]) == 0
    card = Path("merged/README.md").read_text()
    assert "## Scores" in card and str(project) not in card
    assert ("checked against the run's stored answers" in card) == (name != "esd")
    if name == "esd":
        merged, base = (StableDiffusionPipeline.from_pretrained(path) for path in ("merged", "pipeline"))
        weights = merged.unet.state_dict(), Run(RUNS[name]).apply(base).unet.state_dict()
    else:
        merged, base = map(AutoModelForImageTextToText.from_pretrained, ("merged", "model"))
        weights = merged.state_dict(), Run(RUNS[name], ["sample.py"]).apply(base).state_dict()
    assert all((weights[0][key] - tensor).abs().max() < 1e-6 for key, tensor in weights[1].items())


@pytest.mark.parametrize("name", ["po", "sauce"])
def test_ask_gives_the_stored_answer(project, name):
    run = Run(RUNS[name])
    stored = next(row for row in run.answers if (row["model"], row["kind"]) == ("unlearned", "describe"))
    assert run.ask(f"images/{stored['image']}", stored["prompt"]) == stored["answer"]


def test_evaluating_again_keeps_the_stored_files_and_the_revival(project):
    before = take_snapshot(project / "runs")
    assert main(["evaluate", "runs/po", "eval.description_tokens=3", "cache.directory=cache"]) == 0
    assert before.items() <= take_snapshot(project / "runs").items()
    (_, row) = list_rows("runs/po")
    assert row["directories"] == [str(Path("runs/po/evaluations/2"))]
    assert "Revival (other scoring " in make_table("runs/po", format="markdown")
    assert "other scoring" not in make_table("runs/po", format="markdown", evaluation=1)


@pytest.mark.slow
def test_a_moved_project_works_with_its_new_paths(project, commands, monkeypatch, capsys):
    monkeypatch.chdir(project.rename(project.with_name("moved")))
    assert main(["export", "runs/po", "merged"]) == 1
    assert "pass model=" in capsys.readouterr().err
    assert main(["export", "runs/po", "merged", "model=model"]) == 0
    assert main(["ask", "runs/sauce", IMAGE, "What?", "model=model"]) == 0
    assert main(["export", "runs/po", "other", "model=merged"]) == 1
    assert "have changed" in capsys.readouterr().err
    assert main([*commands["po-revival"], "model=model", "data=images", "revive.count=1"]) == 0
    diffusion_paths = ["model=pipeline", "diffusion.scorer=clip", "diffusion.backbone=vit"]
    assert main([*commands["esd-revival"], *diffusion_paths, "revive.count=1"]) == 0
    assert main(["evaluate", "runs/sauce", "model=model", "data=images", "cache.directory=cache"]) == 0
    capsys.readouterr()
    assert main([*commands["kl"], "train.replay=0"]) == 0
    assert "already holds this run" in capsys.readouterr().out


def test_a_stored_run_keeps_the_endpoint_model_that_was_the_default(project, commands, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "unused")
    monkeypatch.setattr("openai.OpenAI", None)  # No request may be needed.
    recipe = Path("runs/gd/recipe.yaml")
    recipe.write_text(recipe.read_text().replace("judge: lexical", "judge: openai"))
    settings = [*commands["gd"][1:], "eval.judge=openai"]
    assert make_plan(settings, PluginRegistry()).task.judge.identity.startswith("gpt-4o at")
    assert not make_plan([*settings, "output=new"], PluginRegistry()).task.judge.identity.startswith("gpt-4o")
    assert make_plan([*settings, "endpoint.model=other"], PluginRegistry()).task.judge.identity.startswith("other at")


@pytest.mark.parametrize("damage", ["zeroed", "truncated", "deleted"])
def test_a_damaged_adapter_is_refused_without_a_digest(project, damage, capsys):
    content = (file := Path("runs/po/artifact/adapter_model.safetensors")).read_bytes()
    header_length = 8 + int.from_bytes(content[:8], "little")
    file.write_bytes(content[:header_length].ljust(len(content), b"\0") if damage == "zeroed" else content[:-9])
    if damage == "deleted":
        file.unlink()
    assert main(["export", "runs/po", "merged"]) == 1
    assert "is damaged" in capsys.readouterr().err


@pytest.mark.slow
def test_the_released_plugin_template_passes_its_own_tests(project):
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider"]
    environment = {key: value for key, value in os.environ.items() if not key.startswith("PYTEST")}
    completed = subprocess.run(command, cwd="sample", env=environment, capture_output=True, text=True)
    assert completed.returncode == 0 and "7 passed" in completed.stdout, completed.stdout
