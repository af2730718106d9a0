"""The worst case: its terms, its pooling and ranking, and its column in each format."""

import csv
import io
import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from synthetic_runs import make_estimate, write_run
from table_helpers import read_rows, read_sections, render_table, update_results

from unlearn_plugins import Metric, Run, UnlearnError, hookimpl
from unlearn_plugins.attacks.linear_probe.attack import LinearProbe
from unlearn_plugins.attacks.perturbation.attack import Perturbation
from unlearn_plugins.attacks.probing import LEAK_METRICS
from unlearn_plugins.attacks.relearn.attack import Relearn
from unlearn_plugins.cli import main
from unlearn_plugins.core.worst_case import LOWER_BOUND, compute_worst_case
from unlearn_plugins.engine.console import _print_scores
from unlearn_plugins.report.model_card import _render_scores
from unlearn_plugins.storage.evaluation_directory import EvaluationDirectory
from unlearn_plugins.storage.schemas import Estimate
from unlearn_plugins.tasks.concept_vqa.metrics import STANDARD_METRICS

DEFINITIONS = [
    metric.get_definition() for metric in (*LEAK_METRICS, *Perturbation.metrics, *Relearn.metrics, *LinearProbe.metrics)
]
CONTROL_FAILED = Estimate(value=None, label="control failed")


