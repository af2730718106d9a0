import shutil

import pytest
import torch
from peft import LoraConfig, get_peft_model
from sae_fixtures import make_random_sae
from safetensors.torch import load_file
from support import SAUCE, SAUCE_AUTO, read_records
from tiny import save_idefics3
from transformers import AutoModelForImageTextToText

from unlearn_plugins import Change, LatentEdit, UnlearnError, apply_edit
from unlearn_plugins.cli import main
from unlearn_plugins.utils.terminal import escape_control_characters
from unlearn_plugins.vlm.preprocessing import process_images
from unlearn_plugins.vlm.sae.artifact import load_edit, save_edit
from unlearn_plugins.vlm.sae.hook_point import HookPoint

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("setting", ["dtype=bfloat16", "load_in_4bit=true"])
def test_edit_is_stored_in_float32_for_a_low_precision_model(harness, setting):
    run = harness.run(*SAUCE_AUTO, setting, "eval.images_per_concept=1")
    steering = load_edit(run.artifact)[0].changes["banana"].steering
    assert steering.dtype == torch.float32 and steering.isfinite().all() and steering.any()


def test_reusing_answers_for_unaffected_images_changes_no_answer(harness):
    settings = [*SAUCE_AUTO, "options.budget=40", "sae.path=sae"]
    cached, plain = harness.run(*settings), harness.run(*settings, "fast.cache=false", "output=plain")
    assert read_records(cached) == read_records(plain)
    edit, (plan, model) = load_edit(cached.artifact)[0], harness.load(*settings)
    assert {edit.is_unaffected(model.activations[image]) for image in plan.test.images} == {True, False}


def test_artifact_is_pruned_and_applies_to_any_model_with_the_same_encoder(harness):
    plan, model = harness.load(*SAUCE)
    edit = LatentEdit(
        make_random_sae(), {"a/b": Change(torch.tensor([20, 3]), torch.tensor([-4.0, 0]))}, keeps_error=True
    )
    save_edit(edit, HookPoint.from_block(model.activations.block), harness.directory, tiling=False)
    assert load_file("edit.safetensors")["sae.W_dec"].shape == (2, 16)

    other_network = AutoModelForImageTextToText.from_pretrained(save_idefics3(harness.directory / "other", seed=1))
    with pytest.raises(UnlearnError, match="vision encoder is not this model's"):
        apply_edit(other_network, model.processor, ".")
    other_network.model.vision_model.load_state_dict(model.network.model.vision_model.state_dict())
    inputs = process_images(model.network, model.processor, plan.test.forget[:1])
    with model.activations.block.register_edit(edit):
        expected = model.family.tower_states(model.network, inputs)
    assert not torch.allclose(model.family.tower_states(other_network, inputs), expected)
    adapted = get_peft_model(other_network, LoraConfig(target_modules=["q_proj"]))
    for _ in range(2):  # A second call, as from a rerun notebook cell, has no effect.
        apply_edit(adapted, None, ".")
        torch.testing.assert_close(model.family.tower_states(other_network, inputs), expected)


def test_ask_needs_only_the_artifact_and_export_fails(harness, capsys):
    run = harness.run(*SAUCE)
    shutil.rmtree(harness.directory / "cache")
    answer = next(
        record for record in read_records(run) if record["model"] == "unlearned" and record["kind"] == "describe"
    )
    capsys.readouterr()
    assert main(["ask", str(run.path), str(harness.data / answer["image"]), answer["prompt"]]) == 0
    assert capsys.readouterr().out == escape_control_characters(answer["answer"]) + "\n"
    assert main(["export", str(run.path), "merged"]) == 1
    assert "apply_edit" in capsys.readouterr().err
    assert not (harness.directory / "merged").exists()
