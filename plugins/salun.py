from collections.abc import Iterator, Mapping, Sequence

from pydantic import Field, NonNegativeFloat, PositiveInt
lazy import torch
lazy from torch import Tensor

from unlearn_plugins import ErasureMethod, Group, TrainingOptions, hookimpl
lazy from unlearn_plugins import Erasure, Images, Noised


class SalUnOptions(TrainingOptions):
    steps: PositiveInt = 500
    """The number of optimizer steps."""
    weights: Group = "full"
    """The group of U-Net weights to train."""
    batch_size: PositiveInt = 8
    """The number of images per loss term and step."""
    images: PositiveInt = 800
    """The number of images to generate for the forget set, and also for the retain set."""
    alpha: NonNegativeFloat = 0.5
    """The weight of the denoising loss on retained images."""
    salient: float = Field(0.5, gt=0, le=1, description="The fraction of weights to train, the most salient first.")
    guidance: NonNegativeFloat = 7.5
    """The classifier-free guidance scale of the loss whose gradient measures saliency."""


class SalUn(ErasureMethod):
    """Saliency unlearning: relabel the concept as its anchor, updating only the most salient weights."""

    name = "salun"
    options_type = SalUnOptions

    def erase(self, work: Erasure) -> Mapping[str, Tensor]:
        options, weights = self.options, work.trainable(self.options.weights)
        forget, retain = (work.images(prompts, options.images) for prompts in (work.forget, work.retain))
        for weight, mask in zip(weights.values(), self._compute_masks(work, weights, forget), strict=True):
            weight.register_hook(mask.mul)

        def compute_loss(step: int) -> Iterator[Tensor]:
            batch = forget.draw(options.batch_size)
            yield from work.split_loss(work.redirection, batch, batch.anchor_texts)
            batch = retain.draw(options.batch_size)
            yield from work.split_loss(work.denoising, batch, batch.texts, options.alpha)

        work.minimise(compute_loss, weights, **options.schedule())
        return weights

    def _compute_masks(self, work: Erasure, weights: Mapping[str, Tensor], forget: Images) -> list[Tensor]:
        def compute_guided_loss(batch: Noised, texts: Sequence[str]) -> Tensor:
            conditional = work.predict(batch.latents, batch.times, texts)
            unconditional, guidance = work.predict(batch.latents, batch.times, [""] * len(texts)), self.options.guidance
            return ((1 + guidance) * conditional - guidance * unconditional - batch.target).square().mean()

        for indices in torch.arange(len(forget)).split(self.options.batch_size):
            batch = forget.noised(indices)
            for loss in work.split_loss(compute_guided_loss, batch, batch.texts):
                loss.backward()
        saliency = [weight.grad.abs().cpu() for weight in weights.values() if weight.grad is not None]
        work.unet.zero_grad()
        all_magnitudes = torch.cat([magnitudes.flatten() for magnitudes in saliency])
        threshold = all_magnitudes.kthvalue(int(len(all_magnitudes) * (1 - self.options.salient)) + 1).values
        return [(magnitudes >= threshold).to(work.unet.device) for magnitudes in saliency]


@hookimpl
def register_methods() -> list[type[ErasureMethod]]:
    return [SalUn]
