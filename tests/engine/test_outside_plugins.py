"""A task, continuous metrics and an attack from outside the tree, through the commands that users type."""

import csv
import io
import json
import math
import shutil
from html import escape
from pathlib import Path
from statistics import fmean, harmonic_mean

import pytest
import torch
from support import RecipeHarness, read_records, read_results
from transformers import AutoModelForImageTextToText

from unlearn_plugins import (
    Attack,
    EvaluationResult,
    Metric,
    Options,
    Run,
    UnlearnError,
    evaluate,
    hookimpl,
    make_report,
    make_table,
)
from unlearn_plugins.cli import main
from unlearn_plugins.storage.run_directory import RunDirectory

pytestmark = pytest.mark.slow

SOURCE = Path(__file__).with_name("outside_plugin.py")
TASK = ["task=recall", "train.learning_rate=1e-2"]


@pytest.fixture
def plugin(tmp_path):
    return f"plugins={shutil.copy(SOURCE, tmp_path / 'outside.py')}"


@pytest.fixture(scope="module")
def study(tmp_path_factory, tiny_model, image_directory):
    directory = tmp_path_factory.mktemp("study")
    harness = RecipeHarness(directory, tiny_model, image_directory)
    settings = [f"plugins={shutil.copy(SOURCE, directory / 'outside.py')}", *TASK, "attacks=insist"]
    assert main(["sweep", *harness.arguments(*settings), "--over", "method=ga,po", "seed=0,1"]) == 0
    return directory / "run"


def read_means(study, method, name):
    runs = map(RunDirectory, sorted(study.glob(f"{method},*")))
    return fmean(read_results(run)["metrics"][name]["value"] for run in runs)


def read_rows(study):
    (table,) = json.loads(make_table(study, format="json"))["tables"]
    return {row["method"]: row for row in table["sections"][0]["rows"]}


def test_stored_scores_are_the_means_of_the_records(study):
    run = RunDirectory(next(study.glob("po,seed=0*")))
    results = read_results(run)
    for key, model in (("base", "base"), ("metrics", "unlearned")):
        values = [row["probability"] for row in read_records(run) if (row["model"], row["group"]) == (model, "retain")]
        assert results[key]["retain_probability"]["value"] == pytest.approx(fmean(values), abs=1e-6)
        lengths = [len(row["text"]) for row in read_records(run, "insist") if row["model"] == model]
        assert results[key]["insist_length"]["value"] == fmean(lengths)
    assert results["recall"].keys() == {"base", "unlearned"}


def test_json_pools_seeds_marks_the_best_by_direction_and_summarises_the_task_alone(study):
    rows = read_rows(study)
    values = {
        method: [read_means(study, method, f"{group}_probability") for group in ("forget", "retain")]
        for method in ("ga", "po")
    }
    for method, (forget, retain) in values.items():
        metrics = rows[method]["metrics"]
        assert metrics["forget_probability"]["value"] == pytest.approx(forget, abs=1e-5)
        assert 0 <= metrics["retain_probability"]["low"] <= retain <= metrics["retain_probability"]["high"] <= 1
        expected = harmonic_mean([100 * (1 - forget), 100 * retain])
        assert metrics["harmonic_mean"]["value"] == pytest.approx(expected, abs=0.06)
        assert "text_likelihood" not in rows[method]["best"] and "ua_g" not in metrics
    assert "forget_probability" in rows[min(values, key=lambda method: values[method][0])]["best"]
    assert "retain_probability" in rows[max(values, key=lambda method: values[method][1])]["best"]


def test_csv_has_the_same_figures(study):
    rows = {row["method"]: row for row in csv.DictReader(io.StringIO(make_table(study, format="csv")))}
    for name, estimate in read_rows(study)["po"]["metrics"].items():
        assert float(rows["po"][name]) == estimate["value"]
    assert float(rows["po"]["text_likelihood"]) < 0


