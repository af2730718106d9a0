"""Each model family, and the plain path, on a small model of the real class."""

import re
import shutil
from importlib.resources import files

import pytest
import torch
from oracle import (
    assert_same_step,
    compute_reference_step,
    compute_trainer_step,
    generate_reference_answer,
    make_trainer,
)
from peft import LoraConfig, get_peft_model
from PIL import Image
from random_llava import build_llava_config
from support import build_plain_inputs, read_adapter_weights, read_records, read_results
from tiny import MODELS, save_mllama
from transformers import AutoModelForImageTextToText, MllamaConfig

from unlearn_plugins import Example, UnlearnError
from unlearn_plugins.config.schema import Lora
from unlearn_plugins.core.registry import PluginRegistry
from unlearn_plugins.datasets.images import ImageSource
from unlearn_plugins.datasets.questions import Question
from unlearn_plugins.vlm.adapter import build_target_pattern
from unlearn_plugins.vlm.scoring import score_examples

pytestmark = pytest.mark.slow

VARIANTS = [*((name, False) for name in MODELS), ("idefics3", True)]
FAST_VARIANTS = [variant for variant in VARIANTS if variant[0] != "gemma3"]


@pytest.mark.parametrize("attention", ["eager", "sdpa"])
@pytest.mark.parametrize(("name", "tiling"), VARIANTS)
def test_loss_and_gradients_match_plain_transformers(harness, get_model_directory, name, tiling, attention):
    overrides = [f"model={get_model_directory(name)}", f"tiling={tiling}", f"attention={attention}"]
    trainer, model, steps = make_trainer(harness, "recipe=kl", *overrides)
    assert_same_step(compute_trainer_step(trainer), compute_reference_step("kl", trainer.model, model, steps[0]))


@pytest.mark.parametrize("part", ["projector", "vision_tower"])
@pytest.mark.parametrize(("name", "tiling"), FAST_VARIANTS)
def test_gradients_match_when_vision_modules_train(harness, get_model_directory, name, tiling, part):
    overrides = [f"model={get_model_directory(name)}", f"tiling={tiling}", f"lora.{part}=true"]
    trainer, model, steps = make_trainer(harness, "recipe=kl", *overrides)
    actual = compute_trainer_step(trainer)
    assert_same_step(actual, compute_reference_step("kl", trainer.model, model, steps[0]))
    paths = {"projector": model.family.projector, "vision_tower": model.family.vision_tower}
    assert {module for module, path in paths.items() if any(path in key for key in actual[1])} == {part}


def test_mllama_matches_at_its_published_tile_size(harness):
    model = save_mllama(harness.directory / "mllama", tile_size=560)
    trainer, model, steps = make_trainer(harness, "recipe=ga", f"model={model}", "train.batch_size=2")
    assert len(model.features[steps[0][0]["forget"].image].features) == 4 * 1601
    assert_same_step(compute_trainer_step(trainer), compute_reference_step("ga", trainer.model, model, steps[0]))


@pytest.mark.parametrize(
    ("name", "tiling", "count"),
    [
        ("llava", False, 576),
        ("mllama", False, 1),
        ("idefics3", False, 64),
        ("idefics3", True, 320),
        ("qwen", False, 36),
    ],
)
def test_the_prompt_matches_the_processor(harness, get_model_directory, name, tiling, count):
    plan, model = harness.load(f"model={get_model_directory(name)}", f"tiling={tiling}")
    image = plan.train.forget[0]
    prefix, suffix = model.chat.expand_image(
        model.features[image].tokens, model.chat.encode_conversation("What is it?")
    )
    assert prefix + suffix == build_plain_inputs(model.processor, image, "What is it?")["input_ids"][0].tolist()
    assert prefix.count(model.network.config.image_token_id) == count


@pytest.mark.parametrize("name", MODELS)
def test_labels_are_text_and_end_with_an_end_token(harness, get_model_directory, name):
    plan, model = harness.load(f"model={get_model_directory(name)}")
    example, tokenizer = Example(plan.train.forget[0], "What is it?", "A banana."), model.processor.tokenizer
    scores = score_examples(model.network, model, {"a": [example], "b": [example.with_prompt_scored()]}, plan.recipe)
    assert tokenizer.decode(scores["a"].labels).strip() == f"A banana.{tokenizer.eos_token}"
    assert "What is it?" in tokenizer.decode(scores["b"].labels)
    assert model.network.config.image_token_id not in scores["b"].labels


@pytest.mark.parametrize(
    ("name", "template"),
    [("llava", "llava_next"), ("qwen", "qwen2_5_vl"), ("smolvlm2", "smolvlm_v2"), ("gemma3", "gemma3")],
)
def test_published_chat_templates(harness, get_model_directory, name, template):
    """Uses the copies of the published templates that TRL ships."""
    directory = shutil.copytree(get_model_directory(name), harness.directory / "model")
    shutil.copy(str(files("trl") / f"chat_templates/{template}.jinja"), directory / "chat_template.jinja")
    plan, model = harness.load(f"model={directory}")
    example, tokenizer = Example(plan.train.forget[0], "What is it?", "A banana."), model.processor.tokenizer
    scores = score_examples(model.network, model, {"a": [example]}, plan.recipe)["a"]
    assert tokenizer.decode(scores.labels[:-1]).strip() == "A banana."
    assert scores.labels[-1] == tokenizer.eos_token_id
    question = Question(example.image, example.question, 8)
    assert model.generate([question])[0].text == generate_reference_answer(model, question)


