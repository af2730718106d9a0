from collections.abc import Mapping
from typing import Any

from pydantic import Field

import unlearn_plugins as unlearn


class SatImpOptions(unlearn.Options):
    beta1: float = Field(4, ge=0, description="The exponent of p, which lowers the weight of forgotten tokens.")
    beta2: float = Field(0.1, ge=0, description="The exponent of 1 - p, which lowers the weight of certain tokens.")
    retain_weight: float = Field(0.1, gt=0, description="The weight of the cross-entropy on the retain set.")


class SatImp(unlearn.LossMethod):
    """SatImp: gradient difference with a saturation and an importance weight on each forget token."""

    name = "satimp"
    options_type = SatImpOptions

    def search_space(self, recipe: unlearn.Recipe) -> dict[str, list[Any]]:
        return {"options.beta1": [self.options.beta1, 1]} | super().search_space(recipe)

    def loss(self, scores: Mapping[str, unlearn.Scores]) -> unlearn.Loss:
        forget, options = scores["forget"], self.options
        probabilities = forget.token_log_probs.detach().exp()
        weights = probabilities**options.beta1 * (1 - probabilities) ** options.beta2
        forget_loss = forget.mean_per_example(weights * forget.token_log_probs).mean()
        return forget_loss + options.retain_weight * scores["retain"].cross_entropy.mean()


@unlearn.hookimpl
def register_methods() -> list[type[unlearn.Method]]:
    return [SatImp]
