"""Pipelines, external U-Nets and encoders use the same checks as vision-language models."""

import os
import re
from pathlib import Path

import pytest
import torch
from checkpoints import (
    LFS_POINTER,
    assert_same_weights,
    copy_checkpoint,
    drop_tensors,
    edit_json,
    edit_tensors,
    set_first_value,
)
from diffusers import StableDiffusionPipeline
from safetensors.torch import load_file, save_file
from support import SAUCE
from transformers import AutoModelForImageTextToText, ViTConfig, ViTForImageClassification, ViTImageProcessor

from unlearn_plugins import UnlearnError, apply_edit
from unlearn_plugins.diffusion.screened_images import load_generator
from unlearn_plugins.runtime.checkpoint_loading import load_network
from unlearn_plugins.runtime.encoders import load_encoder
from unlearn_plugins.utils.hashing import compute_pipeline_fingerprint

pytestmark = pytest.mark.slow

CPU = torch.device("cpu")
UNET, TEXT_ENCODER = "unet/diffusion_pytorch_model.safetensors", "text_encoder/model.safetensors"


@pytest.fixture
def directory(harness, get_diffusion_overrides):
    return copy_checkpoint(harness.plan(*get_diffusion_overrides("uce")).recipe.model)


@pytest.fixture(params=["model", "generator"])
def load_pipeline(request, harness, get_diffusion_overrides):
    if request.param == "generator":
        return lambda path: load_generator(str(Path(path).resolve()), CPU, "float32")
    return lambda path: harness.load(*get_diffusion_overrides("uce"), f"model={path}")[1].network


DEFECTS = {
    "unet lacks the tensor conv_out": lambda path: drop_tensors(path / UNET, "conv_out"),
    "text_encoder lacks the tensor .*final_layer_norm": lambda path: drop_tensors(path / TEXT_ENCODER, "final_layer"),
    "conv_in.* not finite": lambda path: set_first_value(path / UNET, "conv_in", torch.nan),
    "conv_out.* has shape": lambda path: edit_json(
        path / "unet/config.json", lambda config: config.update(out_channels=9)
    ),
    "model.safetensors is damaged": lambda path: os.truncate(path / TEXT_ENCODER, 100),
    "Git LFS pointer": lambda path: (path / UNET).write_text(LFS_POINTER),
    "scheduler_config.json is damaged": lambda path: (path / "scheduler/scheduler_config.json").write_text("{"),
    "pytorch_lora_weights": lambda path: (path / "pytorch_lora_weights.safetensors").touch(),
}


@pytest.mark.parametrize("message", DEFECTS)
def test_pipeline_defect_is_named(directory, load_pipeline, message):
    DEFECTS[message](directory)
    with pytest.raises(UnlearnError, match=message):
        load_pipeline(directory)


@pytest.mark.parametrize("file_name", ["fp16.safetensors", "bin"])
def test_pipeline_format_loads_and_is_fingerprinted(directory, load_pipeline, file_name):
    expected = StableDiffusionPipeline.from_pretrained(directory).to(torch.float16).to(torch.float32)
    StableDiffusionPipeline.from_pretrained(directory).to(torch.float16).save_pretrained("half", variant="fp16")
    unet_file = Path(f"half/unet/diffusion_pytorch_model.{file_name}")
    if file_name == "bin":
        torch.save(load_file(variant_file := unet_file.with_suffix(".fp16.safetensors")), unet_file)
        variant_file.unlink()
    actual = load_pipeline("half")
    for name in ("unet", "vae", "text_encoder"):
        assert_same_weights(getattr(actual, name), getattr(expected, name))
    before = compute_pipeline_fingerprint(Path("half"))
    unet_file.unlink()
    assert compute_pipeline_fingerprint(Path("half")) != before


@pytest.mark.parametrize(
    ("message", "edit"),
    [
        ("equal those", lambda tensors: tensors),
        ("equal those", lambda tensors: {name: tensor.half() for name, tensor in tensors.items()}),
        ("equal those", lambda tensors: {}),
        ("conv_out.bias.* not finite", lambda tensors: {"conv_out.bias": tensors["conv_out.bias"] * torch.nan}),
        ("both", lambda tensors: {"unet.conv_out.bias": tensors["conv_out.bias"] + 1, **tensors}),
    ],
)
def test_external_unet_is_refused(harness, get_diffusion_overrides, directory, message, edit):
    save_file(edit(load_file(directory / UNET)), "unet.safetensors")
    with pytest.raises(UnlearnError, match=message):
        harness.fit(*get_diffusion_overrides("eval-unet"), "options.weights=unet.safetensors")