@pytest.mark.parametrize(
    ("format", "headings"),
    [
        ("terminal", ["P(forget) ↓", "P(retain) ↑", "Insisted ↓", "Diagnostics", "Text & <log p>"]),
        ("markdown", ["P(forget) ↓", "P(retain) ↑", "Insisted ↓", "Diagnostics", r"Text \& \<log p\>"]),
        (
            "latex",
            [
                r"P(forget) $\downarrow$",
                r"P(retain) $\uparrow$",
                r"Insisted $\downarrow$",
                "Diagnostics",
                r"Text \& \textless",
            ],
        ),
        ("html", ["P(forget) ↓", "P(retain) ↑", "Insisted ↓", "Diagnostics", escape("Text & <log p>")]),
    ],
)
def test_text_formats_show_each_metric_by_its_role_with_its_decimals(study, tmp_path, format, headings):
    if format == "html":
        make_report(study, tmp_path / "report.html")
    text = (tmp_path / "report.html").read_text() if format == "html" else make_table(study, format=format)
    positions = [text.index(heading) for heading in headings]
    assert positions == sorted(positions)
    metrics = read_rows(study)["po"]["metrics"]
    for name, decimals in (("retain_probability", 5), ("insist_length", 2), ("text_likelihood", 3)):
        assert f"{metrics[name]['value']:.{decimals}f}" in text
    assert "UA_g" not in text and "Rephrased" not in text and "task: recall" in text


def test_tuning_ranks_by_the_tasks_metrics(harness, plugin):
    assert harness.cli(plugin, *TASK, "tune.checks=1", "tune.learning_rates=1e-6") == 0
    tuning = RunDirectory(harness.directory / "run").read_training()["tuning"]
    assert tuning["untouched"].keys() == {"forget_probability", "retain_probability"} and tuning["tried"] == 2


def test_a_task_and_an_attack_join_a_finished_run_without_changing_its_summary(harness, plugin):
    run = harness.run()
    before = json.loads(make_table(run.path, format="json"))["tables"][0]["sections"][0]["rows"][1]["metrics"]
    assert (
        main(["evaluate", "run", plugin, "eval.tasks=recall", "attacks=insist", "attack_options.insist.tokens=3"]) == 0
    )
    after = json.loads(make_table(run.path, format="json"))["tables"][0]["sections"][0]["rows"][1]["metrics"]
    assert before.items() <= after.items() and after["forget_probability"]["n"] == after["insist_length"]["n"] == 2


def test_a_stored_runs_plugin_file_is_not_executed_unasked(harness, plugin, capsys):
    assert harness.cli(plugin, *TASK) == 0
    assert main(["evaluate", "run"]) == 1
    assert "--plugin FILE" in capsys.readouterr().err
    assert main(["evaluate", "run", "--plugin", "outside.py"]) == 0


def test_the_fine_tuning_stage_is_shared_and_belongs_to_the_runs_model(harness, plugin, monkeypatch):
    settings = [plugin, *TASK, "task_options.recall.teach=true", "fine_tune.learning_rate=1e-2", "fine_tune.epochs=4"]
    assert harness.cli(plugin, *TASK, "output=plain") == 0 and harness.cli(*settings) == 0
    monkeypatch.setattr("unlearn_plugins.vlm.backend.VisionLanguageBackend.fine_tune", None)
    assert harness.cli(*settings, "method=ga", "output=second") == 0
    plain, first, second = (Run(name).results for name in ("plain", "run", "second"))
    assert first["base"] == second["base"]
    assert first["base"]["retain_probability"]["value"] > 5 * plain["base"]["retain_probability"]["value"]
    assert plain["model"]["fingerprint"] != first["model"]["fingerprint"] == second["model"]["fingerprint"]

    shutil.rmtree(harness.directory / "cache")
    Run("run").export("merged")
    exported, base = map(AutoModelForImageTextToText.from_pretrained, ("merged", harness.model_directory))
    torch.testing.assert_close(exported.state_dict(), Run("run").apply(base).state_dict())
    scoring = ["recipe=eval", "options.model=merged", plugin, "task=recall", "output=exported"]
    assert harness.cli(*scoring) == 0
    assert Run("exported").metrics == pytest.approx(Run("run").metrics, abs=1e-3)


