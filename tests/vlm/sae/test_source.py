"""How a run finds, reuses and validates its SAE."""

import json
import shutil

import pytest
from support import SAUCE, take_snapshot
from tiny import save_idefics3

pytestmark = pytest.mark.slow


def test_one_sae_is_reused_across_concepts_seeds_and_methods(harness):
    first = harness.fit(*SAUCE).read_training()["sae"]
    assert 0 < first["quality"]["unexplained_variance"] < 1 and first["quality"]["kl"] > 0
    before = take_snapshot(harness.directory / "cache/saes")
    second_run = harness.fit(*SAUCE, "recipe=sauce-auto", "options.steps=1", "forget=red", "seed=1", "output=second")
    assert second_run.read_training()["sae"] == first
    assert take_snapshot(harness.directory / "cache/saes") == before


def test_incompatible_or_damaged_sae_is_rejected(harness, capsys):
    harness.fit(*SAUCE, "sae.path=sae")
    other = save_idefics3(harness.directory / "other", seed=1)
    shutil.copytree("sae", "newer")
    (harness.directory / "newer/sae.json").write_text(json.dumps({"format": 2}))
    shutil.copytree("sae", "truncated")
    (harness.directory / "truncated/sae.safetensors").write_bytes(b"")
    for setting, message in [
        (f"model={other}", "vision encoder is not this model's"),
        ("sae.layer=-1", "made for vision layer 0"),
        ("sae.path=newer", "format 2"),
        ("sae.path=truncated", "damaged"),
        ("sae.steps=31", "trained with sae.steps=30"),
        ("sae.path=other", "not an SAE directory"),
    ]:
        assert harness.cli(*SAUCE, "sae.path=sae", setting, "output=rejected") == 1
        assert message in capsys.readouterr().err
    assert not (harness.directory / "rejected").exists()
    assert harness.cli(*SAUCE, "sae.path=sae", "dtype=bfloat16", "output=rounded") == 0


@pytest.mark.parametrize(
    ("model", "setting", "message"),
    [
        ("idefics3", "sae.data=nowhere", "sae.data"),
        ("idefics3", "sae.data=DATA", "is the test image"),
        ("idefics3", "sae.data=copied", "is the test image"),
        ("idefics3", "sae.data=truncated", "None of the SAE's images"),
        ("idefics3", "sae.data=empty", "holds no images"),
        ("idefics3", "sae.data=broken", "Cannot read the image"),
        ("idefics3", "sae.layer=2", "no layer 2"),
        ("idefics3", "sae.expansoin=2", "sae.expansion"),
        ("idefics3", "options.k=999", "more than the SAE's 128"),
        ("llava", "sae.layer=-1", "never reads"),
        ("gemma3", "seed=0", "needs a model family"),
    ],
)
def test_invalid_settings_are_rejected(harness, get_model_directory, capsys, model, setting, message):
    for name in ("empty", "broken", "copied", "truncated"):
        (harness.directory / name).mkdir()
    (harness.directory / "broken/a.jpg").write_text("text")
    shutil.copy(harness.data / "test/color/red/0.png", "copied")
    (harness.directory / "truncated/a.png").write_bytes((harness.data / "train/color/red/0.png").read_bytes()[:200])
    assert harness.cli(*SAUCE, f"model={get_model_directory(model)}", setting.replace("DATA", str(harness.data))) == 1
    assert message in capsys.readouterr().err


def test_finished_run_detects_a_changed_sae(harness, capsys):
    shutil.copytree(harness.data / "train", "images")
    unnamed, named = ([*SAUCE, "sae.data=images", *overrides] for overrides in ([], ["sae.path=sae", "output=named"]))
    assert harness.cli(*unnamed) == harness.cli(*named) == 0
    assert harness.plan("recipe=sauce", "sae.path=sae", "output=named").recipe.sae.steps == 30
    shutil.rmtree("images/color")
    shutil.rmtree("sae")
    harness.fit(*named, "output=second")
    for settings, message in ((unnamed, "SAE's data has changed"), (named, "an earlier SAE")):
        assert harness.cli(*settings) == 1
        assert message in capsys.readouterr().err


def test_sae_settings_are_not_part_of_a_lora_runs_identity(harness):
    assert harness.plan("output=null").directory.path == harness.plan("output=null", "sae.steps=3").directory.path
    assert not any(key.startswith("sae") for key in harness.plan("sae.steps=3").unlearning.settings)
