from collections.abc import Mapping, Sequence
from itertools import batched
from random import Random
from typing import Any

from pydantic import Field
lazy import torch
lazy from torch import Tensor

import unlearn_plugins as unlearn

_EPSILON = 1e-15


class MmUnlearnerOptions(unlearn.Options):
    threshold: float = Field(1, ge=0, description="The minimum ratio of forget to preserve saliency that is unmasked.")
    saliency_batch_size: int = Field(4, gt=0, description="The number of examples in each squared gradient.")
    preserve_examples: int = Field(1024, gt=0, description="The maximum number of examples in the preserve saliency.")


def compute_mask(forget_saliency: Tensor, preserve_saliency: Tensor, threshold: float) -> Tensor:
    return (forget_saliency + _EPSILON) / (preserve_saliency + _EPSILON) >= threshold


def sum_squared_gradients(job: unlearn.Job, batches: Sequence[Sequence[unlearn.Example]]) -> dict[str, Tensor]:
    """For each B matrix, sum over `batches` the squared gradient of the batch's mean cross-entropy.

    A new adapter's A matrices have no gradient, so a threshold above 1 would mask them entirely.
    """
    network, ranks, train = job.model.network.eval(), job.hardware.ranks, job.recipe.train
    weights = {name: weight for name, weight in network.named_parameters() if ".lora_B." in name}
    # These passes store all activations, so a micro-batch that fits only with checkpointing is too large.
    micro_batch_size = 1 if train.gradient_checkpointing else train.micro_batch_size
    sums = {name: torch.zeros_like(weight, dtype=torch.float32) for name, weight in weights.items()}
    with ranks.synchronize_errors():
        for batch in ranks.shard_items(batches):
            for examples in batched(batch, micro_batch_size or len(batch), strict=False):
                (job.model.score({"batch": examples}, job.recipe)["batch"].cross_entropy.sum() / len(batch)).backward()
            for name, weight in weights.items():
                if weight.grad is not None:
                    sums[name] += weight.grad.float().square()
            network.zero_grad()
    for total in sums.values() if ranks.count > 1 else ():
        torch.distributed.all_reduce(total)
    return sums


class MmUnlearner(unlearn.LossMethod):
    """MMUnlearner: gradient difference on images, with the ascent masked to the weights that are salient for it."""

    name = "mmunlearner"
    options_type = MmUnlearnerOptions
    masked_names = ("forget",)
    modality = "image"

    def search_space(self, recipe: unlearn.Recipe) -> dict[str, list[Any]]:
        return {"options.threshold": [self.options.threshold, 2]} | super().search_space(recipe)

    def loss(self, scores: Mapping[str, unlearn.Scores]) -> unlearn.Loss:
        return scores["retain"].cross_entropy.mean()

    def masked_loss(self, scores: Mapping[str, unlearn.Scores]) -> unlearn.Loss:
        return -scores["forget"].cross_entropy.mean()

    def compute_gradient_masks(self, job: unlearn.Job) -> dict[str, Tensor]:
        return unlearn.load_or_compute_tensors(job, "masks", lambda: self._compute_masks(job))

    def _compute_masks(self, job: unlearn.Job) -> dict[str, Tensor]:
        forget_batches, image_batches, text_batches = self._make_batches(job)
        forget, image, text = (
            sum_squared_gradients(job, batches) for batches in (forget_batches, image_batches, text_batches)
        )
        language_weights, masks = set(job.model.language_model.parameters()), {}
        for name in forget:
            # Text-only batches give the tower and the projector no gradient, and would dilute their mean.
            is_language = job.model.network.get_parameter(name) in language_weights
            batch_count = max(1, len(image_batches) + is_language * len(text_batches))
            preserve = (image[name] + text[name]) / batch_count
            masks[name] = compute_mask(forget[name] / len(forget_batches), preserve, self.options.threshold)
        return masks

    def _make_batches(self, job: unlearn.Job) -> list[list[tuple[unlearn.Example, ...]]]:
        """Return shuffled batches of the examples to forget, and of the image and text-only examples to preserve."""
        forget, preserve = job.list_examples(job.train.forget), job.list_examples(job.train.retain)
        if forget_images := unlearn.select_modality(forget, "image"):
            forget, preserve = forget_images, preserve + unlearn.select_modality(forget, "text")
        random = Random(f"{job.recipe.seed}/saliency")
        forget = random.sample(forget, len(forget))
        preserve = random.sample(preserve, min(len(preserve), self.options.preserve_examples))
        groups = forget, unlearn.select_modality(preserve, "image"), unlearn.select_modality(preserve, "text")
        return [list(batched(group, self.options.saliency_batch_size, strict=False)) for group in groups]


@unlearn.hookimpl
def register_methods() -> list[type[unlearn.Method]]:
    return [MmUnlearner]
