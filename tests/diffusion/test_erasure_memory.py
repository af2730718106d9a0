"""Gradient accumulation in the erasure methods, and the message when the GPU runs out of memory."""

from types import SimpleNamespace

import pytest
import torch
from diffusers import AutoencoderKL, UNet2DConditionModel

from unlearn_plugins import Erasure, UnlearnError
from unlearn_plugins.config.schema import Train
from unlearn_plugins.diffusion.model import DiffusionModel

pytestmark = pytest.mark.slow


def record_training(harness, settings, micro_batch_size):
    """The gradient of each update, the losses, and the largest batch of a forward pass that builds a graph."""
    gradients, batch_sizes, predict = [], [], DiffusionModel.predict

    def record_gradient(optimizer):  # No update: Adam would amplify rounding errors in the later gradients.
        gradients.append(torch.cat([weight.grad.flatten() for weight in optimizer.param_groups[0]["params"]]))

    def record_batch_size(model, latents, *arguments):
        if torch.is_grad_enabled():
            batch_sizes.append(len(latents))
        return predict(model, latents, *arguments)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.optim.AdamW, "step", record_gradient)
        patch.setattr(DiffusionModel, "predict", record_batch_size)
        run = harness.fit(*settings, f"train.micro_batch_size={micro_batch_size}", f"output=run-{micro_batch_size}")
    return torch.stack(gradients), run.read_training()["losses"], max(batch_sizes)


@pytest.mark.parametrize(
    ("name", "option"),
    [("erasediff", "forget_weight=0.3"), ("salun", "alpha=0.3"), ("ca", "anchor_weight=0.3"), ("sa", "fisher_times=3")],
)
def test_uneven_micro_batches_give_the_full_batch_gradient(harness, get_diffusion_overrides, name, option):
    settings = [*get_diffusion_overrides(name), "options.batch_size=3", "options.steps=1", f"options.{option}"]
    expected_gradients, expected_losses, full_size = record_training(harness, settings, "null")
    gradients, losses, micro_size = record_training(harness, settings, 2)
    assert (full_size, micro_size) == (3, 2)
    assert losses == pytest.approx(expected_losses, rel=1e-4)
    assert ((gradients - expected_gradients).norm(dim=1) < 1e-3 * expected_gradients.norm(dim=1)).all()


@pytest.mark.parametrize(("gibibytes", "latent_side", "expected"), [(24, 64, 1), (80, 64, 31), (24, 96, 1), (8, 8, 64)])
def test_the_default_micro_batch_follows_the_gpu_and_the_image_size(monkeypatch, gibibytes, latent_side, expected):
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: SimpleNamespace(total_memory=gibibytes * 2**30))
    network = SimpleNamespace(device=torch.device("cuda"))
    model = SimpleNamespace(network=network, latent_shape=(4, latent_side, latent_side))
    work = SimpleNamespace(model=model, _job=SimpleNamespace(recipe=SimpleNamespace(train=Train())))
    assert Erasure.micro_batch_size.fget(work) == expected


@pytest.mark.parametrize(
    ("name", "owner", "attribute", "message"),
    [
        ("salun", torch.Tensor, "backward", "fitting salun.*train.micro_batch_size below 2.*options.weights=xattn"),
        ("uce", Erasure, "trainable", r"fitting uce\. Use a GPU with more free memory\.$"),
        ("esd", UNet2DConditionModel, "forward", "sampling images.*diffusion.batch_size"),
        ("esd", AutoencoderKL, "decode", "decoding images.*diffusion.batch_size"),
    ],
)
def test_out_of_memory_raises_an_error_with_advice(
    harness, get_diffusion_overrides, monkeypatch, name, owner, attribute, message
):
    def raise_out_of_memory(*_, **__):
        raise torch.OutOfMemoryError

    settings = get_diffusion_overrides(name)
    monkeypatch.setattr(owner, attribute, raise_out_of_memory)
    with pytest.raises(UnlearnError, match=f"ran out of memory while {message}"):
        (harness.run if name == "esd" else harness.fit)(*settings)
