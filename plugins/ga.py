from collections.abc import Mapping
from random import Random

lazy from torch import Tensor

from unlearn_plugins import Example, LossMethod, hookimpl
lazy from unlearn_plugins import Scores


class GradientAscent(LossMethod):
    """Gradient ascent: raise the loss on the forget set."""

    name = "ga"

    def examples(self, forget: Example, retain: Example, random: Random) -> dict[str, Example]:
        return {"forget": forget}

    def loss(self, scores: Mapping[str, Scores]) -> Tensor:
        # The SAUCE supplement's equation 1 has no minus sign, but its text says to maximise.
        return -scores["forget"].cross_entropy.mean()


@hookimpl
def register_methods() -> list[type[LossMethod]]:
    return [GradientAscent]
