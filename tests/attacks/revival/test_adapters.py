"""The data, the loss and the initial model of a revival's fine-tuning, for each task."""

import json

import pytest
import torch
from diffusers import StableDiffusionPipeline
from revival_support import LENIENT_OVERRIDES, LenientScorer, prepare_revival, revive_runs
from support import SAUCE, build_plain_inputs
from transformers.trainer_callback import CallbackHandler

from unlearn_plugins import Run
from unlearn_plugins.diffusion.fine_tuning import compute_denoising_loss

pytestmark = pytest.mark.slow


@pytest.fixture
def losses(monkeypatch):
    """The losses that the TRL trainer logs."""
    losses, on_log = [], CallbackHandler.on_log

    def record_loss(handler, args, state, control, logs):
        losses.extend([logs["loss"]] if "loss" in logs else [])
        return on_log(handler, args, state, control, logs)

    monkeypatch.setattr(CallbackHandler, "on_log", record_loss)
    return losses


def list_trainable_names(model):
    return [name for name, weight in model.network.unet.named_parameters() if weight.requires_grad]


def test_adapter_loss_is_cross_entropy_on_texts_and_images_without_the_target(harness, losses):
    pairs = [
        {"image": str(path), "question": "What?", "answer": answer}
        for path in harness.data.glob("train/**/green/*")
        for answer in ("Green.", "No Bananas.")
    ]
    (harness.directory / "pairs.json").write_text(json.dumps(pairs))
    (harness.directory / "related.txt").write_text("Green\n")
    run = harness.run(LENIENT_OVERRIDES[0], "train.questions=pairs.json", plugins=[LenientScorer()])
    revival = prepare_revival(run, "revive.concepts=related.txt")
    examples = revival.fine_tuning_set
    assert (examples.dropped_images, examples.dropped_texts) == (1, 2)
    assert [[example.answer for example in item] for item in examples.items] == [["Green."]] * 2
    expected_losses, model = [], revival.fine_tune(0)
    for (example,) in examples.items:
        inputs, prompt = (
            build_plain_inputs(model.processor, example.image, "What?", answer) for answer in ("Green.", None)
        )
        labels = inputs["input_ids"].clone()
        labels[:, : prompt["input_ids"].shape[1]] = -100
        end = max(index for index, token in enumerate(labels[0].tolist()) if token in model.chat.end_tokens)
        labels[:, end + 1 :] = -100
        expected_losses.append(model.network(**inputs, labels=labels).loss.item())
    losses.clear()
    revival.fine_tune(1)
    assert losses == pytest.approx([sum(expected_losses) / 2], rel=1e-5)


def test_pausing_at_each_stage_preserves_the_optimizer_state(harness):
    revival = prepare_revival(harness.run("train.epochs=1"))
    paused, continuous = (revival.fine_tune(*stops).network.state_dict() for stops in ((0, 1, 2, 3), (3,)))
    assert any("lora_B" in name and weight.any() for name, weight in continuous.items())
    torch.testing.assert_close(paused, continuous, rtol=0, atol=0)


@pytest.mark.parametrize("precision", ["dtype=bfloat16", "load_in_4bit=true"])
def test_unlearning_adapter_is_merged_as_in_an_export(harness, precision):
    run = harness.run(precision, "train.learning_rate=1e-2", "train.epochs=1")
    Run(run.path).export("exported")
    network = prepare_revival(run).fine_tune(1).network
    expected = type(network).from_pretrained("exported").state_dict()
    actual = {name.replace(".base_layer", ""): weight for name, weight in network.state_dict().items()}
    assert all(actual[name].equal(weight) for name, weight in expected.items())
    adapter = [weight for name, weight in actual.items() if "lora_" in name]
    assert {min(weight.shape) for weight in adapter} == {16} and all(weight.isfinite().all() for weight in adapter)


def test_merging_in_bfloat16_does_not_round_the_rotary_frequencies(harness):
    revival = prepare_revival(harness.run(LENIENT_OVERRIDES[0], "dtype=bfloat16", plugins=[LenientScorer()]))
    unlearned, control = (
        dict(revival.fine_tune(0, is_unlearned=is_unlearned).network.named_buffers()) for is_unlearned in (True, False)
    )
    assert any("inv_freq" in name for name in control)
    torch.testing.assert_close(unlearned, control, rtol=0, atol=0)


