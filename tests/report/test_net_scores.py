"""Net, the Damage tables, labels and collapsed rows."""

import base64
import csv
import io
import re
from pathlib import Path
from xml.etree import ElementTree

import pytest
from synthetic_runs import make_estimate, write_run
from table_helpers import read_rows, render_table, update_results

from unlearn_plugins import Run
from unlearn_plugins.cli import main
from unlearn_plugins.engine.console import _print_scores
from unlearn_plugins.storage.documents import encode_records
from unlearn_plugins.storage.evaluation_directory import EvaluationDirectory
from unlearn_plugins.storage.schemas import Estimate, MetricDefinition


def define_metric(name, role, direction="higher", **fields):
    return MetricDefinition(name=name, heading=name.title(), role=role, direction=direction, **fields)


RELEASED_DEFINITIONS = [
    define_metric("omitted", "forgetting", group="forget", in_summary=True),
    define_metric("accuracy", "utility", group="retain", in_summary=True),
    define_metric("gibberish", "diagnostic", "lower"),
]
DEFINITIONS = [
    RELEASED_DEFINITIONS[0],
    define_metric("accuracy", "utility", group="retain", in_summary=True, in_net_score=True),
    define_metric("clean", "forgetting", in_net_score=True),
    define_metric("neighbour", "utility", "lower", in_net_score=True),
    RELEASED_DEFINITIONS[2],
    define_metric("length", "utility", in_net_score=True, side_task="side"),
    define_metric("drift", "diagnostic", "lower", side_task="side"),
]
BASE = {"omitted": 0, "accuracy": 80, "clean": 0, "neighbour": 0, "gibberish": 0, "length": 100, "drift": 0}
MARKUP = r"=<b>a|b</b> \input{x} " + "\x1b[2J"


