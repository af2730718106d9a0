"""Stored edits on models that the user loads."""

from dataclasses import replace

import pytest
import torch
from oracle import generate_reference_answer
from PIL import Image
from support import SAUCE, SAUCE_AUTO, build_plain_inputs, read_records
from transformers import AutoModelForImageTextToText, AutoProcessor

from unlearn_plugins import Question, Run, UnlearnError, apply_edit, builtin
from unlearn_plugins.datasets.images import ImageSource
from unlearn_plugins.vlm.sae.artifact import load_edit

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("name", "method"), [("idefics3", SAUCE_AUTO), ("llava", SAUCE), ("mllama", SAUCE), ("qwen", SAUCE_AUTO)]
)
def test_apply_edit_reproduces_the_answers_of_the_run(harness, get_model_directory, name, method):
    settings = [*method, f"model={get_model_directory(name)}", "eval.images_per_concept=1", "forget=banana,red"]
    settings += ["options.budget=70"] if method is SAUCE_AUTO else []
    _, model = harness.load(*settings)
    run = harness.run(*settings)
    # A freshly loaded processor has tiling enabled.
    model = replace(model, processor=AutoProcessor.from_pretrained(get_model_directory(name)))
    apply_edit(model.network, model.processor, str(run.artifact))
    answers = {
        model_name: [record for record in read_records(run) if record["model"] == model_name]
        for model_name in ("base", "unlearned")
    }
    for answer in answers["unlearned"]:
        question = Question(ImageSource(harness.data / answer["image"]), answer["prompt"], 4)
        if answer["kind"] in ("confirm", "name"):
            assert generate_reference_answer(model, question) == answer["answer"]
    assert [record["answer"] for record in answers["base"]] != [record["answer"] for record in answers["unlearned"]]
    assert Image.open(run.path / "latents.png").height > 128
    assert sorted(path.name for path in run.artifact.iterdir()) == ["edit.json", "edit.safetensors"]


FAMILY_PLUGIN = """
from unlearn_plugins import hookimpl
from unlearn_plugins.vlm.families.idefics3 import Idefics3

@hookimpl
def register_model_families():
    return [Idefics3()]
"""


def test_run_apply_uses_a_model_family_from_a_local_plugin_file(harness, monkeypatch):
    monkeypatch.setattr(builtin, "FAMILIES", [])
    (plugin_file := harness.directory / "family.py").write_text(FAMILY_PLUGIN)
    settings = [*SAUCE, f"plugins={plugin_file}", "eval.images_per_concept=1"]
    run, (plan, model) = harness.run(*settings), harness.load(*settings)
    inputs = build_plain_inputs(model.processor, plan.test.forget[0], "What is it?")
    with model.activations.block.register_edit(load_edit(run.artifact)[0]):
        expected = model.network(**inputs).logits

    network = AutoModelForImageTextToText.from_pretrained(harness.model_directory)
    assert not torch.allclose(network(**inputs).logits, expected, atol=1e-2)
    with pytest.raises(UnlearnError, match="needs a model family"):
        apply_edit(network, None, run.artifact)
    actual = Run(run.path, plugins=[plugin_file]).apply(network)(**inputs).logits
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=1e-4)
