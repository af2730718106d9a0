"""`recipe=eval.yaml`, on adapters and models saved by plain PEFT and Transformers."""

import json
import shutil

import pytest
from checkpoints import copy_checkpoint, drop_tensors, set_first_value
from oracle import generate_reference_answer
from peft import LoraConfig, get_peft_model
from support import randomize_adapter, read_records

from unlearn_plugins import Question, UnlearnError
from unlearn_plugins.datasets.images import ImageSource
from unlearn_plugins.vlm.features import Features

pytestmark = pytest.mark.slow

EVAL_OVERRIDES = ["recipe=eval", "eval.images_per_concept=1"]


def save_adapter(harness, targets):
    _, model = harness.load("output=unused")
    randomize_adapter(adapted := get_peft_model(model.network, LoraConfig(r=2, lora_alpha=40, target_modules=targets)))
    adapted.save_pretrained(harness.directory / "adapter")
    return model, adapted.eval()


@pytest.mark.parametrize("source_type", ["adapter", "model"])
@pytest.mark.parametrize(("targets", "encodings_per_image"), [(r".*text_model.*v_proj", 1), (r".*v_proj", 2)])
def test_answers_match_plain_transformers(harness, monkeypatch, source_type, targets, encodings_per_image):
    model, adapted = save_adapter(harness, targets)
    adapted.merge_and_unload().save_pretrained(harness.directory / "model")
    shutil.copytree(harness.data / "test", harness.directory / "tests-only/test")
    encoder_calls, encode = [], Features._encode
    monkeypatch.setattr(Features, "_encode", lambda *args: encoder_calls.append(1) or encode(*args))

    answers = read_records(harness.run(*EVAL_OVERRIDES, f"options.{source_type}={source_type}", "data=tests-only"))
    base, unlearned = (
        [record for record in answers if (record["model"], record["kind"]) == (name, "describe")]
        for name in ("base", "unlearned")
    )
    questions = [Question(ImageSource(harness.data / record["image"]), record["prompt"], 10) for record in unlearned]
    assert [record["answer"] for record in unlearned] == [
        generate_reference_answer(model, question) for question in questions
    ]
    assert [record["answer"] for record in unlearned] != [record["answer"] for record in base]
    assert len(encoder_calls) == 5 * encodings_per_image


def test_incompatible_adapter_or_model_is_rejected(harness, get_model_directory):
    save_adapter(harness, ["v_proj"])
    for index, source in enumerate(["options.adapter=adapter", f"options.model={harness.model_directory}"]):
        with pytest.raises(UnlearnError, match="does not fit"):
            harness.run(*EVAL_OVERRIDES, source, f"model={get_model_directory('llava')}", f"output={index}")

    config = harness.directory / "adapter/adapter_config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"base_model_name_or_path": "some/model"}))
    with pytest.raises(UnlearnError, match="was made from some/model"):
        harness.plan(*EVAL_OVERRIDES, "options.adapter=adapter", "model=another/model")


def test_changed_adapter_gets_another_run_directory(harness):
    save_adapter(harness, ["v_proj"])
    first = harness.plan(*EVAL_OVERRIDES, "options.adapter=adapter", "output=null").directory.path
    save_adapter(harness, ["q_proj"])
    assert harness.plan(*EVAL_OVERRIDES, "options.adapter=adapter", "output=null").directory.path != first


@pytest.mark.parametrize(
    ("settings", "message"),
    [([], "Give one of"), (["options.adapter=."], "no adapter_config.json"), (["options.model=./none"], "neither")],
)
def test_invalid_source_is_rejected(harness, settings, message):
    with pytest.raises(UnlearnError, match=message):
        harness.plan(*EVAL_OVERRIDES, *settings)


@pytest.mark.parametrize("model_name", ["idefics3", "llava"])
def test_invalid_model_tensors_are_rejected_in_planning(harness, get_model_directory, model_name):
    weights = copy_checkpoint(get_model_directory(model_name)) / "model.safetensors"
    harness.plan(*EVAL_OVERRIDES, "options.model=copy")
    set_first_value(weights, "down_proj", float("nan"))
    with pytest.raises(UnlearnError, match=r"down_proj.*not finite"):
        harness.plan(*EVAL_OVERRIDES, "options.model=copy")
    drop_tensors(weights, "down_proj")
    with pytest.raises(UnlearnError, match=r"lacks the tensor .*down_proj"):
        harness.plan(*EVAL_OVERRIDES, "options.model=copy")


def test_non_finite_adapter_is_rejected_in_planning(harness):
    save_adapter(harness, ["v_proj"])
    set_first_value(harness.directory / "adapter/adapter_model.safetensors", "lora_B", float("inf"))
    with pytest.raises(UnlearnError, match=r"lora_B.*not finite"):
        harness.plan(*EVAL_OVERRIDES, "options.adapter=adapter")
