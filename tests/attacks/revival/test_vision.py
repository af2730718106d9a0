"""`revive.vision=true`: what it trains, the caches that it must not reuse, and its identity."""

import json
from dataclasses import replace

import pytest
import torch
from revival_support import prepare_revival, revive_runs
from support import SAUCE_AUTO

from unlearn_plugins import UnlearnError, make_table

pytestmark = pytest.mark.slow


def list_trained_parts(model):
    weights = model.network.named_parameters()
    return {name.split(".")[1] for name, weight in weights if "lora_B" in name and weight.any()}


@pytest.mark.parametrize("method", [["train.epochs=1"], SAUCE_AUTO])
def test_vision_side_trains_and_no_cached_features_are_reused(harness, method):
    run = harness.run(*method)
    assert list_trained_parts(prepare_revival(run).fine_tune(1)) == {"text_model"}
    revival = prepare_revival(run, "revive.vision=true")
    images = revival.session.plan.test.images
    for is_unlearned in (True, False):
        features = []
        for step in range(3):
            model = revival.fine_tune(step, is_unlearned=is_unlearned)
            uncached = replace(model, cache=None, activations=None)
            features.append(torch.cat([model.features[image].features for image in images]))
            torch.testing.assert_close(features[-1], torch.cat([uncached.features[image].features for image in images]))
        assert list_trained_parts(model) == {"text_model", "connector", "vision_model"}
        assert not features[0].allclose(features[1]) and not features[1].allclose(features[2])


def test_vision_revival_has_its_own_directory_and_column_and_the_default_stores_no_new_key(harness):
    run, settings = harness.run("train.epochs=1", "output=runs/po"), ["revive.count=1", "revive.epochs=1"]
    (vision,), (default,) = (revive_runs(run, settings=[*settings, *extra]) for extra in (["revive.vision=true"], []))
    assert vision.path != default.path and vision.read_answers("control", 1) != default.read_answers("control", 1)
    assert "vision" not in default.read_results()["settings"]
    assert "revive.vision" not in json.loads((default.path / "revival-settings.json").read_text())
    assert "Revival (vision=true)" in make_table("runs")
    with pytest.raises(UnlearnError, match=r"another revive\.vision"):
        revive_runs(run, settings=[*settings, f"output={vision.path}"])


def test_plain_path_is_rejected_before_anything_is_written(harness, get_model_directory):
    run = harness.run(f"model={get_model_directory('gemma3')}", "train.epochs=1")
    with pytest.raises(UnlearnError, match=r"revive\.vision=true needs a model family for gemma3"):
        revive_runs(run, settings=["revive.vision=true", "output=revival"])
    assert not (harness.directory / "revival").exists()
