from collections.abc import Mapping
from typing import Any

from pydantic import Field

import unlearn_plugins as unlearn


class WgaOptions(unlearn.Options):
    beta: float = Field(1, ge=0, description="The exponent of a token's probability. 0 gives gradient difference.")


class Wga(unlearn.LossMethod):
    """Weighted gradient ascent: gradient difference that weights each forget token by its probability."""

    name = "wga"
    options_type = WgaOptions

    def search_space(self, recipe: unlearn.Recipe) -> dict[str, list[Any]]:
        return {"options.beta": [self.options.beta, 0.5]} | super().search_space(recipe)

    def loss(self, scores: Mapping[str, unlearn.Scores]) -> unlearn.Loss:
        forget = scores["forget"]
        weights = (self.options.beta * forget.token_log_probs.detach()).exp()
        return forget.mean_per_example(weights * forget.token_log_probs).mean() + scores["retain"].cross_entropy.mean()


@unlearn.hookimpl
def register_methods() -> list[type[unlearn.Method]]:
    return [Wga]
