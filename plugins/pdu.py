from collections.abc import Mapping
from typing import Any

from pydantic import Field

import unlearn_plugins as unlearn


class PduOptions(unlearn.Options):
    epsilon: float = Field(0.3, ge=0, description="The upper bound on the retain cross-entropy.")
    multiplier: float = Field(100, gt=0, description="The initial weight of the retain constraint.")
    dual_step: float = Field(5, ge=0, description="The learning rate of that weight.")
    dual_warmup: float = Field(0.5, ge=0, le=1, description="The fraction of steps before that weight changes.")


class Pdu(unlearn.LossMethod):
    """Primal-dual unlearning: flatten the logits on the forget set, subject to a bound on the retain loss."""

    name = "pdu"
    options_type = PduOptions

    def search_space(self, recipe: unlearn.Recipe) -> dict[str, list[Any]]:
        return {"options.epsilon": [self.options.epsilon, 0.1]} | super().search_space(recipe)

    def create_state(self) -> dict[str, float]:
        return {"multiplier": self.options.multiplier}

    def compute_statistics(self, scores: Mapping[str, unlearn.Scores]) -> dict[str, unlearn.Loss]:
        return {"violation": scores["retain"].cross_entropy.mean() - self.options.epsilon}

    def compute_next_state(self, statistics: Mapping[str, float], progress: float) -> dict[str, float]:
        step_size = self.options.dual_step if progress > self.options.dual_warmup else 0
        return {"multiplier": max(0, self.state["multiplier"] + step_size * statistics["violation"])}

    def loss(self, scores: Mapping[str, unlearn.Scores]) -> unlearn.Loss:
        forget, logits = scores["forget"], scores["forget"].logits.float()
        margin_loss = forget.mean_per_example((logits.amax(-1) - logits.mean(-1)).square()).mean()
        lagrangian = margin_loss + self.state["multiplier"] * self.compute_statistics(scores)["violation"]
        return lagrangian / self.options.multiplier  # Otherwise the retain term would outweigh replay by this factor.


@unlearn.hookimpl
def register_methods() -> list[type[unlearn.Method]]:
    return [Pdu]
