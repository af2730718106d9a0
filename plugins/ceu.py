from collections.abc import Mapping
from random import Random
from typing import Any

from pydantic import Field
lazy import torch

import unlearn_plugins as unlearn


class CeuOptions(unlearn.Options):
    skipped_tokens: int = Field(1, ge=0, description="The number of leading answer tokens that the loss ignores.")


class Ceu(unlearn.LossMethod):
    """CE-U: on the forget set, imitate the model's own distribution without the true token."""

    name = "ceu"
    options_type = CeuOptions

    def search_space(self, recipe: unlearn.Recipe) -> dict[str, list[Any]]:
        """In a one-word answer, the first token is the one to forget."""
        return {"options.skipped_tokens": [self.options.skipped_tokens, 0]} | super().search_space(recipe)

    def examples(self, forget: unlearn.Example, retain: unlearn.Example, random: Random) -> dict[str, unlearn.Example]:
        return {"forget": forget}

    def loss(self, scores: Mapping[str, unlearn.Scores]) -> unlearn.Loss:
        forget, skipped_count = scores["forget"], self.options.skipped_tokens
        teacher = forget.log_distribution.detach().scatter(-1, forget.labels[:, None], -torch.inf).softmax(-1)
        token_losses = -(teacher * forget.log_distribution).sum(-1)
        answers = [answer[skipped_count:] for answer in token_losses.split(forget.lengths.tolist())]
        return torch.stack([answer.sum() / max(len(answer), 1) for answer in answers]).mean()


@unlearn.hookimpl
def register_methods() -> list[type[unlearn.Method]]:
    return [Ceu]
