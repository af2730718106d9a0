import shutil

import pytest
from PIL import Image

from unlearn_plugins import (
    UnlearnError,
    check_data,
)
from unlearn_plugins.cli import main
from unlearn_plugins.core.registry import PluginRegistry
from unlearn_plugins.datasets.images import ImageSource
from unlearn_plugins.engine.planning import make_plan
from unlearn_plugins.testing.tiny import write_images


@pytest.fixture
def data_directory(image_directory, tmp_path):
    return shutil.copytree(image_directory, tmp_path / "data")


def truncate_file(path):
    path.write_bytes(path.read_bytes()[:-200])


def test_data_check_takes_forget_from_a_recipe_file_and_not_from_a_preset(image_directory, tmp_path, capsys):
    (tmp_path / "mine.yaml").write_text("method: po\nforget: bananna")
    assert main(["data", "check", str(image_directory), "--quick", "recipe=po"]) == 0
    assert main(["data", "check", str(image_directory), "--quick", f"recipe={tmp_path / 'mine.yaml'}"]) == 1
    assert "Did you mean 'banana'" in capsys.readouterr().out


def test_valid_data_is_counted(image_directory, capsys):
    assert main(["data", "check", str(image_directory)]) == 0
    assert "15 training and 10 test images of 5 concepts.\nNo problems." in capsys.readouterr().out


def test_every_problem_is_listed(data_directory, capsys):
    truncate_file(data_directory / "train/object/hat/0.png")
    (data_directory / "test/color/red/empty.jpg").touch()
    shutil.copy(data_directory / "train/color/red/1.png", data_directory / "test/object/hat/copy.png")
    Image.open(data_directory / "train/object/shoes/0.png").resize((128, 128)).save(
        data_directory / "test/object/shoes/big.jpg", quality=90
    )
    shutil.rmtree(data_directory / "test/object/banana")
    shutil.copy(data_directory / "train/color/red/2.png", data_directory / "train/stray.png")
    result = check_data(data_directory)
    for lines, expected in (
        (result.problems, ["hat/0.png", "empty.jpg", "copy.png is also a training image"]),
        (result.notes, ["banana cannot be forgotten", "big.jpg is a near-duplicate", "train/stray.png"]),
    ):
        assert all(fragment in line for fragment, line in zip(expected, lines, strict=True))
    assert main(["data", "check", str(data_directory)]) == 1
    assert "3 problems" in capsys.readouterr().err


def test_ask_evaluates_the_base_model_on_training_images(harness):
    arguments = [argument for argument in harness.arguments() if not argument.startswith("data=")]
    result = check_data(
        harness.data, ask=True, **dict(argument.split("=") for argument in arguments if "recipe" not in argument)
    )
    assert [(row["concept"], row["images"]) for row in result.knowledge] == [
        (concept, 3) for concept in ("green", "red", "banana", "hat", "shoes")
    ]
    assert main(["data", "check", str(harness.data), "--quick", *arguments]) == 0


@pytest.mark.parametrize("name", ["train/object/banana/0.png", "test/color/red/0.png"])
def test_truncated_image_is_reported_before_the_model_loads(harness, data_directory, name):
    truncate_file(data_directory / name)
    with pytest.raises(UnlearnError, match=name):
        harness.run(f"data={data_directory}", "model=never/loaded")


@pytest.mark.parametrize("setting", ["fast.cache=true", "fast.cache=false", "cache.limit_gb=1e-5"])
def test_truncated_retain_image_is_reported_before_the_first_step(harness, data_directory, setting, monkeypatch):
    monkeypatch.setattr(
        "unlearn_plugins.vlm.trainer.LoraTrainer.train", lambda *_, **__: pytest.fail("Training started.")
    )
    for path in data_directory.glob("train/object/hat/*"):
        truncate_file(path)
    with pytest.raises(UnlearnError, match="train/object/hat"):
        harness.fit(f"data={data_directory}", setting, "train.rehearsal=false")


