"""Optimizes each latent's gamma and one steering vector by gradient descent on the model's own answers."""

from collections.abc import Callable, Mapping, Sequence
from itertools import cycle, islice

import torch
from torch import Tensor
from torch.nn.functional import softplus

from unlearn_plugins import (
    Change,
    Example,
    Job,
    LabelledImage,
    LatentEdit,
    Question,
    Scores,
    Study,
    compute_logit_margin,
    find_first_tokens,
    mask_concept_name,
)

# The training templates elicit only one-line captions.
_DESCRIPTION_PROMPT = "Write a long, detailed description of this picture."
_MAX_ANSWER_TOKENS = {"name": 10, "describe": 32}
_EPOCHS = 2
_GAMMA_LEARNING_RATE, _STEERING_LEARNING_RATE = 0.2, 0.08
_NAME_MARGIN, _YES_MARGIN = 4, 6  # The target logit gap between the top other token and the suppressed tokens.
_RETAIN_WEIGHT = 2  # The weight of the cross-entropy on a description's other tokens.


def learn_change(
    job: Job,
    study: Study,
    images: Sequence[LabelledImage],
    latents: Tensor,
    steps: int,
    on_step: Callable[[float], object],
) -> Change:
    """Takes `steps` optimizer steps of one image each. The gammas start at 0, which ablates `latents`."""
    device, tokenizer, means = job.model.network.device, job.model.processor.tokenizer, study.means(images).mean(0)
    name_tokens = find_first_tokens(tokenizer, images[0].names(), images[0].concept)
    yes_tokens = find_first_tokens(tokenizer, {"yes"}, "yes")
    targets = _generate_targets(job, images[: max(1, steps // _EPOCHS)])

    gammas = torch.zeros(len(latents), device=device, requires_grad=True)
    steering = torch.zeros_like(study.sae.b_dec, requires_grad=True)
    # Scales the learning rate so that a step moves a patch by the same fraction of its RMS deviation in any model.
    steering_scale = study.spread(images[0]) / float(means[latents].sum().clamp(min=1e-6))
    groups = [
        {"params": [gammas], "lr": _GAMMA_LEARNING_RATE},
        {"params": [steering], "lr": _STEERING_LEARNING_RATE * steering_scale},
    ]
    optimizer = torch.optim.Adam(groups, betas=(0.7, 0.95))
    scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: min(1, 2 * (1 - step / steps)))
    edit = LatentEdit(study.sae, {"": Change(latents.to(device), gammas, steering)}, keeps_error=True)
    edited_model = job.model.trying(edit)
    for examples in islice(cycle(targets), steps):
        loss = compute_forgetting_loss(edited_model.score(examples, job.recipe), name_tokens, yes_tokens)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        scheduler.step()
        gammas.data.clamp_(max=1)
        on_step(loss.item())
    final_gammas = gammas.detach().cpu()
    order = ((1 - final_gammas) * means[latents]).argsort(descending=True)
    return Change(latents[order], final_gammas[order], steering.detach().cpu())


def compute_forgetting_loss(scores: Mapping[str, Scores], name_tokens: list[int], yes_tokens: list[int]) -> Tensor:
    """Low if the model would neither confirm nor name the concept, and would describe the rest as before."""
    margins = [compute_logit_margin(scores[kind].logits, name_tokens) + _NAME_MARGIN for kind in _MAX_ANSWER_TOKENS]
    margins.append(compute_logit_margin(scores["confirm"].logits[:1], yes_tokens) + _YES_MARGIN)
    # The end-of-turn token is excluded, since a truncated description did not generate it.
    labels, log_probs = scores["describe"].labels[:-1], scores["describe"].token_log_probs[:-1]
    is_retained = ~torch.isin(labels, labels.new_tensor(name_tokens))
    retain_loss = -(log_probs * is_retained).sum() / is_retained.sum().clamp(min=1)
    return softplus(torch.stack(margins)).sum() + _RETAIN_WEIGHT * retain_loss


def _generate_targets(job: Job, images: Sequence[LabelledImage]) -> list[dict[str, list[Example]]]:
    """Generates the base model's answers to training questions, none of which the evaluation uses."""
    templated = job.examples(images)
    targets = [{"confirm": [examples["confirm"].with_answer("Yes")]} for examples in templated]
    requests = [
        (target, kind, image, question)
        for target, image, examples in zip(targets, images, templated, strict=True)
        for kind, question in (("name", examples["name"].question), ("describe", _DESCRIPTION_PROMPT))
    ]
    questions = [Question(image, question, _MAX_ANSWER_TOKENS[kind]) for _, kind, image, question in requests]
    replies = job.model.generate(questions, job.recipe.eval.batch_size, "Generating target answers")
    for (target, kind, image, question), reply in zip(requests, replies, strict=True):
        target[kind] = [Example(image, question, mask_concept_name(reply.text, image))]
    return targets