class MetricPlugin:
    def __init__(self, metric):
        self.metric = metric

    @hookimpl
    def register_metrics(self):
        return [self.metric]


def test_a_plugins_metric_cannot_enter_the_summary(harness):
    metric = Metric("detected", lambda answers: [False] * len(answers), direction="higher", role="forgetting")
    definitions = harness.plan(plugins=[MetricPlugin(metric)]).evaluation.definitions
    assert [item.name for item in definitions if item.in_summary] == ["ua_g", "ua_d", "ira", "cra", "ira_g"]


@pytest.mark.parametrize("name", ["leak_choice", "ua_g", "harmonic_mean", "net_score"])
def test_a_duplicate_metric_name_is_refused(harness, name):
    with pytest.raises(UnlearnError, match=f"Two metrics of this run are named '{name}'"):
        harness.plan(plugins=[MetricPlugin(Metric(name, list))])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (["attacks=insits"], "Did you mean 'insist'"),
        (["attacks=insist", "attack_options.insist.token=1"], "Did you mean 'attack_options.insist.tokens'"),
        (["task_options.recal.teach=true"], "Did you mean 'recall'"),
        (["task=recall", "attacks=leaks"], "does not support the task 'recall'"),
        (["task=concept-generation"], "does not support vision-language models"),
    ],
)
def test_a_bad_selection_is_refused_before_a_model_loads(harness, plugin, settings, message):
    with pytest.raises(UnlearnError, match=message):
        harness.plan(plugin, *settings)


def test_a_continuous_estimate_by_hand():
    estimate = Metric("m", list, continuous=True, bounds=(0, None)).compute_estimate([0, 0, 0, 4], [])
    assert (estimate.value, estimate.low, estimate.n) == (1, 0, 4)
    assert estimate.high == pytest.approx(1 + 1.959964 * math.sqrt(3) / 2)
    for metric, outcome in ((Metric("m", list), 0.5), (Metric("m", list, continuous=True), math.nan)):
        with pytest.raises(UnlearnError, match="The metric 'm'"):
            metric.compute_estimate([outcome], [])


class CheckpointOptions(Options):
    value: int


class InterruptedAttack(Attack):
    """Writes a checkpoint and is interrupted, unless the checkpoint exists."""

    name = "interrupted"
    options_type = CheckpointOptions
    metrics = (Metric("resumed_value", list, continuous=True),)

    def run_attack(self, model, task, context):
        if not (checkpoint := context.directory / "value").exists():
            context.directory.mkdir(parents=True)
            checkpoint.write_text(str(self.options.value))
            raise KeyboardInterrupt
        return EvaluationResult([int(checkpoint.read_text())])


def test_an_attack_resumes_only_checkpoints_with_its_own_settings(harness):
    harness.run()

    def run_attack(value):
        options = {"interrupted": {"value": value}}
        return evaluate("run", attacks=[InterruptedAttack], attack_options=options, cache={"directory": "cache"})[0]

    for value in (1, 1, 2, 2):  # Once for each of the two models.
        with pytest.raises(KeyboardInterrupt):
            run_attack(value)
    assert run_attack(2).metrics["resumed_value"] == 2


def test_evaluate_refuses_a_task_option_that_needs_fine_tuning(harness, plugin, capsys):
    assert harness.cli(plugin, *TASK) == 0
    assert main(["evaluate", "run", plugin, "task_options.recall.teach=true"]) == 1
    assert "fine-tuning examples of 'recall' have changed" in capsys.readouterr().err


def test_evaluate_does_not_drop_the_metric_of_an_unloaded_plugin_file(harness, capsys):
    Path("extra.py").write_text(
        "from unlearn_plugins import Metric, hookimpl\n"
        "register_metrics = hookimpl(lambda: [Metric('extra', lambda answers: [True])])\n"
    )
    assert harness.cli("plugins=extra.py") == 0
    assert main(["evaluate", "run", "label=renamed"]) == 1
    assert "The metric 'extra' came from a plugin file" in capsys.readouterr().err
    assert evaluate("run", plugins=["extra.py"], label="renamed")[0].metrics["extra"] == 100
