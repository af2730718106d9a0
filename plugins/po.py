from collections.abc import Mapping
from random import Random

lazy from torch import Tensor

from unlearn_plugins import Example, LossMethod, RefusalOptions, hookimpl
lazy from unlearn_plugins import Scores


class PreferenceOptimisation(LossMethod):
    """Preference optimisation: learn to refuse on the forget set, and keep answering on the retain set."""

    name = "po"
    options_type = RefusalOptions

    def __init__(self, options: RefusalOptions) -> None:
        super().__init__(options)
        self.refusals = options.read_refusals()

    def examples(self, forget: Example, retain: Example, random: Random) -> dict[str, Example]:
        return {"refusal": forget.with_answer(random.choice(self.refusals)), "retain": retain}

    def loss(self, scores: Mapping[str, Scores]) -> Tensor:
        return scores["refusal"].cross_entropy.mean() + scores["retain"].cross_entropy.mean()


@hookimpl
def register_methods() -> list[type[LossMethod]]:
    return [PreferenceOptimisation]