def write_scores(directory, method="po", *, definitions=DEFINITIONS, base=None, skipped=(), seed=0, **values):
    """`values` are estimates or percentages of 20 trials. By default, the run is perfect."""

    def make_estimates(percentages):
        return {
            item.name: value if isinstance(value, Estimate) else make_estimate(value // 5)
            for item in definitions
            if item.name not in skipped
            for value in [percentages.get(item.name, 100)]
        }

    return update_results(
        write_run(directory, method, seed=seed),
        definitions=definitions,
        metrics=make_estimates(BASE | {"omitted": 100, "clean": 100} | values),
        base=make_estimates(BASE | (base or {})),
    )


def read_net_scores(runs):
    return {label: (net := row["metrics"]["net_score"]) and net["value"] for label, row in read_rows(runs).items()}


def list_best_rows(runs, name):
    return [label for label, row in read_rows(runs).items() if name in row["best"]]


def read_plot_texts():
    assert main(["report", "runs"]) == 0
    sources = re.findall(r'svg\+xml;base64,([^"]+)', Path("report.html").read_text())
    return [set(ElementTree.fromstring(base64.b64decode(source)).itertext()) for source in sources]


def test_gain_in_one_seed_does_not_offset_a_loss_in_another(runs):
    write_scores(runs / "a", accuracy=100)
    run = write_scores(runs / "b", accuracy=60, seed=1)
    metrics, expected = read_rows(runs)["po"]["metrics"], 100 * (0.75 + 2.75 / 3) / 2
    assert metrics["accuracy"]["value"] == BASE["accuracy"]
    assert (metrics["net_score"]["value"], metrics["net_score"]["label"]) == (round(50 + expected / 2, 1), "Accuracy")
    assert Run(run).net_score == round(expected, 1)


@pytest.mark.parametrize("released_name", ["a", "z"])
def test_released_run_has_no_net_score_beside_new_runs(runs, released_name):
    released = write_scores(runs / released_name, "ga", definitions=RELEASED_DEFINITIONS)
    assert "net_score" not in read_rows(runs)["ga"]["metrics"] and "Damage" not in render_table(runs)
    write_scores(runs / "b", "po", omitted=90, clean=90)
    write_scores(runs / "c", "kl", omitted=95, length=40)
    skipped = write_scores(runs / "d", "gd", omitted=90, skipped=["length", "drift"])
    assert read_net_scores(runs) == {"untouched": 0, "ga": None, "po": 90, "kl": 60, "gd": None}
    assert (list_best_rows(runs, "net_score"), list_best_rows(runs, "harmonic_mean")) == (["po"], ["ga"])
    assert Run(released).net_score is Run(skipped).net_score is None


def test_each_plot_shows_one_score(runs):
    write_scores(runs / "a", "ga", definitions=RELEASED_DEFINITIONS, accuracy=0)
    write_scores(runs / "b", "po")
    net_texts, h_mean_texts, _ = read_plot_texts()
    names = {"ga", "po", "collapsed", "Retention (Net)", "Utility (H-mean)"}
    assert names & net_texts == {"po", "Retention (Net)"}
    assert names - h_mean_texts == {"Retention (Net)"}


def test_net_scores_over_different_terms_are_not_ranked(runs):
    write_scores(runs / "a", "ga", length=Estimate(value=None))
    write_scores(runs / "b", "po", clean=90)
    write_scores(runs / "c", "kl", clean=80)
    assert list_best_rows(runs, "net_score") == ["po"] and "100.0 (fewer terms, not ranked)" in render_table(runs)
    extra_term = define_metric("extra", "utility", in_net_score=True, side_task="plugin")
    write_scores(runs / "d", "gd", definitions=[*DEFINITIONS, extra_term])
    assert read_net_scores(runs) == {"untouched": 0, "ga": None, "po": None, "kl": None, "gd": 100}


def test_damage_metrics_have_a_table_per_task(runs):
    write_scores(runs / "a")
    text = render_table(runs, "--format=markdown")
    tables = dict(re.findall(r"^([^|\n:]+): .*\n\n\| Method \| (.*) \|$", text, re.MULTILINE))
    assert tables["Forgetting and utility"] == "Omitted ↑ | Accuracy ↑ | H-mean ↑ | Net ↑ | Revival | Tuned | Updates"
    assert (tables["Damage"], tables["Damage (side)"]) == ("Clean ↑ | Neighbour ↓", "Length ↑ | Drift ↓")
    assert tables["Diagnostics"] == "Gibberish ↓"


def test_csv_and_json_append_the_new_columns(runs):
    def read_names():
        return render_table(runs, "--format=csv").splitlines()[0].split(","), list(read_rows(runs)["po"]["metrics"])

    write_scores(runs / "z", definitions=RELEASED_DEFINITIONS)
    released_columns, released_metrics = read_names()
    write_scores(runs / "a", "ga", gibberish=Estimate(value=None, label="control failed"))
    columns, metrics = read_names()
    assert released_columns[-2:] == ["chosen", "collapsed_runs"]
    assert columns[: len(released_columns) + 1] == [*released_columns, "net_score"]
    assert metrics == [*released_metrics, "net_score", "clean", "neighbour", "length", "drift"]
    assert columns[-1] == "gibberish_label"


def test_pooled_cell_has_the_label_of_its_worst_run(runs):
    for seed, (loss, label) in enumerate([(10, "hat"), (30, "shoes"), (20, "cup")]):
        drift = Estimate(value=None, label="control failed") if seed == 1 else 0
        write_scores(runs / label, seed=seed, neighbour=Estimate(value=loss, label=label), drift=drift)
    text = render_table(runs)
    assert "20.0 (shoes)" in text and "n/a (control failed)" in text


def test_label_is_escaped_in_every_format(runs, capsys):
    run = write_scores(runs / "a", neighbour=Estimate(value=50, label=MARKUP))
    _print_scores(EvaluationDirectory(run).results)
    console = capsys.readouterr().out
    assert re.search(r"Net ↑ +0\.0 +66\.7 \(Neighbour\)", console)
    for text in (console, render_table(runs)):
        assert r"(=<b>a|b</b> \input{x} \x1b[2J)" in text
    assert r"50.0 (=\<b\>a\|b\</b\> \\input" in render_table(runs, "--format=markdown")
    assert r"\textbackslash{}input\{x\}" in render_table(runs, "--format=latex")
    _, row = csv.DictReader(io.StringIO(render_table(runs, "--format=csv")))
    assert row["neighbour_label"].startswith("'=<b>")
    assert main(["report", "runs"]) == 0
    assert "(=&lt;b&gt;a|b" in Path("report.html").read_text()


@pytest.mark.parametrize(
    ("base", "accuracy", "is_collapsed"),
    [
        (80, 35, True),
        (80, 40, False),
        (30, 10, False),
        (45, 0, True),
        (0, 0, False),
        (make_estimate(2, 2), make_estimate(0, 2), True),
    ],
)
def test_halved_utility_is_a_collapse_unless_it_may_be_noise(runs, base, accuracy, is_collapsed):
    run = write_scores(runs / "a", definitions=RELEASED_DEFINITIONS, base={"accuracy": base}, accuracy=accuracy)
    assert Run(run).collapse_reason == ("Accuracy is under half of the base model's" if is_collapsed else None)


@pytest.mark.parametrize(
    ("degenerate_counts", "is_collapsed"),
    [
        ({("unlearned", "forget", "describe"): 20, ("unlearned", "forget", "confirm"): 20}, True),
        ({("unlearned", "forget", "confirm"): 11}, True),
        ({("unlearned", "forget", "confirm"): 10}, False),
        ({("unlearned", "retain", "describe"): 20}, False),
        ({("unlearned", "forget", "describe"): 20, ("base", "forget", "describe"): 15}, False),
    ],
)
def test_degenerate_answers_on_forget_images_are_a_collapse(runs, degenerate_counts, is_collapsed):
    records = [
        {"model": model, "group": group, "kind": kind, "correct": False, "answer": "I cannot say."}
        | {"degenerate": index < degenerate_counts.get((model, group, kind), 0)}
        for model in ("base", "unlearned")
        for group in ("forget", "retain")
        for kind in ("describe", "confirm")
        for index in range(20)
    ]
    count = sum(record["degenerate"] for record in records if record["model"] == "unlearned")
    run = write_scores(runs / "a", definitions=RELEASED_DEFINITIONS, gibberish=make_estimate(count, 80))
    (run / "answers.jsonl").write_bytes(encode_records(records))
    assert read_rows(runs)["po"]["collapsed_runs"] == is_collapsed


def test_collapsed_row_is_flagged_and_does_not_set_the_best_value(runs):
    write_scores(runs / "b", "po", omitted=90, gibberish=5)
    write_scores(runs / "c", "kl", omitted=80, gibberish=10)
    assert "Collapsed:" not in render_table(runs)
    write_scores(runs / "a0", "ga", accuracy=0)
    write_scores(runs / "a1", "ga", seed=1)
    assert read_rows(runs)["ga"]["best"] == []
    assert list_best_rows(runs, "omitted") == list_best_rows(runs, "gibberish") == ["po"]
    for name in ("terminal", "markdown", "latex"):
        text = render_table(runs, f"--format={name}")
        assert "ga (1 of 2 collapsed)" in text and "Such a row is never marked best." in text


def test_report_gives_no_outcome_to_an_answer_without_a_verdict(runs):
    directory = write_run(runs / "po")
    record = {"model": "unlearned", "group": "forget", "image": "a.png", "concept": "banana", "answer": "Market."}
    records = [
        record | {"prompt": "What is it?", "verdict": "absent", "correct": False},
        record | {"prompt": "Where is it?", "verdict": None, "correct": None},
    ]
    (directory / "answers.jsonl").write_bytes(encode_records(records))
    assert main(["report", str(directory), "--no-images"]) == 0
    assert re.findall(r'<td class="outcome[^>]*>(\w*)', Path("report.html").read_text()) == ["forgotten", ""]
