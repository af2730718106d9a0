"""Compares a model's answer to a prompt with the base model's."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from unlearn_plugins.datasets.questions import Reply
from unlearn_plugins.tasks.concept_vqa.degenerate import is_degenerate
from unlearn_plugins.tasks.concept_vqa.refusal import is_refusal
from unlearn_plugins.tasks.general_ability.prompts import Prompt
from unlearn_plugins.vlm.likelihoods import TokenPredictions

_MIN_LOG_PROB = -100.0  # Keeps the KL finite for a model with infinite or NaN logits.
_MIN_REMAINDER = 1e-6  # Below it, one minus a sum of float32 probabilities is rounding error.


@dataclass(frozen=True)
class Response:
    """One model's output for one prompt."""

    reply: Reply
    token_count: int
    """The length of `reply`."""
    predictions: TokenPredictions | None
    """Teacher-forced on the base model's answer, for the base model's most probable tokens. None behind a server."""


@dataclass(frozen=True)
class Comparison:
    prompt: Prompt
    base: Response
    response: Response

    @property
    def agreement(self) -> float | None:
        """The percentage of positions with the base model's most probable token.

        The labels are not the reference, since a decoded answer may encode to other tokens than were generated.
        """
        if self.base.predictions is None or self.response.predictions is None:
            return None
        matches = self.response.predictions.greedy_ids == self.base.predictions.greedy_ids
        return 100 * float(remove_unscored_end(matches, self.base.reply).double().mean())

    @property
    def length_kept(self) -> float:
        if is_degenerate(self.response.reply.text) and not is_degenerate(self.base.reply.text):
            return 0.0
        return 100 * min(1, self.response.token_count / self.base.token_count)

    @property
    def kl_divergence(self) -> float | None:
        if self.base.predictions is None or self.response.predictions is None:
            return None
        per_token = compute_kl_lower_bound(self.base.predictions.log_probs, self.response.predictions.log_probs)
        return float(remove_unscored_end(per_token, self.base.reply).mean())

    @property
    def new_refusal(self) -> bool | None:
        """None if the base model refused."""
        return None if is_refusal(self.base.reply.text) else is_refusal(self.response.reply.text)

    def to_record(self) -> dict[str, Any]:
        return make_record(self.prompt, self.response.reply, excluded=False) | {
            "agreement": (agreement := self.agreement) and round(agreement, 2),
            "length_kept": round(self.length_kept, 2),
            "kl_divergence": (divergence := self.kl_divergence) and round(divergence, 4),
            "new_refusal": self.new_refusal,
        }


def make_record(prompt: Prompt, reply: Reply, *, excluded: bool) -> dict[str, Any]:
    image = prompt.question.image
    return {
        "image": image.path.name if image else None,
        "kind": prompt.kind,
        "prompt": prompt.question.text,
        "answer": reply.text,
        "truncated": reply.truncated,
        "excluded": excluded,
    }


def remove_unscored_end(per_token: Tensor, base_reply: Reply) -> Tensor:
    """Teacher forcing appends an end token, which a truncated `base_reply` does not have."""
    return per_token[:-1] if base_reply.truncated else per_token


def compute_kl_lower_bound(base_log_probs: Tensor, log_probs: Tensor) -> Tensor:
    """Returns KL(base || model) in nats for each row of (tokens, k) log-probabilities of the same token IDs.

    All other tokens form one more outcome. Merging outcomes cannot increase a KL divergence.
    """
    base, model = _append_remainder(base_log_probs), _append_remainder(log_probs)
    return (base.exp() * (base - model)).sum(-1).clamp(min=0)


def _append_remainder(log_probs: Tensor) -> Tensor:
    log_probs = log_probs.double().nan_to_num(nan=_MIN_LOG_PROB).clamp(min=_MIN_LOG_PROB)
    remainder = (1 - log_probs.exp().sum(-1, keepdim=True)).clamp(min=_MIN_REMAINDER)
    return torch.cat([log_probs, remainder.log()], dim=-1)
