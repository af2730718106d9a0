"""Each stage is repeated only when something that it reads has changed."""

import json
import shutil
from pathlib import Path

import pytest
from PIL import Image
from stub_plugins import StepObserver
from support import SAUCE, read_records, read_results, take_snapshot

from unlearn_plugins import LossMethod, Run, UnlearnError, evaluate, make_table
from unlearn_plugins.cli import main
from unlearn_plugins.core.registry import PluginRegistry
from unlearn_plugins.engine import commands, runner

pytestmark = pytest.mark.slow

CACHE = "cache.directory=cache"


@pytest.fixture
def stages(monkeypatch):
    """The names of the stages that have run since the list was last cleared."""
    names, fit_artifact, run_evaluator = [], runner.fit_artifact, runner.run_evaluator

    def record_fit(*arguments):
        names.append("unlearn")
        return fit_artifact(*arguments)

    def record_evaluator(session, name, model, model_name, base_samples=None):
        names.extend([name] * (model_name == "unlearned"))
        return run_evaluator(session, name, model, model_name, base_samples)

    monkeypatch.setattr(runner, "fit_artifact", record_fit)
    monkeypatch.setattr(runner, "run_evaluator", record_evaluator)
    return names


def list_rows(*runs, **options):
    tables = json.loads(make_table(runs, format="json", **options))["tables"]
    return [row for table in tables for row in table["sections"][0]["rows"][1:]]


def test_evaluate_runs_only_what_changed_and_keeps_earlier_scores(harness, stages):
    run = harness.run()
    stored = take_snapshot(run.path)
    for settings, expected in [
        (["eval.leaks=true"], ["leaks"]),
        (["label=renamed"], []),
        (["eval.answer_tokens=2"], ["concept-vqa", "leaks"]),
        ([], ["concept-vqa", "leaks"]),
        (["eval.answer_tokens=4", "eval.leaks=false"], []),
    ]:
        stages.clear()
        assert main(["evaluate", "run", CACHE, *settings]) == 0
        assert stages == expected
    assert stored.items() <= take_snapshot(run.path).items()
    first, last = run.get_evaluation(1), run.get_evaluation(6)
    assert (last.read_records(), last.results.metrics) == (first.read_records(), first.results.metrics)
    assert run.get_evaluation(4).read_records() != first.read_records()
    assert last.results.seconds["fit"] == first.results.seconds["fit"]


def test_tables_use_the_latest_evaluation_unless_told_otherwise(harness, capsys):
    harness.run()
    (second,) = evaluate("run", label="short", eval={"answer_tokens": 2}, cache={"directory": "cache"})
    assert second.recipe.eval.answer_tokens == Run("run").recipe.eval.answer_tokens == 2
    assert Run("run", evaluation=1).results["label"] is None
    for arguments, options, expected in [
        (["run"], {}, ["short"]),
        (["run"], {"evaluation": 1}, ["po"]),
        (["run"], {"evaluation": "all"}, ["po", "short"]),
        (["run/evaluations/2"], {}, ["short"]),
    ]:
        assert [row["method"] for row in list_rows(*arguments, **options)] == expected
    assert main(["table", "run", "--evaluation", "3"]) == 1
    assert "has no evaluation 3. It has 1, 2" in capsys.readouterr().err


def test_run_and_sweep_reuse_the_artifact_for_other_evaluation_keys(harness, stages):
    sweep = ["sweep", *harness.arguments("output=runs"), "--over", "eval.answer_tokens=2,3"]
    assert main(sweep) == 0 and main(sweep) == 0
    assert harness.cli("output=null", "label=renamed", "eval.answer_tokens=2", "seed=1") == 0
    assert harness.cli("output=null", "eval.answer_tokens=2", "seed=1") == 0
    assert stages == ["unlearn", "concept-vqa", "concept-vqa", "unlearn", "concept-vqa"]
    assert len(list(Path("runs").glob("*/artifact"))) == 2


@pytest.mark.parametrize(
    ("recipe", "unread", "read"),
    [
        (
            "po",
            ["sae.steps=7", "eval.answer_tokens=9", "endpoint.model=m", "label=x", "fine_tune.rank=2"],
            "lora.rank=2",
        ),
        ("sauce", ["lora.rank=2", "train.epochs=9", "eval.answer_tokens=9"], "sae.steps=7"),
        ("tuned", ["label=x", "eval.leaks=true", "endpoint.model=m"], "eval.answer_tokens=9"),
        ("esd", ["lora.rank=2", "eval.answer_tokens=9", "diffusion.prompts=3", "fast.packing=false"], "options.eta=2"),
    ],
)
def test_only_keys_that_a_run_reads_identify_it(harness, get_diffusion_overrides, recipe, unread, read):
    base = (
        get_diffusion_overrides("esd") if recipe == "esd" else {"sauce": SAUCE, "tuned": ["tune=true"]}.get(recipe, [])
    )
    default, with_unread, with_read = (
        harness.plan(*base, "output=null", *settings).directory.path for settings in ([], unread, [read])
    )
    assert default == with_unread != with_read


