import pytest
from stub_plugins import ThirdPartyPlugin
from support import SMALL_SAE, compute_relative_difference, read_adapter_weights, read_records, read_results
from worker import WorkerPlugin

from unlearn_plugins import UnlearnError
from unlearn_plugins.cli import main
from unlearn_plugins.core.registry import PluginRegistry
from unlearn_plugins.engine import runner
from unlearn_plugins.engine.executor import execute_plans
from unlearn_plugins.engine.planning import Planner
from unlearn_plugins.engine.sweep import parse_axes, plan_sweep
from unlearn_plugins.vlm import backend as vlm

pytestmark = pytest.mark.slow

SETTINGS = [*SMALL_SAE, "train.learning_rate=1e-2", "eval.images_per_concept=1", "eval.leaks=true", "output=all"]


def plan_cells(harness, *axes, plugins=(), settings=()):
    arguments = [argument for argument in harness.arguments(*SETTINGS, *settings) if not argument.startswith("recipe=")]
    return plan_sweep(arguments, parse_axes(axes), Planner(PluginRegistry(*plugins)))


def record_calls(monkeypatch, owner, name):
    calls, original = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *args: calls.append(args[-1]) or original(*args))
    return calls


def test_cells_share_one_model_and_score_as_they_do_alone(harness, monkeypatch):
    loads, model_names = (
        record_calls(monkeypatch, vlm, "load_model"),
        record_calls(monkeypatch, runner, "run_evaluator"),
    )
    cells = plan_cells(harness, "method=ga,sauce,po", settings=["fast.cache=false"])
    assert execute_plans(cells, PluginRegistry()) == []
    assert (len(loads), model_names.count("base")) == (1, 2)  # The task and the leak probes.
    for cell in cells[1:]:
        single_run = harness.run(*SETTINGS, f"recipe={cell.recipe.method}", f"output={cell.recipe.method}")
        assert read_results(cell.directory)["metrics"] == read_results(single_run)["metrics"]
        assert [read_records(cell.directory, name) for name in ("answers", "leaks")] == [
            read_records(single_run, name) for name in ("answers", "leaks")
        ]
    assert compute_relative_difference(read_adapter_weights(cells[2].directory), read_adapter_weights(single_run)) == 0
    assert len({str(read_records(cell.directory)) for cell in cells}) == 3


def test_a_method_that_writes_to_the_weights_affects_no_later_cell(harness):
    _, after = cells = plan_cells(
        harness, "method=zero-projector,ga", plugins=[ThirdPartyPlugin()], settings=["fast.cache=false"]
    )
    assert execute_plans(cells, PluginRegistry(ThirdPartyPlugin())) == []
    assert read_records(after.directory) == read_records(harness.run(*SETTINGS, "recipe=ga", "output=alone"))


def test_a_sweep_continues_after_a_failure_and_skips_what_is_finished(harness, capsys, monkeypatch):
    monkeypatch.setattr("unlearn_plugins.cli.handlers.PluginRegistry", lambda: PluginRegistry(WorkerPlugin()))
    sweep = ["sweep", *harness.arguments(*SETTINGS, "eval.leaks=false"), "--over"]
    assert main([*sweep, "method=faulty,ga"]) == 1
    printed = capsys.readouterr()
    assert "1 of 2 runs failed" in printed.err
    assert "faulty-" in printed.err.splitlines()[-1] and "a plugin's own fault" in printed.err.splitlines()[-1]
    assert "  ga " in printed.out.partition("Forgetting and utility")[2]
    assert "Forgetting banana" in (harness.directory / "all/report.html").read_text()

    assert main([*sweep, "method=ga", "seed=0,1"]) == 0
    assert "Skipping 1 of 2 runs" in capsys.readouterr().out
    assert len(list(harness.directory.glob("all/ga*/results.json"))) == 2


@pytest.mark.parametrize("axis", ["seed=1,many", "seed", "forget=hat,", "forget=hat,sock", "output=a,b"])
def test_every_cell_is_checked_first(harness, axis):
    assert main(["sweep", *harness.arguments("output=all"), "--over", axis]) == 1
    assert not (harness.directory / "all").exists()


def test_too_many_cells_are_refused(harness):
    values = ",".join(map(str, range(1, 102)))
    with pytest.raises(UnlearnError, match="10,201 runs"):
        plan_cells(harness, f"seed={values}", f"lora.rank={values}")


def test_a_method_runs_once_for_a_key_that_it_ignores(harness):
    assert [cell.recipe.method for cell in plan_cells(harness, "method=sauce,po", "lora.rank=1,2")] == [
        "sauce",
        "po",
        "po",
    ]


def test_axes(harness):
    arguments = [argument for argument in harness.arguments() if not argument.startswith("recipe=")]
    axes = ["method=ga,po", "forget=[hat,shoes],red", "attention=sdpa,eager"]
    recipes = [cell.recipe for cell in plan_sweep(arguments, parse_axes(axes), Planner(PluginRegistry()))]
    assert {(recipe.method, recipe.train.learning_rate) for recipe in recipes} == {("ga", 2e-5), ("po", 3e-4)}
    assert [recipe.forget for recipe in recipes[:2]] == [["hat", "shoes"], ["red"]]
    assert [recipe.attention for recipe in recipes] == ["sdpa"] * 4 + ["eager"] * 4
