"""Fine-tunes a U-Net with the denoising loss, as a downstream user would."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import batched
from typing import cast

import torch
from accelerate.utils import release_memory
from torch import Tensor
from transformers import set_seed

from unlearn_plugins.core.backend import FineTuningJob
from unlearn_plugins.diffusion.groups import Group, make_trainable
from unlearn_plugins.diffusion.loop import Schedule, TrainingLoop
from unlearn_plugins.diffusion.model import DiffusionModel, add_noise
from unlearn_plugins.diffusion.screened_images import release_generator
from unlearn_plugins.utils.hashing import derive_seed


def fine_tune_unet(
    load_model: Callable[[], DiffusionModel], job: FineTuningJob, stops: Iterable[int]
) -> Iterator[DiffusionModel]:
    """Modules that a method has added stay frozen."""
    release_generator()
    release_memory()  # The previous job's model is in reference cycles.
    train, ranks = job.recipe.train, job.hardware.ranks
    with ranks.synchronize_errors():
        set_seed(job.seed)
        model = replace(load_model(), is_base_model=False)
    unet = model.network.unet.requires_grad_(False)
    weights = make_trainable(
        unet, cast(Group, job.weights), lambda name: name.replace(".base_layer.", ".") in model.base_parameter_names
    )
    if train.gradient_checkpointing:
        unet.enable_gradient_checkpointing()

    def compute_partial_losses(step: int) -> Iterator[Tensor]:
        """Each image has its own seed, so the gradient is independent of micro-batching and sharding."""
        batch = [(item, derive_seed(job.seed, step, index)) for index, item in enumerate(job.batches[step])]
        for micro_batch in batched(ranks.shard_items(batch), train.micro_batch_size or len(batch), strict=False):
            yield compute_denoising_loss(model, *zip(*micro_batch, strict=True)) * len(micro_batch) / len(batch)

    schedule = Schedule(len(job.batches), job.learning_rate, job.weight_decay, job.max_grad_norm)
    checkpoint, seed = job.checkpoint_file, (job.seed, "revival")
    loop = TrainingLoop(weights, schedule, checkpoint, train.checkpoint_seconds, seed, job.learning_rate_key, ranks)
    for stop in stops:
        loop.run(compute_partial_losses, stop, "Fine-tuning")
        yield model


def compute_denoising_loss(model: DiffusionModel, items: Sequence[tuple[str, Tensor]], seeds: Sequence[int]) -> Tensor:
    """An item is a caption and the stacked latents of an image and its horizontal flip."""
    scheduler, samples = model.create_scheduler(), []
    for (_, latents), seed in zip(items, seeds, strict=True):
        generator = torch.Generator().manual_seed(seed)
        flip, timestep = (torch.randint(count, (), generator=generator) for count in (2, len(scheduler)))
        samples.append((latents[flip], torch.randn(latents.shape[1:], generator=generator), timestep))
    clean, noise, timesteps = (torch.stack(column).to(model.network.device) for column in zip(*samples, strict=True))
    noisy, target = add_noise(scheduler, clean, noise, timesteps)
    return (
        (model.predict(noisy, timesteps, model.encode_prompts([caption for caption, _ in items])) - target)
        .square()
        .mean()
    )
