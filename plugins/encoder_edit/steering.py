"""Finds the vector that is added to a concept's patches: a mean difference, refined through the language model."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.functional import softplus

from unlearn_plugins import Job, Scores, compute_logit_margin

from .neurons import ConceptEdit, NeuronEdit
from .targets import Target

_LEARNING_RATE = 0.15  # Times the median deviation of the block output's coordinates.
_KEEP_WEIGHT = 2
_OUTLIER_RATIO = 3


def compute_mean_difference(positives: Tensor, negatives: Tensor) -> Tensor:
    """Takes block outputs, and returns the shift from the mean of `positives` to that of `negatives`.

    Vision transformers have a few coordinates of huge variance, whose sampling noise would dominate the shift.
    """
    deviations = negatives.std(0)
    shrinkage = (_OUTLIER_RATIO * deviations.median() / deviations).clamp(max=1).square()
    return (negatives.mean(0) - positives.mean(0)) * shrinkage


def compute_target_loss(scores: Scores, target: Target) -> Tensor:
    # The end-of-turn token is excluded, since a truncated answer did not generate it.
    logits, labels, log_probs = scores.logits[:-1], scores.labels[:-1], scores.token_log_probs[:-1]
    loss = softplus(compute_logit_margin(logits, target.suppressed_tokens) + target.margin)
    if not target.keeps_answer:
        return loss
    is_kept = ~torch.isin(labels, labels.new_tensor(target.suppressed_tokens))
    return loss - _KEEP_WEIGHT * (log_probs * is_kept).sum() / is_kept.sum().clamp(min=1)


def train_steering(
    job: Job,
    neurons: NeuronEdit,
    start: ConceptEdit,
    steps: Sequence[Sequence[Target]],
    deviation: float,
    on_step: Callable[[float], object],
) -> Tensor:
    """Takes one Adam step for each of `steps`. The language model is frozen, and only provides gradients."""
    steering = start.steering.clone().requires_grad_()
    model = job.model.trying(replace(neurons, concepts=[replace(start, steering=steering)]))
    optimizer = torch.optim.Adam([steering], _LEARNING_RATE * deviation, betas=(0.7, 0.95))
    scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: min(1, 2 * (1 - step / len(steps))))
    for targets in steps:
        scores = model.score({str(index): [target.example] for index, target in enumerate(targets)}, job.recipe)
        loss = torch.stack(list(map(compute_target_loss, scores.values(), targets, strict=True))).sum()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        scheduler.step()
        on_step(loss.item())
    return steering.detach()