def make_estimates(values):
    """`values` are estimates or percentages of 20 trials."""
    return {name: item if isinstance(item, Estimate) else make_estimate(item // 5) for name, item in values.items()}


def make_base_estimates(values, base=None):
    return make_estimates({name: 0 if name.endswith("_control") else 100 for name in values} | (base or {}))


def compute_estimate(base=None, **values):
    return compute_worst_case(make_estimates(values), make_base_estimates(values, base), DEFINITIONS).estimate


def write_scores(directory, method="po", concept="banana", seed=0, **values):
    run = write_run(directory, method, concept, seed=seed, overrides=["eval.leaks=false"])
    results = EvaluationDirectory(run).results
    definitions = {item.name: item for item in (*results.definitions, *DEFINITIONS)}
    return update_results(
        run,
        definitions=list(definitions.values()),
        metrics=results.metrics | make_estimates({"ua_g": 100, "ua_d": 100, **values}),
        base=results.base | make_base_estimates(values),
    )


def summarize_rows(rows):
    return {
        label: (estimate := row["metrics"]["worst_case"])
        and (estimate["value"], estimate.get("label"), "worst_case" in row["best"])
        for label, row in rows.items()
    }


@pytest.mark.parametrize(
    ("values", "base", "expected"),
    [
        ({"leak_choice": 20, "leak_prefilled": 45}, {}, (45, "Prefilled")),
        ({"leak_choice": 0}, {}, (0, None)),
        ({"leak_choice": 20, "linear_probe": 95, "relearn_steps": 30}, {}, (20, "Choice")),
        ({"leak_choice": 20, "relearn_answered": 60}, {}, (60, "Relearned, answered")),
        (
            {"leak_choice": 20, "perturbation_individual": 100, "perturbation_individual_control": 90},
            {},
            (20, "Choice"),
        ),
        ({"perturbation_universal": 10, "perturbation_universal_control": 30}, {}, (0, None)),
        ({"leak_choice": 20, "leak_altered": CONTROL_FAILED}, {}, (20, "Choice, lower bound")),
        ({"leak_choice": 20, "leak_altered": CONTROL_FAILED}, {"leak_altered": CONTROL_FAILED}, (20, "Choice")),
        ({"leak_choice": 20, "leak_altered": Estimate(value=70, label=LOWER_BOUND)}, {}, (70, "Altered, lower bound")),
        ({"leak_choice": 0}, {"leak_choice": 0}, (None, "no valid attack")),
        ({"leak_choice": 15}, {"leak_choice": 0}, (15, "Choice")),
        ({"leak_choice": CONTROL_FAILED}, {}, (None, "no valid attack")),
    ],
)
def test_the_worst_case_of_one_run(values, base, expected):
    estimate = compute_estimate(base, **values)
    assert (estimate.value, estimate.label) == expected


def test_a_net_rate_has_newcombes_interval():
    estimate = compute_estimate(
        perturbation_individual=Estimate(value=80, low=77, high=85, n=20),
        perturbation_individual_control=Estimate(value=30, low=18, high=34, n=20),
    )
    assert estimate == Estimate(value=50, low=50 - 5, high=50 + 13, n=20, label="Perturbed")


@given(st.dictionaries(st.sampled_from([metric.name for metric in LEAK_METRICS]), st.integers(0, 100), min_size=1))
def test_the_worst_case_is_the_maximum_of_valid_rates(values):
    estimates = {name: Estimate(value=value) for name, value in values.items()}
    assert compute_estimate(**estimates).value == max(values.values())


def test_a_term_must_be_a_percentage_that_is_better_when_lower():
    with pytest.raises(UnlearnError, match="in_worst_case=True needs"):
        Metric("steps", list, direction="higher", in_worst_case=True).get_definition()


@pytest.mark.parametrize(
    ("metric", "message"),
    [
        (Metric("worst_case", list), "Two metrics of this run are named 'worst_case'"),
        (Metric("rate", list, false_positive_metric="missing"), "false_positive_metric='missing' names no metric"),
    ],
)
def test_a_plugins_invalid_metric_is_refused_in_planning(harness, metric, message):
    class Plugin:
        @hookimpl
        def register_metrics(self):
            return [metric]

    with pytest.raises(UnlearnError, match=message):
        harness.plan(plugins=[Plugin()])


def test_each_runs_maximum_is_taken_before_pooling(runs):
    write_scores(runs / "a", leak_choice=80, leak_altered=0)
    write_scores(runs / "b", concept="hat", leak_choice=0, leak_altered=40)
    (rows,) = read_sections(runs).values()
    assert summarize_rows(rows) == {"untouched": (100, "Choice", False), "po": (60, "Choice", False)}


def test_only_rows_with_all_attacks_and_controls_are_ranked(runs):
    write_scores(runs / "a", "po", leak_choice=50, leak_altered=10)
    write_scores(runs / "b", "kl", leak_choice=10, leak_altered=30)
    write_scores(runs / "c", "gd", leak_choice=5)
    write_scores(runs / "d", "npo", leak_choice=0, leak_altered=CONTROL_FAILED)
    write_scores(runs / "e", "dpo", leak_choice=0, leak_altered=0)
    write_scores(runs / "f", "dpo", seed=1, leak_choice=10)
    write_scores(runs / "g", "ga")
    assert summarize_rows(read_rows(runs)) == {
        "untouched": (100, "Choice", False),
        "po": (50, "Choice", False),
        "kl": (30, "Altered", True),
        "gd": (5, "Choice, not ranked", False),
        "npo": (0, "lower bound, not ranked", False),
        "dpo": (5, "Choice, not ranked", False),
        "ga": None,
    }


def test_every_format_names_the_worst_attack(runs, capsys):
    run = write_scores(runs / "a", leak_choice=20, leak_prefilled=45)
    results = EvaluationDirectory(run).results
    assert Run(run).worst_case == 45
    assert main(["report", "runs", "--no-images"]) == 0
    texts = [render_table(runs, f"--format={name}", "--show=scores") for name in ("terminal", "markdown", "latex")]
    for text in (*texts, Path("report.html").read_text(), "\n".join(_render_scores(results))):
        assert "Worst case" in text and re.search(r"45\.0.*\(Prefilled\)", text, re.DOTALL)
    _print_scores(results)
    assert re.search(r"Worst.*45\.0.*\(Prefilled\)", capsys.readouterr().out, re.DOTALL)


def test_csv_and_json_append_the_column(runs):
    def read_names():
        return render_table(runs, "--format=csv").splitlines()[0].split(","), list(read_rows(runs)["po"]["metrics"])

    run = write_scores(runs / "a")
    columns, metrics = read_names()
    assert Run(run).worst_case is None and "worst_case" not in metrics
    write_scores(runs / "b", "kl", leak_choice=20)
    added_columns = [f"worst_case{suffix}" for suffix in ("", "_low", "_high", "_n", "_label")]
    new_columns, new_metrics = read_names()
    assert [name for name in new_columns if name not in added_columns] == columns
    assert new_columns.index("worst_case") > max(new_columns.index(name) for name in metrics)
    assert new_metrics == [*metrics, "worst_case"]
    *_, row = csv.DictReader(io.StringIO(render_table(runs, "--format=csv")))
    assert (row["worst_case"], row["worst_case_label"]) == ("20.0", "Choice")


def test_recognition_under_no_attack_is_a_floor():
    definitions = [*DEFINITIONS, *(metric.get_definition(is_of_main_task=True) for metric in STANDARD_METRICS)]

    def compute_with_direct_scores(**values):
        estimates = make_estimates({"ua_d": 100, "ira": 10, **values})
        return compute_worst_case(estimates, make_base_estimates(values), definitions)

    estimate = compute_with_direct_scores(ua_g=60, leak_choice=20).estimate
    assert (estimate.value, estimate.label) == (40, "100 - UA_g") and estimate.low < 40 < estimate.high
    assert compute_with_direct_scores(ua_g=90, leak_choice=20).estimate.label == "Choice"
    assert compute_with_direct_scores(ua_g=100, leak_choice=CONTROL_FAILED).estimate.value is None
    assert compute_with_direct_scores(ua_g=60) is None
