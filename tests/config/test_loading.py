import re

import pytest
from recipe_support import load_text, write_file
from support import ROOT

from unlearn_plugins import UnlearnError
from unlearn_plugins.cli import main
from unlearn_plugins.config.loading import load_recipe, resolve_recipe
from unlearn_plugins.core.registry import PluginRegistry
from unlearn_plugins.engine.planning import Planner
from unlearn_plugins.engine.sweep import parse_axes, plan_sweep


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(("name", "learning_rate"), [("ga", 2e-5), ("gd", 2e-5), ("kl", 1e-4), ("po", 3e-4)])
def test_built_in_recipes_have_the_papers_learning_rates(name, learning_rate):
    recipe = load_recipe([f"recipe={name}.yaml"])
    assert (recipe.method, recipe.train.learning_rate) == (name, learning_rate)
    assert recipe.fast.cache and recipe.fast.packing and recipe.fast.answer_logits


def test_priority_is_overrides_then_file_then_preset(tmp_path):
    path = tmp_path / "mine.yaml"
    path.write_bytes(b"\xef\xbb\xbfmethod: gd\r\nseed: 3\r\ntrain:\r\n  epochs: 9\r\n  learning_rate: 1e-5\r\n")
    recipe = load_recipe(["seed=4", f"recipe={path}", "train.warmup=0"])
    assert (recipe.seed, recipe.train.epochs, recipe.train.learning_rate, recipe.train.warmup) == (4, 9, 1e-5, 0)
    assert recipe.data == "shapes"


def test_the_key_reference_is_up_to_date(capsys):
    assert main(["keys"]) == 0
    output = capsys.readouterr().out
    assert output == (ROOT / "docs/keys.md").read_text(), "Run `make docs`."
    settings = load_recipe(["recipe=po", "sae.seed=0", "tune=true", "diffusion.steps=1", "revive=true"]).model_dump()
    keys = {key for key, value in settings.items() if not (value and isinstance(value, dict))}
    keys |= {
        f"{key}.{section_key}" for key, value in settings.items() if isinstance(value, dict) for section_key in value
    }
    assert set(re.findall(r"^\| `([\w.]+)` \|.*\| \S.+ \|$", output, re.MULTILINE)) == keys


@pytest.mark.parametrize("preset", ["paper-llava", "paper-mllama"])
@pytest.mark.parametrize(("name", "learning_rate"), [("ga", 2e-5), ("gd", 2e-5), ("kl", 1e-4), ("po", 3e-4)])
def test_paper_presets_match_table_6(preset, name, learning_rate):
    recipe = load_recipe([f"recipe={name}", f"preset={preset}", "data=shapes", "forget=star"])
    train, lora = recipe.train, recipe.lora
    assert (train.cutoff, train.learning_rate, train.epochs) == (512, learning_rate, 8)
    assert (train.micro_batch_size, train.batch_size / train.micro_batch_size) == (8, 16)
    assert (lora.rank, lora.alpha, lora.dropout) == (128, 256, 0.05)


@pytest.mark.parametrize("preset", ["paper-llava", "paper-mllama"])
def test_paper_presets_match_table_1(preset):
    recipe = load_recipe(["recipe=sauce", f"preset={preset}", "data=shapes", "forget=star"])
    sae = recipe.sae
    assert (sae.l1, recipe.options["gamma"], sae.learning_rate, sae.expansion, sae.layer) == (8e-5, -0.5, 4e-4, 64, -2)


@pytest.mark.parametrize("method", ["ga", "sauce", "esd"])
@pytest.mark.parametrize("recipe", [None, "po", "sauce-auto", "uce"])
def test_method_override_equals_the_methods_recipe(recipe, method):
    overrides = [*([f"recipe={recipe}"] if recipe else []), f"method={method}"]
    assert load_recipe(overrides) == load_recipe([f"recipe={method}"]) == load_text(f"method: {method}")


def test_variant_recipe_keeps_its_options_only_for_its_method():
    assert load_recipe(["recipe=esd-u", "method=esd"]).options["weights"] == "noxattn"
    assert load_recipe(["recipe=esd-u", "method=uce"]) == load_recipe(["recipe=uce"])


def test_method_without_a_recipe_keeps_the_named_recipe():
    assert load_recipe(["recipe=esd", "method=mine"]).preset == "tiny-diffusion"


def test_user_values_override_method_defaults():
    write_file("preset.yaml", "model: a/b\ndata: shapes\nforget: star\nmethod: ga\ntrain.learning_rate: 0.25")
    assert load_recipe(["preset=preset.yaml"]).train.learning_rate == 0.25
    assert load_recipe(["recipe=po", "method=ga", "train.learning_rate=0.5"]).train.learning_rate == 0.5
    assert load_text("method: po\ntrain: {learning_rate: 0.75}", "method=ga").train.learning_rate == 0.75
    assert load_text("method: po", "method=ga").train.learning_rate == 2e-5


def test_user_file_named_after_a_method_keeps_its_values():
    write_file("po.yaml", "method: po\ntrain.learning_rate: 0.5")
    assert load_recipe(["recipe=po.yaml", "method=ga"]).train.learning_rate == 0.5


def test_local_plugin_recipe_gives_defaults_to_every_sweep_cell(harness):
    write_file("mine.yaml", "method: mine\ntrain.learning_rate: 0.5")
    write_file(
        "plugin.py",
        "from unlearn_plugins import hookimpl\n"
        "from unlearn_plugins.plugins.gd import GradientDifference\n"
        "class Mine(GradientDifference): name = 'mine'\n"
        "register_methods = hookimpl(lambda: [Mine])\n"
        "register_recipes = hookimpl(lambda: ['mine.yaml'])\n",
    )
    plans = plan_sweep(
        harness.arguments("plugins=plugin.py"), parse_axes(["method=mine,ga,po"]), Planner(PluginRegistry())
    )
    assert [plan.recipe.train.learning_rate for plan in plans] == [0.5, 2e-5, 3e-4]


def test_explicit_keys():
    write_file("preset.yaml", "model: a/b\ndata: shapes\nforget: star\nmethod_options: {ga: {k: 1}, po: {j: 2}}")
    write_file("mine.yaml", "method: ga\ntrain: {epochs: 2}\ntune: true")
    assert resolve_recipe(["recipe=po", "method=ga", "lora.rank=2"]).explicit_keys == {"method", "lora.rank"}
    assert resolve_recipe(["recipe=esd"]).explicit_keys == {"method"}
    assert "options.weights" in resolve_recipe(["recipe=esd-u"]).explicit_keys
    expected = {"method", "train.epochs", "tune", "preset", "model", "data", "forget", "options.k"}
    assert resolve_recipe(["recipe=mine.yaml", "preset=preset.yaml"]).explicit_keys == expected


@pytest.mark.parametrize(
    ("recipe", "key", "expected"),
    [
        ("po", "lr", "train.learning_rate"),
        ("po", "train.LR", "train.learning_rate"),
        ("sauce", "sae.lr", "sae.learning_rate"),
        ("esd", "lr", "options.learning_rate"),
        ("po", "bs", "train.batch_size"),
        ("po", "lora.r", "lora.rank"),
        ("po", "lora_alpha", "lora.alpha"),
        ("po", "output-dir", "output"),
    ],
)
def test_abbreviation_suggests_its_key(recipe, key, expected):
    with pytest.raises(UnlearnError, match=rf"Did you mean '{expected}'\?"):
        load_recipe([f"recipe={recipe}", f"{key}=1"])
