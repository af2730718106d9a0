"""Adapters and models that were trained elsewhere, as `recipe=eval.yaml` applies them."""

import re
from pathlib import Path

import pytest
import torch
from checkpoints import assert_same_weights, copy_checkpoint, drop_tensors, edit_json, edit_tensors, set_first_value
from peft import IA3Config, LoraConfig, get_peft_model
from safetensors.torch import load_file
from support import read_records
from transformers import AutoModelForImageTextToText, BitsAndBytesConfig

from unlearn_plugins import UnlearnError, apply_external_adapter, load_external_model, resolve_adapter_files

pytestmark = pytest.mark.slow

EVAL = ["recipe=eval", "eval.images_per_concept=1"]
ADAPTER, ADAPTER_WEIGHTS = Path("adapter"), Path("adapter/adapter_model.safetensors")
load_reference = AutoModelForImageTextToText.from_pretrained


@pytest.fixture
def base(harness, get_model_directory):
    return get_model_directory("llava")


def save_adapter(network, **settings):
    adapted = get_peft_model(network, LoraConfig(**{"r": 2, "init_lora_weights": False, **settings}))
    for name, parameter in adapted.named_parameters():
        if "modules_to_save" in name:
            parameter.data += 1
    adapted.save_pretrained(ADAPTER)
    return adapted.merge_and_unload()


@pytest.mark.parametrize("name", ["non_lora_trainables.bin", "mm_projector.bin", "extra.safetensors"])
def test_extra_weight_files_are_named(harness, base, name):
    save_adapter(load_reference(base), target_modules=["q_proj"])
    for state_file in ("training_args.bin", "optimizer.pt", "rng_state_0.pth", "._adapter_model.safetensors"):
        (ADAPTER / state_file).touch()
    assert resolve_adapter_files("adapter") == [ADAPTER / "adapter_config.json", ADAPTER_WEIGHTS]
    (ADAPTER / name).touch()
    with pytest.raises(UnlearnError, match=name):
        harness.plan(*EVAL, "options.adapter=adapter")


@pytest.mark.parametrize(
    "config",
    [
        LoraConfig(target_modules=["q_proj"]),
        LoraConfig(target_modules=["q_proj"], use_dora=True),
        LoraConfig(target_modules=["q_proj"], modules_to_save=["lm_head"], bias="all"),
        LoraConfig(target_modules=["q_proj"], lora_alpha=0, init_lora_weights=False),
        IA3Config(target_modules=["k_proj", "down_proj"], feedforward_modules=["down_proj"]),
    ],
)
def test_adapter_without_effect_is_rejected(base, config):
    get_peft_model(load_reference(base), config).save_pretrained(ADAPTER)
    with pytest.raises(UnlearnError, match="changes nothing"):
        apply_external_adapter(load_reference(base), ADAPTER)


def test_adapter_that_changes_only_a_saved_module_loads(base):
    expected = save_adapter(
        load_reference(base),
        target_modules=["q_proj"],
        modules_to_save=["multi_modal_projector"],
        init_lora_weights=True,
    )
    assert_same_weights(apply_external_adapter(load_reference(base), ADAPTER), expected)


def test_damaged_adapter_is_rejected(base):
    save_adapter(load_reference(base), target_modules=["q_proj"])
    set_first_value(ADAPTER_WEIGHTS, "lora_B", torch.nan)
    with pytest.raises(UnlearnError, match=r"lora_B.* not finite"):
        apply_external_adapter(load_reference(base), ADAPTER)
    drop_tensors(ADAPTER_WEIGHTS, "lora_B")
    with pytest.raises(UnlearnError, match=r"missing adapter keys.*lora_B"):
        apply_external_adapter(load_reference(base), ADAPTER)


def test_bin_adapter_with_added_tokens_loads(base):
    network = load_reference(base)
    network.resize_token_embeddings(network.get_input_embeddings().num_embeddings + 2, mean_resizing=False)
    expected = save_adapter(network, target_modules=["q_proj"], modules_to_save=["embed_tokens", "lm_head"])
    torch.save(load_file(ADAPTER_WEIGHTS), ADAPTER / "adapter_model.bin")
    ADAPTER_WEIGHTS.unlink()
    assert_same_weights(apply_external_adapter(load_reference(base), ADAPTER), expected)


