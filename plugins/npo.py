from collections.abc import Mapping

from pydantic import Field
lazy from torch.nn.functional import logsigmoid

import unlearn_plugins as unlearn


class NpoOptions(unlearn.Options):
    beta: float = Field(0.1, gt=0)
    """The inverse temperature. A higher value saturates the forget term sooner."""


class Npo(unlearn.LossMethod):
    """Negative preference optimisation: make forget answers less likely than the original model finds them."""

    name = "npo"
    options_type = NpoOptions
    reference_for = ("forget",)

    def loss(self, scores: Mapping[str, unlearn.Scores]) -> unlearn.Loss:
        forget, beta = scores["forget"], self.options.beta
        log_prob_decrease = forget.reference.log_probs - forget.log_probs
        return scores["retain"].cross_entropy.mean() - 2 / beta * logsigmoid(beta * log_prob_decrease).mean()


@unlearn.hookimpl
def register_methods() -> list[type[unlearn.Method]]:
    return [Npo]
