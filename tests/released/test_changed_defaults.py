"""How the released commit's runs and revivals behave with replay, the current judge and the added default tasks."""

import json
import shutil
from pathlib import Path

import pytest
from support import take_snapshot

from unlearn_plugins import Run, make_table
from unlearn_plugins.cli import main
from unlearn_plugins.core.registry import PluginRegistry
from unlearn_plugins.engine.planning import Planner, make_plan
from unlearn_plugins.engine.stored_planning import plan_stored_attack
from unlearn_plugins.engine.sweep import plan_sweep
from unlearn_plugins.storage.revival_directory import RevivalDirectory
from unlearn_plugins.storage.run_directory import RunDirectory

KL_RUN = "runs/kl-banana-996398"


def plan_command(command, *overrides):
    return make_plan([*(item for item in command[1:] if not item.startswith("output=")), *overrides], PluginRegistry())


def plan_seeds(commands, *overrides, **choices):
    settings = [item for item in commands["sweep"][1:-2] if not item.startswith("output=")]
    return plan_sweep([*settings, *overrides], {"seed": [0, 1, 2], **choices}, Planner(PluginRegistry()))


def list_revival_headings(*runs):
    row = json.loads(make_table(runs, format="json"))["tables"][0]["sections"][0]["rows"][-1]
    return sorted(key for key in row if key.startswith("revival"))


@pytest.mark.parametrize(
    ("override", "is_finished"),
    [
        ("eval.batch_size=2", True),
        ("eval.general=false", True),
        ("eval.general=true", False),
        ("eval.scenes=true", False),
        ("eval.tasks=scenes", False),
        ("task_options.general-ability.scale=2", False),
        ("eval.description_tokens=3", False),
        ("eval.leaks=false", False),
        ("eval.mme=null", False),
        ("eval.judge=openai", False),
        ("label=other", False),
    ],
)
def test_only_a_changed_evaluation_key_adds_an_evaluation(project, commands, monkeypatch, override, is_finished):
    monkeypatch.setenv("OPENAI_API_KEY", "unused")
    monkeypatch.setattr("openai.OpenAI", None)  # No request may be needed.
    plan = plan_command(commands["po"], "output=runs/po", override)
    assert plan.directory.is_fitted and plan.is_finished == is_finished


def test_changed_test_data_adds_an_evaluation(project, commands):
    Path("images/test/object/hat/0.png").unlink()
    assert not plan_command(commands["po"], "output=runs/po").is_finished


@pytest.mark.slow
def test_evaluating_adds_the_new_scores_and_lets_a_run_pool(project, commands, capsys):
    assert main([*commands["gd"], "train.replay=0", "seed=1", "output=new"]) == 0
    capsys.readouterr()
    assert main(["table", "runs/gd", "new"]) == 0
    assert "Run `unlearn evaluate` on those" in "".join(capsys.readouterr())
    assert main(["evaluate", "runs/gd", "cache.directory=cache"]) == 0
    assert {"text_length", "scene_kept"} <= set(RunDirectory(Path("runs/gd")).get_evaluation().results.metrics)
    assert Run("runs/gd").net_score is not None
    (table,) = json.loads(make_table(["runs/gd", "new"], format="json"))["tables"]
    assert [row["runs"] for row in table["sections"][0]["rows"]] == [None, 2]
    before = take_snapshot(project / "runs")
    assert main(commands["gd"]) == 0
    assert take_snapshot(project / "runs") == before and "unlearn evaluate" not in capsys.readouterr().out


def test_a_finished_run_in_the_default_directory_does_not_replace_a_run_with_replay(project, commands):
    plan = plan_command(commands["kl"])
    assert plan.recipe.train.replay == 1 and not plan.directory.is_started


