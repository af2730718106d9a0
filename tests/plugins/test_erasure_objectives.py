"""Each erasure method's objective, against a reference implementation in unmodified diffusers or an identity."""

from types import SimpleNamespace

import pytest
import torch
from diffusers import StableDiffusionPipeline
from diffusion_support import compute_reference_attention
from safetensors.torch import load_file
from torch.nn.functional import mse_loss
from unlearn_plugins.plugins import mace, receler, spm

from unlearn_plugins import Erasure, Images
from unlearn_plugins.diffusion.model import DiffusionModel


class LoopReached(Exception):
    pass


@pytest.fixture
def reference(harness, get_diffusion_overrides):
    return StableDiffusionPipeline.from_pretrained(harness.plan(*get_diffusion_overrides("esd")).recipe.model)


@pytest.fixture
def capture_objective(harness, get_diffusion_overrides, reference, monkeypatch):
    """Stops a method at its training loop, perturbs its weights, and records its batches and U-Net calls."""

    def capture(name, *options):
        captured = SimpleNamespace(batches=[], calls=[])
        noised, predict = Images.noised, DiffusionModel.predict

        def minimise(work, loss, weights, **schedule):
            def compute_total_loss(step):
                terms = loss(step)
                return terms if isinstance(terms, torch.Tensor) else sum(terms)

            vars(captured).update(work=work, loss=compute_total_loss, weights=weights, schedule=schedule)
            captured.start = {name: weight.detach().clone() for name, weight in weights.items()}
            for weight in weights.values():
                weight.data += 0.02 * torch.randn_like(weight)
            raise LoopReached

        monkeypatch.setattr(Erasure, "minimise", minimise)
        monkeypatch.setattr(
            Images, "noised", lambda *args: captured.batches.append(noised(*args)) or captured.batches[-1]
        )
        monkeypatch.setattr(DiffusionModel, "predict", lambda *args: captured.calls.append(args[1:]) or predict(*args))
        with pytest.raises(LoopReached):
            harness.fit(*get_diffusion_overrides(name), *(f"options.{option}" for option in options))
        captured.embed = lambda *texts: reference.encode_prompt(list(texts), "cpu", 1, False)[0].detach()
        captured.original = lambda latents, times, *texts: reference.unet(
            latents, times, captured.embed(*texts)
        ).sample.detach()
        captured.edited = lambda latents, times, *texts: (
            captured.work.unet(latents, times, captured.embed(*texts)).sample
        )
        captured.denoising = lambda batch, texts: mse_loss(
            captured.edited(batch.latents, batch.times, *texts), batch.target
        )
        captured.redirection = lambda batch: mse_loss(
            captured.edited(batch.latents, batch.times, *batch.texts),
            captured.edited(
                batch.latents, batch.times, *(text.replace("star", "circle") for text in batch.texts)
            ).detach(),
        )
        return captured

    return capture


def compute_gradient(loss, captured):
    return torch.cat(
        [
            gradient.flatten()
            for gradient in torch.autograd.grad(loss, [*captured.weights.values()], materialize_grads=True)
        ]
    )


def assert_same_loss_and_gradient(actual, expected, captured):
    assert actual.item() == pytest.approx(expected.item(), rel=1e-4)
    actual, expected = compute_gradient(actual, captured), compute_gradient(expected, captured)
    assert (actual - expected).norm() < 1e-3 * expected.norm()


def test_esd_regresses_on_the_negatively_guided_original(capture_objective):
    captured = capture_objective("esd", "eta=2")
    loss = captured.loss(0)
    latents, times, _ = captured.calls[-1]
    target = 3 * captured.original(latents, times, "") - 2 * captured.original(latents, times, "star")
    assert_same_loss_and_gradient(loss, mse_loss(captured.edited(latents, times, "star"), target), captured)