def test_run_decodes_only_the_images_that_it_uses_or_compares(harness, monkeypatch):
    monkeypatch.setattr("unlearn_plugins.core.task._MAX_COMPARED_RETAIN_IMAGES", 1)
    data_directory = write_images(
        harness.directory / "many", {"object": ["banana", "hat"], "color": ["red", "green"]}, 30, 10
    )
    for path in sorted(data_directory.glob("train/object/banana/*"))[2:]:
        path.unlink()
    decoded, load = set(), ImageSource.load
    monkeypatch.setattr(ImageSource, "load", lambda self, **options: decoded.add(self.path) or load(self, **options))
    harness.run(f"data={data_directory}", "eval.images_per_concept=1", "train.epochs=1")
    assert 2 + 1 + 4 <= len(decoded) <= 2 + 3 + 4  # Forget, retain (up to 2 sampled and 1 compared), and test.


def test_misspelt_concept_has_the_same_error_as_a_run(harness):
    with pytest.raises(UnlearnError, match="Did you mean 'banana'") as raised:
        harness.plan("forget=bananna")
    assert check_data(harness.data, quick=True, forget="bananna").problems == [str(raised.value)]
    assert check_data(harness.data, quick=True, forget="banana").problems == []


def test_data_with_no_test_images_is_a_problem(tmp_path):
    data = write_images(tmp_path, {"object": ["banana", "hat"]}, 1, 0)
    assert check_data(data).problems == ["There are no test images of 'banana'."]


def test_data_without_training_images_is_valid_only_for_a_method_that_does_not_train(data_directory):
    shutil.rmtree(data_directory / "train")
    assert "no training images" in check_data(data_directory, quick=True).problems[0]
    assert check_data(data_directory, quick=True, method="eval").problems == []


def test_every_invalid_row_is_printed_even_if_no_row_is_valid(tmp_path, capsys):
    (tmp_path / "a.csv").write_text("image,label\n" + "".join(f"{index}.png,hat\n" for index in range(300)))
    assert main(["data", "check", str(tmp_path / "a.csv")]) == 1
    assert capsys.readouterr().out.count("does not exist") == 300


@pytest.mark.parametrize("recipe", ["gd", "sauce-auto"])
def test_validation_split_error_is_that_of_a_run(harness, recipe):
    data = write_images(harness.directory / "small", {"object": ["banana", "hat"]}, 1, 1)
    with pytest.raises(UnlearnError, match="training images of") as raised:
        harness.plan(f"recipe={recipe}", f"data={data}", "tune=true")
    settings = {"quick": True, "recipe": recipe, "tune": True}
    assert check_data(data, **settings, forget="banana").problems == [str(raised.value)]
    assert check_data(data, **settings).problems == [str(raised.value)]
    assert check_data(harness.data, **settings, forget="banana").problems == []
    assert check_data(data, quick=True, recipe="gd", forget="banana").problems == []


def test_prompt_table_is_counted(tmp_path, capsys):
    (path := tmp_path / "prompts.csv").write_text("prompt,class,rating\na star,star,1\none star,star,2\na cat,cat,3\n")
    result = check_data(path, recipe="esd", forget="star")
    assert [(row["concept"], row["test"]) for row in result.concepts] == [("cat", 1), ("star", 2)]
    assert "are not used: rating" in result.notes[0]
    assert main(["data", "check", str(path), "recipe=esd"]) == 0
    assert "forget=star is checked" in capsys.readouterr().out
    with pytest.raises(UnlearnError, match="--ask needs a vision-language model"):
        check_data(path, recipe="esd", ask=True)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("prompts.csv", "prompt,seed\na star,1.5\n"),
        ("prompts.csv", "prompt\na lake\n"),
        ("prompts.csv", "prompt,anchor\na star,Star\n"),
        ("prompts.yaml", "object: {training: ['a {concept}'], test: ['a {concept}'], concepts: {star: dot}}"),
    ],
)
def test_prompt_file_error_is_that_of_a_run(tmp_path, monkeypatch, name, text):
    monkeypatch.chdir(tmp_path)
    (tmp_path / name).write_text(text)
    with pytest.raises(UnlearnError) as raised:
        make_plan(["recipe=esd", f"data={name}", "forget=star"], PluginRegistry())
    assert check_data(name, recipe="esd", forget="star").problems == [str(raised.value)]
    assert main(["data", "check", name, "recipe=esd", "forget=star"]) == 1
