"""Measures an SAE's sparsity, its reconstruction error and the effect of that error on the model's output."""

import torch
from torch import Tensor

from unlearn_plugins.core.method import Job
from unlearn_plugins.datasets.images import LabelledImage, deduplicate_images
from unlearn_plugins.datasets.questions import Example, Question, fill_template
from unlearn_plugins.vlm.sae.autoencoder import SparseAutoencoder
from unlearn_plugins.vlm.sae.edit import LatentEdit

_MAX_IMAGES, _MAX_DESCRIPTION_TOKENS, _PATCHES_PER_CHUNK = 12, 32, 1024


@torch.no_grad()
def measure_quality(job: Job, sae: SparseAutoencoder) -> dict[str, float]:
    """Uses the run's first `_MAX_IMAGES` training images. `job` must be for a single process."""
    assert job.model.activations is not None
    images = deduplicate_images(job.train.images)[:_MAX_IMAGES]
    patches = torch.cat([view.float() for image in images for view in job.model.activations[image].get_patch_states()])
    return {**compute_reconstruction_metrics(sae, patches), **_measure_output_divergence(job, sae, images)}


@torch.no_grad()
def compute_reconstruction_metrics(sae: SparseAutoencoder, patches: Tensor) -> dict[str, float]:
    active_count, squared_error = 0, 0.0
    for chunk in patches.split(_PATCHES_PER_CHUNK):
        codes = sae.encode(chunk)
        active_count += int(codes.count_nonzero())
        squared_error += float((sae.decode(codes) - chunk).square().sum())
    total_variance = float((patches - patches.mean(0)).square().sum())
    return {"l0": active_count / len(patches), "unexplained_variance": squared_error / total_variance}


def _measure_output_divergence(job: Job, sae: SparseAutoencoder, images: list[LabelledImage]) -> dict[str, float]:
    """Compares next-token distributions with and without the SAE, teacher-forced on the base model's descriptions."""
    questions = [
        Question(image, fill_template(image.wording.describe, image, image.concept), _MAX_DESCRIPTION_TOKENS)
        for image in images
    ]
    replies = job.model.generate(questions, job.recipe.eval.batch_size)
    model_with_sae = job.model.trying(LatentEdit(sae, {}, keeps_error=False))
    divergences, mismatches = [], []
    for image, question, reply in zip(images, questions, replies, strict=True):
        examples = {"description": [Example(image, question.text, reply.text)]}
        base = job.model.score(examples, job.recipe)["description"].log_distribution
        reconstructed = model_with_sae.score(examples, job.recipe)["description"].log_distribution
        divergences.append((base.exp() * (base - reconstructed)).sum(1))
        mismatches.append(base.argmax(1) != reconstructed.argmax(1))
    return {"kl": float(torch.cat(divergences).mean()), "changed_tokens": float(torch.cat(mismatches).float().mean())}