def test_esd_latents_come_from_the_edited_model_with_matching_timesteps(capture_objective, reference):
    work = capture_objective("esd").work
    _, trajectory = work.trajectory([work.forget[0].to_concept_prompt()], step=0, steps=4, reuse=2)
    reference.unet, expected_latents = work.unet, []

    def record_latents(_, __, ___, tensors):
        expected_latents.append(tensors["latents"])
        return tensors

    reference(
        "star", latents=trajectory[0], num_inference_steps=4, guidance_scale=3, callback_on_step_end=record_latents
    )
    torch.testing.assert_close(trajectory[1:], torch.stack(expected_latents), atol=1e-4, rtol=1e-4)

    samples = [work.point_on(torch.arange(5)) for _ in range(400)]
    assert {(int(step_count), int(timestep) // 250) for step_count, timestep in samples} == {
        (4, 0),
        (3, 1),
        (2, 2),
        (1, 3),
    }
    assert work.trajectory(work.forget, 1, 4, 2)[1] is trajectory is not work.trajectory(work.forget, 2, 4, 2)[1]


def test_noising_follows_the_schedule_for_both_kinds_of_prediction(capture_objective):
    images = (work := capture_objective("ca").work).images(work.forget, 2)
    for prediction_type in ("v_prediction", "epsilon"):
        images.scheduler.register_to_config(prediction_type=prediction_type)
        batch, alpha = images.noised(torch.tensor([1]), torch.tensor([300])), images.scheduler.alphas_cumprod[300]
        noise = (batch.latents - alpha.sqrt() * images.latents[1]) / (1 - alpha).sqrt()
        velocity = alpha.sqrt() * noise - (1 - alpha).sqrt() * images.latents[1]
        torch.testing.assert_close(
            batch.target, noise if prediction_type == "epsilon" else velocity, atol=1e-4, rtol=1e-4
        )


def test_ca_ablates_on_images_of_the_anchor(capture_objective):
    captured = capture_objective("ca", "anchor_weight=0.5")
    loss, (first, second) = captured.loss(0), captured.batches
    assert_same_loss_and_gradient(
        loss, captured.redirection(first) + 0.5 * captured.denoising(second, second.anchor_texts), captured
    )
    images = captured.work.images(captured.work.forget, 1, of_anchor=True)
    assert images.latents.equal(
        captured.work.original.render([(images.prompts[0].text.replace("star", "circle"), "training 0")])
    )


def test_salun_relabels_within_the_salient_half(capture_objective, reference):
    captured = capture_objective("salun")
    for batch in captured.batches:
        conditional, unconditional = (
            reference.unet(batch.latents, batch.times, captured.embed(*texts)).sample
            for texts in (batch.texts, ["", ""])
        )
        mse_loss(8.5 * conditional - 7.5 * unconditional, batch.target).backward()
    saliency = torch.cat([weight.grad.abs().flatten() for weight in reference.unet.parameters()])
    loss, (forget, retain) = captured.loss(0), captured.batches[-2:]
    assert loss.item() == pytest.approx(
        (captured.redirection(forget) + 0.5 * captured.denoising(retain, retain.texts)).item()
    )
    assert ((compute_gradient(loss, captured) != 0) == (saliency >= saliency.median())).float().mean() > 0.99


def test_erasediff_forgets_restores_weights_and_then_trains_jointly(capture_objective):
    captured = capture_objective("erasediff", "forget_weight=0.3")
    assert captured.schedule["steps"] == 4
    assert_same_loss_and_gradient(captured.loss(0), captured.redirection(captured.batches[-1]), captured)
    snapshot = {name: weight.detach().clone() for name, weight in captured.weights.items()}
    for weight in captured.weights.values():
        weight.data += 1
    loss, (forget, retain) = captured.loss(2), captured.batches[-2:]
    assert all(weight.equal(snapshot[name]) for name, weight in captured.weights.items())
    assert_same_loss_and_gradient(
        loss, 0.3 * captured.redirection(forget) + captured.denoising(retain, retain.texts), captured
    )


def test_sa_squares_gradients_after_summing_over_time(capture_objective, reference):
    captured, fisher = capture_objective("sa", "gamma=0.5", "penalty=0.01"), {}
    for batch in captured.batches:
        reference.unet.zero_grad()
        for latents, times, target, text in zip(batch.latents, batch.times, batch.target, batch.texts, strict=True):
            (
                1000 / 2 * mse_loss(reference.unet(latents[None], times, captured.embed(text)).sample[0], target)
            ).backward()
        fisher = {name: fisher.get(name, 0) + weight.grad**2 / 2 for name, weight in reference.unet.named_parameters()}
    penalty = sum(
        (fisher[name] * (weight - captured.start[name]) ** 2).sum() for name, weight in captured.weights.items()
    )
    loss, (surrogate, replay) = captured.loss(0), captured.batches[-2:]
    assert all("star" in text for text in surrogate.texts) and not any("star" in text for text in replay.texts)
    expected = (
        captured.denoising(surrogate, surrogate.texts) + 0.5 * captured.denoising(replay, replay.texts) + 0.01 * penalty
    )
    assert_same_loss_and_gradient(loss, expected, captured)


def test_mace_shrinks_attention_on_the_concept_and_end_tokens(capture_objective, reference):
    captured = capture_objective("mace")
    loss, (latents, times, embedding) = captured.loss(0), captured.calls[-1]
    text = next(
        prompt.text
        for prompt in captured.work.forget
        if torch.allclose(captured.embed(prompt.text), embedding, atol=1e-5)
    )
    tokens = reference.tokenizer.convert_ids_to_tokens(reference.tokenizer(text, padding="max_length").input_ids)
    columns = [token in ("star</w>", "<|endoftext|>") for token in tokens]
    maps = compute_reference_attention(captured.work.unet, latents, times, embedding)
    assert_same_loss_and_gradient(
        loss, sum(attention[..., columns].square().sum().sqrt() for attention in maps), captured
    )


def test_mace_first_stage_pairs_context_rows(capture_objective):
    captured = capture_objective("mace")
    prompt = next(prompt for prompt in captured.work.forget if prompt.text == "a star in red")
    prompt = type(prompt)(**vars(prompt) | {"anchor_text": "a simple circle in red"})
    concept_rows, anchor_rows = captured.embed(prompt.text, prompt.anchor_text)
    expected = concept_rows[[0, 1, *range(3, 15)]], anchor_rows[[0, 1, *range(4, 16)]]
    torch.testing.assert_close(mace.pair_context_rows(captured.work, prompt), expected, atol=1e-5, rtol=1e-4)


def test_uce_is_its_closed_form(harness, get_diffusion_overrides, reference):
    edited = load_file(
        harness.fit(*get_diffusion_overrides("uce"), "options.erase=2", "options.preserve=3").artifact
        / "unet.safetensors"
    )

    def embed_row(text):
        return reference.encode_prompt(text, "cpu", 1, False)[0][0, 1 if text else 0].detach().double()

    preserved = 0.5 * torch.eye(64) + 3 * sum(
        embed_row(text).outer(embed_row(text)) for text in ("", "heart", "circle", "triangle", "square", "cross")
    )
    change = (preserved + 2 * embed_row("").outer(embed_row("star"))) @ (
        preserved + 2 * embed_row("star").outer(embed_row("star"))
    ).inverse()
    assert len(edited) == 8
    for name, weight in edited.items():
        torch.testing.assert_close(
            weight, (reference.unet.get_parameter(name).double() @ change).float(), atol=1e-4, rtol=1e-3
        )


def test_spm_erases_and_anchors(capture_objective, reference):
    captured = capture_objective("spm", "anchoring=7")
    loss, (latents, times, embeddings) = captured.loss(0), captured.calls[-1]
    anchors, target = (
        embeddings[1:],
        2 * captured.original(latents[:1], times[:1], "") - captured.original(latents[:1], times[:1], "star"),
    )
    assert all(0.8 <= anchor.norm() / embeddings[0].norm() <= 1.2 for anchor in anchors) and len(anchors) == 4
    anchoring = mse_loss(
        captured.work.unet(latents[1:], times[1:], anchors).sample,
        reference.unet(latents[1:], times[1:], anchors).sample,
    )
    assert_same_loss_and_gradient(
        loss, mse_loss(captured.edited(latents[:1], times[:1], "star"), target) + 7 * anchoring, captured
    )


def test_spm_gate_scales_the_adapter_per_prompt(capture_objective, reference):
    captured = capture_objective("spm")
    texts = ["a red star", "a blue circle"]
    embeddings = captured.work.model.network.encode_prompt(texts, "cpu", 1, False)[0]
    cosine = torch.cosine_similarity(embeddings[1].flatten(), captured.embed("star").flatten(), 0).item()
    assert [spm.compute_gate(reference, text, "star") for text in texts] == pytest.approx([1, cosine], abs=1e-5)
    layer, rows = captured.work.unet.mid_block.attentions[0].transformer_blocks[0].attn2.to_k, torch.randn(4, 3, 64)
    change = torch.tensor([1, cosine] * 2).view(4, 1, 1) * (rows @ layer.get_delta_weight("default").T)
    torch.testing.assert_close(layer(rows), layer.base_layer(rows) + change, atol=1e-5, rtol=1e-4)


def test_receler_without_its_extra_terms_is_esd(capture_objective):
    captured = capture_objective("receler", "adversarial_steps=0", "locality=0")
    loss, (latents, times, _) = captured.loss(0), captured.calls[-1]
    target = 2 * captured.original(latents, times, "") - captured.original(latents, times, "star")
    assert_same_loss_and_gradient(loss, mse_loss(captured.edited(latents, times, "star"), target), captured)


def test_receler_adversary_overwrites_the_rows_after_the_concept(capture_objective):
    captured = capture_objective("receler")
    captured.loss(0)
    before, after, plain = captured.calls[-2][2][0], captured.calls[-1][2][0], captured.embed("star")[0]
    assert (~torch.isclose(after, plain, atol=1e-5)).any(1).nonzero().flatten().tolist() == [2, 3]
    assert (after - before)[2:4].abs().mean().item() == pytest.approx(0.1, abs=1e-3)  # Adam's first step.


def test_receler_mask_and_locality_loss_match_reference_values():
    coarse = torch.tensor([[9, 1.0], [9, 1.09], [9, 1.11], [9, 2]]).expand(3, 4, 2)
    region = receler.compute_concept_mask([torch.rand(3, 64, 2), coarse], range(1, 2), side=8)
    assert region.tolist() == [[0, 0], [1, 1]]
    output = torch.arange(16.0).view(1, 16, 1) * torch.tensor([1, -3])
    assert receler.compute_locality_loss(output, 1 - region).item() == pytest.approx(
        5 * sum(pixel**2 for pixel in range(8)) / 8
    )
