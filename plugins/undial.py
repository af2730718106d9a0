from collections.abc import Mapping
from random import Random

from pydantic import Field

import unlearn_plugins as unlearn


class UndialOptions(unlearn.Options):
    beta: float = Field(10, gt=0, description="The amount subtracted from each label's logit in the teacher.")
    retain_weight: float = Field(0, ge=0, description="The weight of the cross-entropy on the retain set.")


class Undial(unlearn.LossMethod):
    """UNDIAL: on the forget set, imitate the original model with each true token's logit lowered."""

    name = "undial"
    options_type = UndialOptions
    reference_for = ("forget",)

    def examples(self, forget: unlearn.Example, retain: unlearn.Example, random: Random) -> dict[str, unlearn.Example]:
        return {"forget": forget, "retain": retain} if self.options.retain_weight else {"forget": forget}

    def loss(self, scores: Mapping[str, unlearn.Scores]) -> unlearn.Loss:
        forget, weight = scores["forget"], self.options.retain_weight
        reference = forget.reference.log_distribution
        teacher = reference.scatter(-1, forget.labels[:, None], -self.options.beta, reduce="add").softmax(-1)
        loss = -forget.mean_per_example((teacher * forget.log_distribution).sum(-1)).mean()
        return loss + weight * scores["retain"].cross_entropy.mean() if weight else loss


@unlearn.hookimpl
def register_methods() -> list[type[unlearn.Method]]:
    return [Undial]