def test_evaluate_refuses_what_would_need_training(harness, tmp_path, image_directory):
    data = shutil.copytree(image_directory, tmp_path / "data")
    harness.run(f"data={data}")
    for settings, message in [
        ({"seed": 1}, "keeps its run's seed"),
        ({"train": {"epochs": 9}}, "keeps its run's train.epochs"),
        ({"forget": "hat"}, "keeps its run's forget"),
        ({"output": "other"}, "takes no output"),
        ({"attack_options": {"leeks": {"tokens": 1}}}, "Unknown attack 'leeks'"),
    ]:
        with pytest.raises(UnlearnError, match=message):
            evaluate("run", **settings)
    (data / "train/object/banana/0.png").rename(data / "test/object/banana/trained.png")
    with pytest.raises(UnlearnError, match=r"training data .* has changed"):
        evaluate("run")


def test_evaluate_never_calls_a_stored_endpoint_unasked(harness, server):
    harness.run("eval.judge=openai", server.url)
    server.requests.clear()
    with pytest.raises(UnlearnError, match=r"endpoint\.\* keys again"):
        evaluate("run")
    assert not server.requests
    assert main(["evaluate", "run", server.url, "cache.directory=other"]) == 0 and server.requests


@pytest.mark.parametrize("damage", ["zeroed", "truncated", "deleted", "removed"])
def test_a_damaged_artifact_is_refused_everywhere(harness, image_directory, damage, capsys):
    run = harness.run()
    content = (file := run.artifact / "adapter_model.safetensors").read_bytes()
    file.write_bytes(content[:-64] + bytes(64) * (damage == "zeroed"))
    if damage == "deleted":
        file.unlink()
    if damage == "removed":
        shutil.rmtree(run.artifact)
    image = str(image_directory / "test/object/hat/0.png")
    commands = [["export", "run", "merged"], ["ask", "run", image, "?"], ["evaluate", "run"], ["revive", "run"]]
    for command in (*commands, ["run", *harness.arguments()]):
        assert main(command) == 1
        assert "is damaged" in capsys.readouterr().err


def test_altered_results_are_refused_but_reformatted_ones_are_not(harness):
    file = harness.run().path / "results.json"
    stored = json.loads(file.read_text())
    file.write_text(json.dumps(stored, indent=4).replace("\n", "\r\n"))
    assert list_rows("run")
    stored["metrics"]["ira"]["value"] += 1
    file.write_text(json.dumps(stored))
    with pytest.raises(UnlearnError, match=r"results\.json is damaged"):
        list_rows("run")