LLAVA_PATHS = {
    "model.language_model": "language_model.model",
    "model.vision_tower": "vision_tower.vision_model",
    "model.multi_modal_projector": "multi_modal_projector",
    "lm_head": "language_model.lm_head",
}
LEGACY_PATHS = [
    ("llava", LLAVA_PATHS),
    ("llava", {"model.vision_tower": "model.vision_tower.vision_model"}),
    ("mllama", {**LLAVA_PATHS, "model.vision_model": "vision_model"}),
    ("qwen", {"model.language_model": "model", "model.visual": "visual"}),
]


@pytest.mark.parametrize(("name", "paths"), LEGACY_PATHS)
def test_adapter_with_legacy_keys_loads(harness, get_model_directory, name, paths):
    def to_legacy_path(path):
        return re.sub(f"^({'|'.join(paths)})", lambda match: paths[match[0]], path)

    network, prefix = load_reference(get_model_directory(name)), "base_model.model."
    targets = [path for path, _ in network.named_modules() if path.endswith(("q_proj", "qkv", "linear_1"))]
    settings = {"target_modules": targets, "modules_to_save": ["lm_head"]}
    expected = save_adapter(network, **settings, rank_pattern={targets[-1]: 3}, alpha_pattern={targets[0]: 5})
    edit_tensors(
        ADAPTER_WEIGHTS, lambda old: {prefix + to_legacy_path(key.removeprefix(prefix)): old[key] for key in old}
    )
    legacy_settings = {
        "target_modules": "|".join(map(to_legacy_path, targets)),
        "modules_to_save": [to_legacy_path("lm_head")],
        "rank_pattern": {to_legacy_path(targets[-1]): 3},
        "alpha_pattern": {to_legacy_path(targets[0]): 5},
    }
    edit_json(ADAPTER / "adapter_config.json", lambda config: config.update(legacy_settings))
    assert_same_weights(apply_external_adapter(load_reference(get_model_directory(name)), ADAPTER), expected)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_model_equal_to_the_base_is_rejected(base, dtype):
    load_reference(base, dtype=dtype).save_pretrained("model", max_shard_size="300KB")
    with pytest.raises(UnlearnError, match="equal those of the base model"):
        load_external_model(load_reference(base), Path("model"))


def test_model_with_one_changed_value_loads_unless_it_is_not_finite(base):
    directory = copy_checkpoint(base)
    set_first_value(directory / "model.safetensors", "projector", 0.5)
    assert_same_weights(load_external_model(load_reference(base), directory), load_reference(directory))
    set_first_value(directory / "model.safetensors", "projector", torch.inf)
    with pytest.raises(UnlearnError, match=r"projector.* not finite"):
        load_external_model(load_reference(base), directory)


def test_model_with_adapter_beside_its_weights_is_merged(base):
    copy_checkpoint(base, ADAPTER)
    expected = save_adapter(load_reference(base), target_modules="all-linear")
    assert_same_weights(load_external_model(load_reference(base), ADAPTER), expected)


@pytest.mark.parametrize("change", ["resized", "quantized"])
def test_model_without_processor_is_scored(harness, change):
    settings = {"quantization_config": BitsAndBytesConfig(load_in_4bit=True)} if change == "quantized" else {}
    network = load_reference(harness.model_directory, device_map="cpu", **settings)
    if change == "resized":
        network.resize_token_embeddings(network.get_input_embeddings().num_embeddings + 1)
    network.save_pretrained("model")
    answers = read_records(harness.run(*EVAL, "options.model=model", "eval.leaks=true"))
    assert {answer["model"] for answer in answers} == {"base", "unlearned"}


def test_model_with_fewer_embeddings_than_tokens_is_rejected(base):
    (network := load_reference(base)).resize_token_embeddings(network.get_input_embeddings().num_embeddings - 200)
    network.save_pretrained("model")
    with pytest.raises(UnlearnError, match="vocab_size"):
        load_external_model(load_reference(base), Path("model"))
