"""A third-party `ModelFamily`, registered by hook, for an architecture that has no built-in family."""

from dataclasses import replace

import pytest
import torch
from oracle import (
    assert_same_step,
    compute_reference_step,
    compute_trainer_step,
    generate_reference_answer,
    make_trainer,
)
from transformers import AutoConfig, AutoProcessor, VipLlavaConfig
from transformers.modeling_outputs import BaseModelOutputWithPooling

from unlearn_plugins import Example, ModelFamily, Question, UnlearnError, hookimpl
from unlearn_plugins.testing.tiny import save_random_model


class VipLlava(ModelFamily):
    name = "vipllava"
    language_model = "model.language_model"
    vision_tower = "model.vision_tower"
    projector = "model.multi_modal_projector"

    def tower_states(self, network, inputs):
        states = network.model.vision_tower(inputs["pixel_values"], output_hidden_states=True).hidden_states
        return torch.cat([states[index][0, 1:] for index in network.config.vision_feature_layers], dim=-1)

    def image_inputs(self, features):
        return {"mm_encoder_outputs": {"image": BaseModelOutputWithPooling(pooler_output=features)}}


class FamilyPlugin:
    @hookimpl
    def register_model_families(self):
        return [VipLlava()]


@pytest.fixture(scope="module")
def model_override(tmp_path_factory, get_model_directory):
    llava = AutoConfig.from_pretrained(get_model_directory("llava"))
    config = VipLlavaConfig(
        text_config=llava.text_config,
        vision_config=llava.vision_config,
        image_token_index=llava.image_token_id,
        vision_feature_layers=[-2, -1],
    )
    processor = AutoProcessor.from_pretrained(get_model_directory("llava"))
    return f"model={save_random_model(tmp_path_factory.mktemp('vipllava'), processor, config)}"


def test_a_registered_family_selects_the_fast_path_and_matches_transformers(harness, model_override):
    assert harness.load(model_override)[1].family is None
    overrides = ["recipe=kl", model_override, "train.batch_size=4"]
    trainer, model, steps = make_trainer(harness, *overrides, plugins=[FamilyPlugin()])
    assert isinstance(model.family, VipLlava)
    assert_same_step(compute_trainer_step(trainer), compute_reference_step("kl", trainer.model, model, steps[0]))
    assert list((harness.directory / "cache").rglob("*.entry"))


def test_a_family_without_image_fusion_needs_separate_text_batches(harness, model_override):
    plan, model = harness.load(model_override, plugins=[FamilyPlugin()])
    questions = [Question(image, "What is it?", 4) for image in (plan.test.forget[0], None)]
    expected = [generate_reference_answer(model, question) for question in questions]
    assert [reply.text for reply in model.generate(questions, 2)] == expected
    example = Example(plan.test.forget[0], "What is it?", "A banana.")
    examples = [example, replace(example, image=None)]
    separate = [model.score({"one": [example]}, plan.recipe)["one"].token_log_probs for example in examples]
    torch.testing.assert_close(model.compute_log_likelihoods(examples, plan.recipe), separate)
    with pytest.raises(UnlearnError, match="does not set `image_fusion`"):
        model.score({"mixed": examples}, plan.recipe)
