from pathlib import Path

import numpy
import pytest
from recipe_support import load_text, write_file

import unlearn_plugins
from unlearn_plugins import UnlearnError
from unlearn_plugins.config.loading import load_recipe
from unlearn_plugins.engine import commands


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("name", ["007", "no", "a=b", "${HOME}", "${oops", "x: y #z"])
def test_argument_values_are_not_reinterpreted(name):
    recipe = load_recipe(["recipe=po", f"forget={name}", f"output={name}"])
    assert (recipe.forget, recipe.output.name) == ([name], name)


@pytest.mark.parametrize("text", ["hat,golf ball", "hat, golf ball", "[hat, golf ball]"])
def test_list_syntaxes(text):
    assert load_recipe(["recipe=po", f"forget={text}"]).forget == ["hat", "golf ball"]


@pytest.mark.parametrize(
    ("text", "message"),
    [("method: po\nmethod: gd\n", "duplicate key"), ("- po\n", "key: value"), ("a: [\n", "not valid YAML")],
)
def test_invalid_files_are_rejected(tmp_path, text, message):
    (tmp_path / "mine.yaml").write_text(text)
    with pytest.raises(UnlearnError, match=message):
        load_recipe([f"recipe={tmp_path / 'mine.yaml'}"])


def test_dotted_keys():
    recipe = load_text("method: po\ntrain.epochs: 3\ntrain: {warmup: 0}\ntune: true\ntune.budget: 5")
    assert (recipe.train.epochs, recipe.train.warmup, recipe.tune.budget) == (3, 0, 5)
    write_file("preset.yaml", "model: a/b\ndata: shapes\nforget: star\nmethod_options: {ga.k: 1, ga: {a.b: 2}}")
    assert load_recipe(["method=ga", "preset=preset.yaml"]).options == {"k": 1, "a": {"b": 2}}


def test_keys_inside_an_option_value_keep_their_dots():
    assert load_text("method: po\noptions: {scales: {layers.0: 1}}").options == {"scales": {"layers.0": 1}}


@pytest.mark.parametrize("text", ["train.epochs: 3\ntrain: {epochs: 4}", "tune: false\ntune.budget: 1"])
def test_conflicting_spellings(text):
    with pytest.raises(UnlearnError, match=r"mine\.yaml: The key '(train\.epochs|tune)' has conflicting"):
        load_text(f"method: po\n{text}")


@pytest.mark.parametrize("name", ["no", "007", "1.10", "2027-01-08", "${oops"])
def test_names_in_a_file_stay_text(name):
    recipe = load_text(f"method: po\nlabel: {name}\noutput: {name}\nforget:\n- {name}")
    assert (recipe.label, recipe.output.name, recipe.forget) == (name, name, [name])


def test_empty_sections_no_break_spaces_and_merge_keys():
    recipe = load_text("method:\xa0po\nlora:\ntrain:\n\xa0\xa0epochs: 2\neval: {<<: {batch_size: 1}, batch_size: 3}")
    assert (recipe.lora.rank, recipe.train.epochs, recipe.eval.batch_size) == (128, 2, 3)


@pytest.mark.parametrize("argument", ["options=" + "{a: " * 200 + "1" + "}" * 200, "a." * 2000 + "b=1"], ids=len)
def test_argument_depth_limit(argument):
    with pytest.raises(UnlearnError, match="32 levels"):
        load_recipe(["recipe=po", argument])


def test_python_values_are_not_parsed_again(monkeypatch):
    recipes = []
    monkeypatch.setattr(commands, "run_recipe", lambda overrides, _: recipes.append(load_recipe(overrides)))
    monkeypatch.setattr("unlearn_plugins.api._open_run", lambda *_: None)
    train = {"learning_rate": numpy.float32(1e-3), "epochs": numpy.int64(2)}
    unlearn_plugins.run(method="ga", label="null", output="[a]", forget=("no", "b"), train=train, tune=True)
    expected = ["recipe=ga", "forget=no,b", "train.learning_rate=1e-3", "train.epochs=2", "tune=true"]
    assert recipes == [load_recipe(expected).model_copy(update={"label": "null", "output": Path("[a]").resolve()})]


def test_empty_path_is_rejected():
    with pytest.raises(UnlearnError, match="'output' is empty"):
        load_recipe({"method": "ga", "output": ""})