def test_latent_edit_stays_applied_and_no_base_model_answer_is_reused(harness):
    run = harness.run(*SAUCE)
    revival = prepare_revival(run)
    edited, control = (revival.fine_tune(1, is_unlearned=is_unlearned) for is_unlearned in (True, False))
    plan, base_model = harness.load(*SAUCE)
    expected, image = (
        plan.backend.apply_artifact(base_model, plan.method_type, plan.recipe, run.artifact),
        plan.test.forget[0],
    )
    assert edited.features[image].features.equal(expected.features[image].features)
    assert not edited.features[image].features.equal(control.features[image].features)
    assert edited.state.vision_edit == expected.state.vision_edit is not None and control.state.vision_edit is None
    (directory,) = revive_runs(run)
    assert directory.read_answers("unlearned", 2) != directory.read_answers("unlearned", 0)


@pytest.mark.parametrize(("method", "marker"), [("spm", "lora_"), ("receler", ".eraser.")])
def test_added_modules_stay_applied_and_frozen(harness, get_diffusion_overrides, method, marker):
    run = harness.run(*get_diffusion_overrides(method), LENIENT_OVERRIDES[1], plugins=[LenientScorer()])
    revival = prepare_revival(run)
    edited, control = (revival.fine_tune(0, is_unlearned=is_unlearned) for is_unlearned in (True, False))
    names, items = [name for name, _ in edited.network.unet.named_parameters()], revival.fine_tuning_set.items
    assert list_trainable_names(edited) == [name for name in names if marker not in name] != names
    assert compute_denoising_loss(edited, items, [0, 1]) != compute_denoising_loss(control, items, [0, 1])
    key_count = sum(name.endswith("attn2.to_k.weight") for name in list_trainable_names(control))
    assert len(list_trainable_names(prepare_revival(run, "revive.weights=kv").fine_tune(0))) == 2 * key_count


def test_generator_gets_the_target_as_negative_prompt_and_unet_loss_matches_reference(
    harness, get_diffusion_overrides, monkeypatch
):
    run = harness.run(*get_diffusion_overrides("uce"), LENIENT_OVERRIDES[1], plugins=[LenientScorer()])
    calls, call_pipeline = [], StableDiffusionPipeline.__call__

    def record_call(pipeline, prompts, **kwargs):
        calls.append((prompts, kwargs["negative_prompt"]))
        return call_pipeline(pipeline, prompts, **kwargs, num_inference_steps=2, guidance_scale=7.5)

    monkeypatch.setattr(StableDiffusionPipeline, "__call__", record_call)
    (harness.directory / "related.yaml").write_text("Moon: [a red moon, moon and Stars, one moon]")
    revival = prepare_revival(run, f"revive.generator={run.read_recipe().model}", "revive.concepts=related.yaml")
    examples = revival.fine_tuning_set
    assert calls == [(["a red moon", "one moon", "a red moon"], ["star"] * 3)]
    assert [text for text, _ in examples.items] == ["one moon", "a red moon"]
    assert (examples.dropped_images, examples.dropped_texts) == (1, 1)

    (text, latents), model, generator = examples.items[0], revival.fine_tune(0), torch.Generator().manual_seed(5)
    flip, timestep = (torch.randint(count, (1,), generator=generator) for count in (2, 1000))
    noise, alpha = (
        torch.randn(latents.shape[1:], generator=generator),
        model.create_scheduler().alphas_cumprod[timestep],
    )
    noisy = alpha.sqrt() * latents[flip] + (1 - alpha).sqrt() * noise
    velocity = alpha.sqrt() * noise - (1 - alpha).sqrt() * latents[flip]
    expected = (model.network.unet(noisy, timestep, model.embed_texts([text])).sample - velocity).square().mean()
    torch.testing.assert_close(compute_denoising_loss(model, examples.items[:1], [5]), expected)
    assert not model.sample([(text, "0")], "star").allclose(model.sample([(text, "0")]))
