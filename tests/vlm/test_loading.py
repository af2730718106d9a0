"""`model=` with real checkpoint layouts: complete ones load, and an error names the defect of any other."""

import json
import os
import shutil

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
from peft import LoraConfig, get_peft_model
from safetensors.torch import load_file
from support import build_plain_inputs
from transformers import AutoModelForImageTextToText, BitsAndBytesConfig

from unlearn_plugins import Run, UnlearnError, resolve_model_files
from unlearn_plugins.datasets.images import ImageSource
from unlearn_plugins.runtime.model_cache import copy_with_shared_weights
from unlearn_plugins.utils.hashing import compute_fingerprint, compute_weights_fingerprint, file_digest

pytestmark = pytest.mark.slow

WEIGHTS = "model.safetensors"
load_reference = AutoModelForImageTextToText.from_pretrained


@pytest.fixture
def directory(harness, get_model_directory):
    return copy_checkpoint(get_model_directory("llava"))


def load_model(harness, directory, *overrides):
    return harness.load(f"model={directory}", *overrides)[1]


def save_shards(directory):
    load_reference(directory).save_pretrained("shards", max_shard_size="300KB")
    shutil.copytree("shards", directory, dirs_exist_ok=True)
    return sorted(directory.glob("model-*.safetensors"))


def save_adapter(base, directory, **settings):
    config = LoraConfig(r=2, init_lora_weights=False, **{"target_modules": "all-linear", **settings})
    adapted = get_peft_model(load_reference(base), config)
    adapted.save_pretrained(directory)
    return adapted


def add_bias(directory):
    bias = {"language_model.model.layers.0.mlp.up_proj.bias": torch.ones(96)}
    edit_tensors(directory / WEIGHTS, lambda tensors: tensors | bias)


def edit_text_config(directory, **values):
    edit_json(directory / "config.json", lambda config: config["text_config"].update(values))


DEFECTS = {
    "lacks the tensor model.multi_modal_projector": lambda path: drop_tensors(path / WEIGHTS, "projector"),
    "projector.* not finite": lambda path: set_first_value(path / WEIGHTS, "projector", torch.nan),
    "lm_head.* not finite": lambda path: set_first_value(path / WEIGHTS, "lm_head", -torch.inf),
    "model.safetensors is damaged": lambda path: os.truncate(path / WEIGHTS, 90_000),
    "model.safetensors is a Git LFS pointer": lambda path: (path / WEIGHTS).write_text(LFS_POINTER),
    "tokenizer.json is a Git LFS pointer": lambda path: (path / "tokenizer.json").write_text(LFS_POINTER),
    "copy/config.json is damaged": lambda path: (path / "config.json").write_text("[]"),
    "generation_config.json is damaged": lambda path: (path / "generation_config.json").write_text("{"),
    "tokenizer_config.json is damaged": lambda path: (path / "tokenizer_config.json").write_text(""),
    "no processor_config.json": lambda path: (path / "processor_config.json").unlink(),
    "chat_template.jinja": lambda path: (path / "chat_template.jinja").unlink(),
    "tokenizer.json": lambda path: (path / "tokenizer.json").unlink(),
    "two checkpoints": save_shards,
    "Cannot read .*model-00001": lambda path: (save_shards(path)[0].unlink(), (path / WEIGHTS).unlink()),
    "mlp.* has shape": lambda path: edit_text_config(path, intermediate_size=8),
    r"layers\.1\..* leaves unused": lambda path: edit_text_config(path, num_hidden_layers=1),
    "up_proj.bias.* leaves unused": add_bias,
    "quant_method=eetq": lambda path: edit_json(
        path / "config.json", lambda config: config.update(quantization_config={"quant_method": "eetq"})
    ),
}


@pytest.mark.parametrize("message", DEFECTS)
def test_defect_is_named(harness, directory, message):
    DEFECTS[message](directory)
    with pytest.raises(UnlearnError, match=message):
        load_model(harness, directory)


def convert_to_bin(directory):
    torch.save(load_file(directory / WEIGHTS), directory / "pytorch_model.bin")
    (directory / WEIGHTS).unlink()


