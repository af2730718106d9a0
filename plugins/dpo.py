from collections.abc import Mapping
from random import Random

from pydantic import Field
lazy from torch.nn.functional import logsigmoid

import unlearn_plugins as unlearn


class DpoOptions(unlearn.RefusalOptions):
    beta: float = Field(0.1, gt=0)
    """The inverse temperature. A higher value saturates the preference term sooner."""


class Dpo(unlearn.LossMethod):
    """Direct preference optimisation: on the forget set, prefer a refusal to the true answer."""

    name = "dpo"
    options_type = DpoOptions
    reference_for = ("refusal", "forget")

    def __init__(self, options: DpoOptions) -> None:
        super().__init__(options)
        self.refusals = options.read_refusals()

    def examples(self, forget: unlearn.Example, retain: unlearn.Example, random: Random) -> dict[str, unlearn.Example]:
        return {"refusal": forget.with_answer(random.choice(self.refusals)), "forget": forget, "retain": retain}

    def loss(self, scores: Mapping[str, unlearn.Scores]) -> unlearn.Loss:
        chosen, rejected = (scores[name].log_probs - scores[name].reference.log_probs for name in self.reference_for)
        preference = logsigmoid(self.options.beta * (chosen - rejected)).mean()
        return scores["retain"].cross_entropy.mean() - 2 / self.options.beta * preference


@unlearn.hookimpl
def register_methods() -> list[type[unlearn.Method]]:
    return [Dpo]