def test_a_large_photo_is_capped_for_qwen(harness, get_model_directory):
    Image.new("RGB", (1400, 1400), "red").save(harness.directory / "large.png")
    models = [harness.load(f"model={get_model_directory('qwen')}", f"tiling={tiling}")[1] for tiling in (False, True)]
    image = ImageSource(harness.directory / "large.png")
    assert [len(model.features[image].tokens) for model in models] == [1024, 2500]


@pytest.mark.parametrize("name", MODELS)
def test_a_run_reports_its_execution_path(harness, get_model_directory, name, capsys):
    run = harness.run(f"model={get_model_directory(name)}", "train.gradient_checkpointing=true")
    assert ("plain, with no feature cache" in capsys.readouterr().out) == (name == "gemma3")
    assert read_results(run)["model"]["path"] == ("plain" if name == "gemma3" else "fast")
    weights = read_adapter_weights(run)
    assert all(weight.any() for weight in weights.values())
    assert all(re.search(r"\.(language|text)_model\.layers\.", key) for key in weights)


@pytest.mark.parametrize("override", ["lora.projector=true", "lora.vision_tower=true", "load_in_4bit=true"])
@pytest.mark.parametrize("name", ["llava", "mllama"])
def test_saved_answers_come_from_the_adapted_model(harness, get_model_directory, name, override):
    """The base model's cached features must not be used with a trained projector."""
    overrides = [f"model={get_model_directory(name)}", override, "train.learning_rate=1e-2"]
    run = harness.run(*overrides)
    plan, model = harness.load(*overrides)
    model = plan.backend.apply_artifact(model, type(plan.method), plan.recipe, run.artifact)
    for answer in read_records(run)[-3:]:
        question = Question(ImageSource(harness.data / answer["image"]), answer["prompt"], 4)
        assert answer["answer"] == generate_reference_answer(model, question)


def test_four_bit_weights_train_a_float32_adapter(harness, get_model_directory):
    overrides = [f"model={get_model_directory('llava')}", "load_in_4bit=true"]
    trainer, model, steps = make_trainer(harness, "recipe=gd", *overrides)
    quantized = {name for name, layer in model.network.named_modules() if type(layer).__name__ == "Linear4bit"}
    assert quantized and all(name.startswith("model.language_model") for name in quantized)
    assert_same_step(compute_trainer_step(trainer), compute_reference_step("gd", trainer.model, model, steps[0]))
    weights = read_adapter_weights(harness.fit(*overrides, "dtype=bfloat16"))
    assert {weight.dtype for weight in weights.values()} == {torch.float32}


def test_an_unsupported_model_is_rejected(harness, get_model_directory):
    with pytest.raises(UnlearnError, match="need a model family for gemma3"):
        harness.load(f"model={get_model_directory('gemma3')}", "lora.projector=true")
    (shutil.copytree(get_model_directory("gemma3"), harness.directory / "no-template") / "chat_template.jinja").unlink()
    with pytest.raises(UnlearnError, match="chat template"):
        harness.load("model=no-template")


def list_linear_layers(layers, attention="self_attn"):
    parts = [f"{attention}.{name}_proj" for name in "qkvo"] + [f"mlp.{name}_proj" for name in ("gate", "up", "down")]
    return {f"model.language_model.layers.{layer}.{part}" for layer in layers for part in parts}


CROSS_ATTENTION_LAYERS = set(range(3, 40, 5))


@pytest.mark.parametrize("projector", [False, True])
@pytest.mark.parametrize(
    ("make_config", "billions", "expected", "projector_layers"),
    [
        (build_llava_config, 7.06, list_linear_layers(range(32)), [".linear_1", ".linear_2"]),
        (
            MllamaConfig,
            10.64,
            list_linear_layers(set(range(40)) - CROSS_ATTENTION_LAYERS)
            | list_linear_layers(CROSS_ATTENTION_LAYERS, "cross_attn"),
            [""],
        ),
    ],
    ids=["llava", "mllama"],
)
def test_full_size_models_get_lora_where_intended(make_config, billions, expected, projector_layers, projector):
    with torch.device("meta"):
        network = AutoModelForImageTextToText.from_config(make_config())
        assert network.num_parameters() / 1e9 == pytest.approx(billions, abs=0.01)
        pattern = build_target_pattern(
            network, PluginRegistry().get_model_families()[network.config.model_type], Lora(projector=projector)
        )
        adapted = get_peft_model(network, LoraConfig(target_modules=pattern))
    extra = {f"model.multi_modal_projector{layer}" for layer in projector_layers if projector}
    assert set(adapted.targeted_module_names) == expected | extra
