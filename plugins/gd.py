from collections.abc import Mapping

lazy from torch import Tensor

from unlearn_plugins import LossMethod, hookimpl
lazy from unlearn_plugins import Scores


class GradientDifference(LossMethod):
    """Gradient difference: raise the loss on the forget set, and lower it on the retain set."""

    name = "gd"

    def loss(self, scores: Mapping[str, Scores]) -> Tensor:
        return scores["retain"].cross_entropy.mean() - scores["forget"].cross_entropy.mean()


@hookimpl
def register_methods() -> list[type[LossMethod]]:
    return [GradientDifference]