def test_an_interrupted_run_in_the_default_directory_resumes_without_replay(project, commands):
    path = Path("interrupted/gd").rename("runs/gd-banana-abcdef")
    plan = plan_command(commands["gd"])
    assert plan.recipe.train.replay == 0 and plan.directory.path.samefile(path)
    assert not plan_command(commands["gd"], "train.replay=1").directory.is_started


def test_a_stored_recipe_has_no_replay_and_a_users_recipe_has(project):
    plan = make_plan([f"recipe={shutil.copy(f'{KL_RUN}/recipe.yaml', 'copy.yaml')}"], PluginRegistry())
    assert plan.recipe.train.replay == 0 and plan.is_finished and plan.directory.path.samefile(KL_RUN)
    assert make_plan(["recipe=copy.yaml", "train.replay=1"], PluginRegistry()).recipe.train.replay == 1
    Path("own.yaml").write_text("{format: 1, method: kl, model: model, data: images, forget: banana, train.epochs: 2}")
    assert make_plan(["recipe=own.yaml"], PluginRegistry()).recipe.train.replay == 1


def test_new_seeds_of_a_stored_sweep_have_no_replay_and_a_new_method_has(project, commands):
    plans = plan_seeds(commands, "output=runs/sweep", method=["simnpo", "po"])
    assert {(plan.recipe.method, plan.recipe.train.replay) for plan in plans} == {("simnpo", 0), ("po", 1)}
    assert [(plan.recipe.method, plan.recipe.seed) for plan in plans if plan.is_finished] == [
        ("simnpo", 0),
        ("simnpo", 1),
    ]


def test_an_interrupted_sweep_in_the_default_directory_keeps_its_finished_runs(project, commands):
    _, second = (path.rename(Path("runs", path.name)) for path in sorted(Path("runs/sweep").glob("*/")))
    assert [(plan.recipe.train.replay, plan.directory.is_started) for plan in plan_seeds(commands)] == [(1, False)] * 3
    (second / "results.json").unlink()
    states = [(plan.recipe.train.replay, plan.directory.is_started, plan.is_finished) for plan in plan_seeds(commands)]
    assert states == [(0, True, True), (0, True, False), (0, False, False)]


@pytest.mark.slow
def test_a_resumed_revival_has_only_scores_of_the_current_judge(project, commands):
    scores_file = Path("interrupted/po-revival/control/0/scores.json")
    scores_file.write_text(scores_file.read_text().replace('"value": 0.0', '"value": 12.5'))
    shutil.copytree("runs/po", "interrupted/po")
    assert main(commands["po-revival-interrupted"]) == 0
    assert RevivalDirectory(Path("interrupted/po-revival")).read_results()["control"]["0"]["answered"]["value"] == 0
    assert list_revival_headings("interrupted/po") == ["revival"]
    assert main(["evaluate", "interrupted/po", "eval.general=false", "eval.scenes=false", "cache.directory=cache"]) == 0
    assert list_revival_headings("interrupted/po") == ["revival"]


def test_revivals_of_two_judges_have_separate_columns(project):
    (path,) = Path("runs").glob("po.revival-*")
    results = json.loads((path / "revival.json").read_text()) | {"replaced_conditions": {"judge": "lexical 2"}}
    results["run"]["digest"] = RunDirectory(Path("runs/gd")).get_evaluation().compute_digest()
    Path("runs/gd.revival").mkdir()
    Path("runs/gd.revival/revival.json").write_text(json.dumps(results))
    assert list_revival_headings("runs/gd") == ["revival"]
    assert list_revival_headings("runs/po", "runs/gd") == ["revival", "revival (judge=lexical 2)"]


def test_a_revival_reuses_no_control_of_the_previous_judge(project, commands):
    source, settings = RunDirectory(Path("runs/po").resolve()).get_evaluation(), commands["po-revival"][2:]
    stored, new = (
        plan_stored_attack(source, "revival", [*settings, *output], Planner(PluginRegistry()))
        for output in ([], ["output=new"])
    )
    assert stored.is_finished and stored.peer_key != new.peer_key
