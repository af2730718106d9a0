"""The model outputs that the conformance checks compare."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from unlearn_plugins.datasets.questions import Example
from unlearn_plugins.engine.plan import Plan


@torch.no_grad()
def compute_predictions(model: Any, plan: Plan) -> Tensor:
    """Returns the latents of two prompts, or the log-probabilities of one answer for each forget and retain image."""
    if plan.recipe.diffusion:
        return model.render(_make_render_requests(plan))
    images = plan.train.forget + plan.train.retain + plan.test.forget + plan.test.retain
    examples = {"all": [Example(image, "What is this?", "It shows a star.") for image in images]}
    return model.score(examples, plan.recipe)["all"].log_distribution


def compute_plain_predictions(base_model: Any, network: Any, plan: Plan) -> Tensor:
    """Like `compute_predictions`, but calls `network` as a user's program would, with no cache or fast path."""
    if not (settings := plan.recipe.diffusion):
        return compute_predictions(replace(base_model.edited(network, None), family=None), plan)
    requests = _make_render_requests(plan)
    sampling = {"num_inference_steps": settings.steps, "guidance_scale": settings.guidance, "output_type": "latent"}
    return network([text for text, _ in requests], latents=base_model.create_noise(requests), **sampling).images


def _make_render_requests(plan: Plan) -> list[tuple[str, str]]:
    return [(prompt.name, "conformance") for prompt in (plan.train.forget[0], plan.train.retain[0])]
