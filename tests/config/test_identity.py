from unlearn_plugins.config.identity import select_settings
from unlearn_plugins.config.loading import load_recipe


def select_training_settings(*overrides):
    return select_settings(load_recipe(["recipe=po", *overrides]), ["method", "train.", "tune."])


def test_only_selected_keys_that_affect_the_result_are_included():
    default = select_training_settings()
    assert select_training_settings("label=other", "eval.leaks=false", "train.micro_batch_size=1") == default
    assert select_training_settings("train.epochs=5") == default | {"train.epochs": 5}


def test_unset_section_is_omitted():
    assert not any(key.startswith("tune") for key in select_training_settings())
    assert select_training_settings("tune.budget=5")["tune.budget"] == 5
