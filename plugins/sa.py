from collections.abc import Iterator, Mapping
from itertools import batched

from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
lazy import torch
lazy from torch import Tensor

from unlearn_plugins import ErasureMethod, Group, TrainingOptions, hookimpl
lazy from unlearn_plugins import Erasure, Images

_TENSORS_PER_PENALTY_TERM = 64  # One term over all weights would keep a copy of the U-Net in its graph.


class SaOptions(TrainingOptions):
    learning_rate: PositiveFloat = 4e-5
    """The learning rate of AdamW."""
    steps: PositiveInt = 50_000
    """The number of optimizer steps."""
    weights: Group = "full"
    """The group of U-Net weights to train."""
    batch_size: PositiveInt = 4
    """The number of images per loss term and step."""
    images: PositiveInt = 1000
    """The number of anchor images, which the model learns to generate for the concept's prompts."""
    replay_images: PositiveInt = 5000
    """The number of images of retained concepts, for replay and the Fisher information."""
    gamma: NonNegativeFloat = 1
    """The weight of the denoising loss on replay images."""
    penalty: NonNegativeFloat = 50
    """The weight of the Fisher-weighted penalty on distance from the base weights."""
    fisher_times: PositiveInt = 8
    """The number of timesteps sampled per replay image to estimate the Fisher information."""


class SelectiveAmnesia(ErasureMethod):
    """Selective Amnesia: learn a surrogate for the concept, with replay and elastic weight consolidation."""

    name = "sa"
    options_type = SaOptions

    def erase(self, work: Erasure) -> Mapping[str, Tensor]:
        options, weights = self.options, work.trainable(self.options.weights)
        surrogates = work.images(work.forget, options.images, of_anchor=True)
        replay = work.images(work.retain, options.replay_images)
        replay_texts = [prompt.text for prompt in replay.prompts]
        dependencies = ["fisher", options.weights, options.fisher_times, work.seed, replay_texts]
        cached = work.original.get_cached_value(dependencies, lambda: self._compute_fisher(work, weights, replay))
        fisher = {name: diagonal.to(work.unet.device) for name, diagonal in cached.items()}
        original = dict(work.original.network.unet.named_parameters())

        def compute_loss(step: int) -> Iterator[Tensor]:
            for images, scale in ((surrogates, 1), (replay, options.gamma)):
                batch = images.draw(options.batch_size)
                yield from work.split_loss(work.denoising, batch, batch.texts, scale)
            for names in batched(weights, _TENSORS_PER_PENALTY_TERM, strict=False):
                yield options.penalty * sum(
                    (fisher[name] * (weights[name] - original[name]).square()).sum() for name in names
                )

        work.minimise(compute_loss, weights, **options.schedule(), weight_decay=0.01)
        return weights

    def _compute_fisher(self, work: Erasure, weights: Mapping[str, Tensor], replay: Images) -> dict[str, Tensor]:
        """Returns the Fisher diagonal. An image's gradients are summed over timesteps before they are squared."""
        diagonal = {name: torch.zeros_like(weight) for name, weight in weights.items()}
        for index in range(len(replay)):
            batch = replay.noised(torch.full((self.options.fisher_times,), index))
            for loss in work.split_loss(work.denoising, batch, batch.texts, work.timesteps):
                loss.backward()
            for name, weight in weights.items():
                assert weight.grad is not None
                diagonal[name].addcmul_(weight.grad, weight.grad, value=1 / len(replay))
                weight.grad = None
        return diagonal


@hookimpl
def register_methods() -> list[type[ErasureMethod]]:
    return [SelectiveAmnesia]