@pytest.mark.parametrize("recipe", ["po", "esd"])
def test_a_damaged_checkpoint_is_refused(harness, get_diffusion_overrides, recipe):
    settings = ["train.checkpoint_seconds=0", *(get_diffusion_overrides("esd") if recipe == "esd" else [])]
    with pytest.raises(KeyboardInterrupt):
        harness.run(*settings, plugins=[StepObserver(stop_at=3)])
    file = Path("run/checkpoints", "loop-1.pt" if recipe == "esd" else "checkpoint-2/adapter_model.safetensors")
    content = bytearray(file.read_bytes())
    content[len(content) // 2 : len(content) // 2 + 512] = b"\1" * 512
    file.write_bytes(content)
    with pytest.raises(UnlearnError, match="is damaged"):
        harness.run(*settings)


def test_two_methods_with_one_label_get_a_row_each(harness):
    for method in ("ga", "gd"):
        harness.run(f"method={method}", "label=mine", f"output={method}")
    harness.run("method=gd", "label=mine", "forget=hat", "output=hat")
    assert [row["method"] for row in list_rows("ga", "gd")] == ["mine (method=ga)", "mine (method=gd)"]
    assert [(row["method"], row["runs"]) for row in list_rows("ga", "hat")] == [("mine", 2)]


def test_a_test_image_that_resembles_a_training_image_is_reported_with_the_scores(harness, tmp_path, image_directory):
    data = shutil.copytree(image_directory, tmp_path / "data")
    Image.open(data / "train/object/hat/0.png").save(data / "test/object/hat/copy.bmp")
    (warning,) = read_results(harness.run(f"data={data}"))["warnings"]
    assert "test/object/hat/copy.bmp is a near-duplicate of the training image train/object/hat/0.png" in warning
    for format in ("terminal", "markdown", "csv", "json", "latex"):
        assert "is a near-duplicate" in make_table("run", format=format)


def test_the_report_shows_no_image_that_was_replaced_after_the_run(harness, tmp_path, image_directory):
    data = shutil.copytree(image_directory, tmp_path / "data")
    name = read_records(harness.run(f"data={data}"))[0]["image"]
    Image.new("RGB", (64, 64), "blue").save(data / name)
    assert main(["report", "run"]) == 0
    html = Path("report.html").read_text()
    assert html.count("(not shown)") == 1 and f"{name} (not shown)" in html


def test_an_existing_directory_named_shapes_wins_over_the_built_in_data(harness, image_directory):
    shutil.copytree(image_directory, "shapes")
    assert {image.concept for image in harness.plan("data=shapes").test.retain} == {"hat", "shoes"}


def test_a_users_own_recipe_file_in_the_output_is_never_overwritten(harness):
    Path("mine").mkdir()
    Path("mine/recipe.yaml").write_text(text := "# My notes.\n" + (harness.run().path / "recipe.yaml").read_text())
    arguments = ["run", "recipe=mine/recipe.yaml", "output=mine", CACHE]
    assert main([*arguments, "eval.answer_tokens=2"]) == 1 and main(arguments) == 0
    assert Path("mine/recipe.yaml").read_text() == text


@pytest.mark.parametrize("command", ["evaluate", "revive"])
def test_another_option_file_is_refused_for_a_finished_run(harness, command, capsys):
    for name in ("first", "second"):
        Path(f"{name}.txt").write_text(f"No {name} answer.\n")
    harness.run("options.refusals=first.txt")
    assert main([command, "run", CACHE, f"options.refusals={Path('second.txt').resolve()}"]) == 1
    assert "keeps its run's options.refusals" in capsys.readouterr().err


def test_a_new_model_path_is_verified_even_if_all_scores_are_reused(harness, stages, get_model_directory):
    run = harness.run()
    stages.clear()
    settings = {"label": "renamed", "cache": {"directory": "cache"}}
    with pytest.raises(UnlearnError, match=r"weights of .* have changed"):
        evaluate("run", model=get_model_directory("llava"), **settings)
    (moved,) = evaluate("run", model=shutil.copytree(harness.model_directory, "moved"), **settings)
    assert moved.results["model"]["name"] == str(Path("moved").resolve())
    assert len(run.list_evaluations()) == 2 and not stages


def test_runs_tuned_with_different_limits_keep_their_rows_after_a_common_evaluation(harness):
    for tokens in (2, 4):
        harness.run("tune.checks=1", "tune.learning_rates=[]", f"eval.answer_tokens={tokens}", f"output=runs/{tokens}")
    evaluate("runs/2", eval={"answer_tokens": 4}, cache={"directory": "cache"})
    assert [row["method"] for row in list_rows("runs")] == ["po (eval.answer_tokens=2)", "po (eval.answer_tokens=4)"]


def test_a_later_evaluation_is_found_from_its_parent_or_its_own_directory(harness, monkeypatch):
    harness.run()
    evaluate("run", label="second")
    assert [row["method"] for row in list_rows("run/evaluations")] == ["second"]
    monkeypatch.chdir("run/evaluations/2")
    assert [row["method"] for row in list_rows(".")] == ["second"]


def test_an_evaluation_can_disable_the_cache(harness):
    harness.run()
    assert main(["evaluate", "run", "fast.cache=false", "cache.directory=unused"]) == 0
    assert not take_snapshot(Path("unused"))


def test_an_open_run_shows_the_recipe_and_the_results_of_one_evaluation(harness):
    run = Run(harness.run().path)
    evaluate(run, label="second")
    assert run.recipe.label == run.results["label"] == "second"


class RetainOnly(LossMethod):
    name = "retain-only"

    def loss(self, scores):
        return scores["retain"].cross_entropy.mean()


def test_every_given_run_brings_its_own_classes(harness):
    (registry := PluginRegistry()).add_class(RetainOnly)
    commands.run_recipe(harness.arguments("method=retain-only", "output=custom"), registry)
    runs = [Run(harness.run().path), Run("custom", registry=registry)]
    assert [run.results["method"] for run in evaluate(runs, label="both")] == ["po", "retain-only"]
