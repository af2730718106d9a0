"""Adds replay to a loss: the KL divergence from the base model, on its own answers about retained images and text."""

from collections.abc import Mapping
from dataclasses import replace
from random import Random

from torch import Tensor

from unlearn_plugins.core.method import Job
from unlearn_plugins.datasets.questions import Example
from unlearn_plugins.datasets.replay import OPENING, is_description, make_replay_examples, make_text_openings
from unlearn_plugins.vlm.adapter import get_frozen_parts
from unlearn_plugins.vlm.schedule import TrainingSample, create_reply_generator
from unlearn_plugins.vlm.scoring import Scores
from unlearn_plugins.vlm.text_examples import can_mix_examples, runs_same_modules
from unlearn_plugins.vlm.trainer import Objective

REPLAY_NAMES = ("<replay>", "<text replay>")
"""The names of a sample's two replay examples. A method's loss never receives them."""
# The length of a typical templated answer. A mean over a long answer would dilute the few tokens at which it can end.
_TOKENS_PER_ANSWER = 8


def compute_replay_loss(scores: Scores) -> Tensor:
    """Return the mean over examples of KL(base ‖ current), summed over tokens and divided by a constant.

    The first token decides between an answer and a refusal, so its KL is added again in full. That excludes
    descriptions, whose prompts the forget set shares: it would outweigh their forget loss.
    """
    divergences = scores.compute_kl_divergence()
    first_weights = divergences.new_tensor([not is_description(item) for item in scores.examples])
    first_divergences = divergences[scores.lengths.cumsum(0) - scores.lengths]
    return (scores.sum_per_example(divergences) / _TOKENS_PER_ANSWER + first_weights * first_divergences).mean()


def add_replay(
    objective: Objective, steps: list[list[TrainingSample]], job: Job
) -> tuple[Objective, list[list[TrainingSample]]]:
    """Return `objective` and `steps` with replay, or unchanged if `train.replay` is 0."""
    if not (weight := job.recipe.train.replay):
        return objective, steps

    def compute_loss(scores: Mapping[str, Scores]) -> Tensor:
        own_scores = {name: item for name, item in scores.items() if name not in REPLAY_NAMES}
        return objective.loss(own_scores) + weight * sum(compute_replay_loss(scores[name]) for name in REPLAY_NAMES)

    # ZeRO waits for a skipped module, and a skipped layer would renumber the hidden states.
    must_run_same_modules = objective.hidden_states or job.hardware.zero_stage is not None
    return (
        replace(objective, loss=compute_loss, reference_for=(*objective.reference_for, *REPLAY_NAMES)),
        _add_replay_examples(steps, job, must_run_same_modules=must_run_same_modules),
    )


def _add_replay_examples(
    steps: list[list[TrainingSample]], job: Job, *, must_run_same_modules: bool
) -> list[list[TrainingSample]]:
    """Give every sample its replay examples, so that the loss remains a mean over samples."""
    forget_images, retain_images = set(job.train.forget), set(job.train.retain)
    samples = [sample for step in steps for sample in step]
    # A method may omit or replace the retain image of a sample.
    fallback_images = Random(f"{job.recipe.seed}/replay images").choices(job.train.retain, k=len(samples))
    images = [
        next((item.image for item in sample.values() if item.image and item.image in retain_images), fallback)
        for sample, fallback in zip(samples, fallback_images, strict=True)
    ]
    prompts = [
        next((item.question for item in sample.values() if item.image in forget_images), "") for sample in samples
    ]
    pairs = list(zip(prompts, images, strict=True))
    generate_replies = create_reply_generator(job.model, job.recipe, "Writing replay answers")
    examples = make_replay_examples(pairs, job.replay_images, job.train, job.recipe.seed, generate_replies)
    groups = [examples, make_text_openings(len(samples), job.train, job.recipe.seed)]
    model = replace(job.model, frozen_parts=get_frozen_parts(job.recipe.lora))
    probe = Example(images[0], "?", OPENING)
    if not (runs_same_modules(model) or (not must_run_same_modules and can_mix_examples(model, probe))):
        groups = [
            [replace(item, image=item.image or image) for item, image in zip(group, images, strict=True)]
            for group in groups
        ]
    groups = [[_shorten_prompt(example, job) for example in group] for group in groups]
    additions = (dict(zip(REPLAY_NAMES, pair, strict=True)) for pair in zip(*groups, strict=True))
    return [[sample | next(additions) for sample in step] for step in steps]


def _shorten_prompt(example: Example, job: Job) -> Example:
    """Drop the last words of a prompt that exceeds `train.cutoff`. Any prompt is a valid context for the KL."""
    while " " in example.question and not job.model.chat.is_within_cutoff(example, job.recipe.train.cutoff):
        example = replace(example, question=example.question.rpartition(" ")[0])
    return example