LAYOUTS = {
    "bin": convert_to_bin,
    "unused bin": lambda path: (path / "pytorch_model.bin").write_text(LFS_POINTER),
    "variant": lambda path: (path / WEIGHTS).rename(path / "model.fp16.safetensors"),
    "shards": lambda path: (save_shards(path), (path / WEIGHTS).unlink()),
    "stale index": lambda path: [shard.unlink() for shard in save_shards(path)],
    "value head": lambda path: edit_tensors(path / WEIGHTS, lambda old: old | {"v_head.weight": torch.ones(1)}),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layout_loads(harness, get_model_directory, directory, layout):
    LAYOUTS[layout](directory)
    assert_same_weights(load_model(harness, directory).network, load_reference(get_model_directory("llava")))


def test_tied_weights_are_not_missing(harness, directory):
    drop_tensors(directory / WEIGHTS, "lm_head")
    edit_text_config(directory, tie_word_embeddings=True)
    edit_json(directory / "config.json", lambda config: config.update(tie_word_embeddings=True))
    network = load_model(harness, directory).network
    assert network.lm_head.weight is network.get_input_embeddings().weight


@pytest.mark.parametrize("settings", [{}, {"target_modules": ["q_proj"], "modules_to_save": ["lm_head"]}])
def test_adapter_beside_weights_is_merged(harness, get_model_directory, directory, settings):
    base_fingerprint = compute_weights_fingerprint(directory)
    assert base_fingerprint == compute_fingerprint([file_digest(directory / name) for name in ("config.json", WEIGHTS)])
    expected = save_adapter(get_model_directory("llava"), directory, **settings).merge_and_unload()
    model = load_model(harness, directory)
    assert_same_weights(model.network, expected)
    edit_json(directory / "adapter_config.json", lambda config: config.update(lora_alpha=1))
    assert len({base_fingerprint, model.weights, compute_weights_fingerprint(directory)}) == 3


def test_training_on_adapter_beside_weights_equals_training_on_merged_model(harness, get_model_directory, directory):
    merged = copy_checkpoint(directory, "merged")
    save_adapter(get_model_directory("llava"), directory).merge_and_unload().save_pretrained(merged)
    actual, expected = (
        harness.fit("recipe=npo", f"model={path}", f"output={path}-run", "train.epochs=1")
        for path in (directory, merged)
    )
    assert actual.read_training()["losses"] == expected.read_training()["losses"]
    with pytest.raises(UnlearnError, match="was loaded with an adapter"):
        harness.plan().method.apply(load_reference(directory), actual.artifact)


def test_ambiguous_adapter_is_rejected(harness, get_model_directory, directory):
    adapted = save_adapter(get_model_directory("llava"), directory)
    with pytest.raises(UnlearnError, match="cannot be merged into quantized"):
        load_model(harness, directory, "load_in_4bit=true")
    adapted.merge_and_unload().save_pretrained(directory)
    with pytest.raises(UnlearnError, match="already include the adapter"):
        load_model(harness, directory)
    drop_tensors(directory / WEIGHTS, "projector")
    with pytest.raises(UnlearnError, match="lacks the tensor"):
        load_model(harness, directory)


def test_adapter_without_weights_is_rejected(harness, get_model_directory):
    save_adapter(get_model_directory("llava"), "adapter")
    with pytest.raises(UnlearnError, match=r"PEFT adapter for .* options\.adapter"):
        resolve_model_files("adapter")


@pytest.mark.parametrize("bits", [4, 8])
def test_stored_bitsandbytes_model_trains_and_exports(harness, bits):
    directory = copy_checkpoint(harness.model_directory)
    config = BitsAndBytesConfig(**{f"load_in_{bits}bit": True}, bnb_4bit_compute_dtype="float16")
    expected = load_reference(harness.model_directory, quantization_config=config, device_map="cpu")
    expected.save_pretrained(directory)
    assert_same_weights(load_model(harness, directory).network, expected)
    run = harness.run(f"model={directory}", "train.epochs=1", "eval.images_per_concept=1")
    Run(run.path).export("exported")
    exported = load_model(harness, "exported", "output=unused")
    assert exported.language_model.layers[0].mlp.up_proj.weight.shape == (96, 64)


def test_copy_of_a_stored_8_bit_model_can_be_dequantized(harness, get_model_directory, directory):
    config = BitsAndBytesConfig(load_in_8bit=True)
    load_reference(get_model_directory("llava"), quantization_config=config, device_map="cpu").save_pretrained(
        directory
    )
    network = load_model(harness, directory).network
    assert_same_weights(copy_with_shared_weights(network).dequantize(), network.dequantize())


def test_stored_bitsandbytes_model_takes_the_run_dtype(harness, get_model_directory, directory):
    config = BitsAndBytesConfig(load_in_4bit=True)
    load_reference(
        get_model_directory("llava"), quantization_config=config, device_map="cpu", dtype="float16"
    ).save_pretrained(directory)
    network = load_model(harness, directory, "dtype=bfloat16").network
    assert {parameter.dtype for parameter in network.parameters()} == {torch.uint8, torch.bfloat16}


def split_processor_config(directory, **changes):
    """Before Transformers 5, the image processor had its own file."""
    image_processor = json.loads((directory / "processor_config.json").read_text())["image_processor"]
    (directory / "preprocessor_config.json").write_text(json.dumps(image_processor | changes))
    (directory / "processor_config.json").unlink()


def move_template_to_tokenizer(directory):
    template = (directory / "chat_template.jinja").read_text()
    edit_json(directory / "tokenizer_config.json", lambda config: config.update(chat_template=template))
    (directory / "chat_template.jinja").unlink()


def edit_tokenizer(edit):
    return lambda directory: edit_json(directory / "tokenizer_config.json", edit)


LEGACY_PROCESSORS = [
    ("llava", split_processor_config),
    ("llava", lambda path: split_processor_config(path, image_processor_type="CLIPFeatureExtractor", size=336)),
    (
        "llava",
        lambda path: edit_json(path / "processor_config.json", lambda old: old.pop("num_additional_image_tokens")),
    ),
    ("llava", edit_tokenizer(lambda old: old.update(eos_token={"content": old["eos_token"], "lstrip": False}))),
    ("llava", edit_tokenizer(lambda old: old.pop("eos_token"))),
    ("llava", move_template_to_tokenizer),
    ("idefics3", split_processor_config),
    ("qwen", lambda path: split_processor_config(path, image_processor_type="Qwen2_5_VLImageProcessor")),
    ("qwen", lambda path: split_processor_config(path, size={"min_pixels": 150 * 150, "max_pixels": 12845056})),
]


@pytest.mark.parametrize(("name", "downgrade"), LEGACY_PROCESSORS)
def test_legacy_processor_gives_the_same_inputs(harness, get_model_directory, name, downgrade):
    downgrade(directory := copy_checkpoint(get_model_directory(name)))
    image = ImageSource(harness.data / "test/object/hat/0.png")
    actual, expected = (load_model(harness, path).processor for path in (directory, get_model_directory(name)))
    assert actual.tokenizer.eos_token == expected.tokenizer.eos_token
    torch.testing.assert_close(
        dict(build_plain_inputs(actual, image, "?")), dict(build_plain_inputs(expected, image, "?"))
    )
