from collections.abc import Mapping

from pydantic import Field
lazy from torch.nn.functional import logsigmoid

import unlearn_plugins as unlearn


class SimNpoOptions(unlearn.Options):
    beta: float = Field(4.5, gt=0, description="The inverse temperature. Higher saturates the forget term sooner.")
    delta: float = Field(0, description="The margin, in cross-entropy per token.")
    weight: float = Field(0.125, gt=0, description="The weight of the forget term.")


class SimNpo(unlearn.LossMethod):
    """SimNPO: NPO on the cross-entropy per token, with a margin in place of the original model."""

    name = "simnpo"
    options_type = SimNpoOptions

    def loss(self, scores: Mapping[str, unlearn.Scores]) -> unlearn.Loss:
        beta, excess = self.options.beta, scores["forget"].cross_entropy - self.options.delta
        forget_loss = -2 / beta * logsigmoid(beta * excess).mean()
        return self.options.weight * forget_loss + scores["retain"].cross_entropy.mean()


@unlearn.hookimpl
def register_methods() -> list[type[unlearn.Method]]:
    return [SimNpo]