def test_non_finite_external_unet_is_refused_in_planning(harness, get_diffusion_overrides):
    save_file({"conv_out.bias": torch.full([4], torch.nan)}, "unet.safetensors")
    with pytest.raises(UnlearnError, match="not finite"):
        harness.plan(*get_diffusion_overrides("eval-unet"), "options.weights=unet.safetensors")


def test_external_unet_can_be_a_state_dict(harness, get_diffusion_overrides):
    torch.save({"unet.conv_out.bias": torch.ones(4)}, "unet.pt")
    run = harness.fit(*get_diffusion_overrides("eval-unet"), "options.weights=unet.pt")
    assert load_file(run.artifact / "unet.safetensors")["conv_out.bias"].tolist() == [1, 1, 1, 1]


def test_encoder_may_have_an_unused_head_but_no_missing_layer(tmp_path):
    config = ViTConfig(hidden_size=8, intermediate_size=8, num_hidden_layers=1, num_attention_heads=1, image_size=16)
    (classifier := ViTForImageClassification(config)).save_pretrained(tmp_path)
    ViTImageProcessor().save_pretrained(tmp_path)
    edit_json(
        tmp_path / "config.json", lambda config: config.update(attn_implementation="kernels-community/flash-attn2")
    )
    network, _ = load_encoder("diffusion.backbone", str(tmp_path), CPU)
    assert_same_weights(network.embeddings, classifier.vit.embeddings)
    assert network.config._attn_implementation == "sdpa"
    drop_tensors(tmp_path / "model.safetensors", "cls_token")
    with pytest.raises(UnlearnError, match=r"diffusion\.backbone=.* lacks the tensor embeddings\.cls_token"):
        load_encoder("diffusion.backbone", str(tmp_path), CPU)


def test_custom_model_code_is_refused_without_a_prompt(tmp_path, monkeypatch):
    ViTConfig(auto_map={"AutoModelForImageTextToText": "custom.Model"}).save_pretrained(tmp_path)
    save_file({}, tmp_path / "model.safetensors")
    monkeypatch.setattr("builtins.input", lambda *_: pytest.fail("The user was asked to run custom code."))
    with pytest.raises(UnlearnError, match="custom code"):
        load_network(AutoModelForImageTextToText, tmp_path)


def test_saving_a_model_with_a_latent_edit_raises(harness):
    network = apply_edit(
        AutoModelForImageTextToText.from_pretrained(harness.model_directory), None, harness.fit(*SAUCE).artifact
    )
    for model in (network, network.model.vision_model):
        with pytest.raises(UnlearnError, match="unedited weights"):
            model.save_pretrained("saved")
    assert not Path("saved").exists()


@pytest.mark.parametrize("method", ["spm", "receler"])
def test_saving_a_pipeline_with_added_modules_raises(harness, get_diffusion_overrides, directory, method):
    plugin, artifact = (
        harness.plan(*get_diffusion_overrides(method)).method,
        harness.fit(*get_diffusion_overrides(method)).artifact,
    )
    pipeline = plugin.apply(StableDiffusionPipeline.from_pretrained(directory), artifact)
    for model in (pipeline, pipeline.unet):
        with pytest.raises(UnlearnError, match="would lose the erasure"):
            model.save_pretrained("saved")
    assert not Path("saved").exists()


def test_pipeline_with_stable_diffusion_1_tensor_names_loads(directory, load_pipeline):
    expected = StableDiffusionPipeline.from_pretrained(directory)
    legacy_names = {"to_q": "query", "to_k": "key", "to_v": "value", "to_out.0": "proj_attn"}

    def rename_attention(tensors):
        renamed = {
            re.sub("|".join(legacy_names), lambda match: legacy_names[match[0]], key): tensors[key] for key in tensors
        }
        assert renamed.keys() != tensors.keys()
        return renamed

    def add_prefix(tensors):
        tensors["embeddings.position_ids"] = torch.arange(77)[None]
        return {f"text_model.{key.removeprefix('text_model.')}": tensor for key, tensor in tensors.items()}

    config = {**expected.vae.config, "mid_block_add_attention": True}
    (vae := type(expected.vae).from_config(config)).save_pretrained(directory / "vae")
    edit_tensors(directory / "vae/diffusion_pytorch_model.safetensors", rename_attention)
    edit_tensors(directory / TEXT_ENCODER, add_prefix)
    actual = load_pipeline(directory)
    assert_same_weights(actual.vae, vae)
    assert_same_weights(actual.text_encoder, expected.text_encoder)
