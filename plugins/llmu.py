from collections.abc import Mapping
from random import Random

import unlearn_plugins as unlearn


class Llmu(unlearn.LossMethod):
    """LLMU: gradient ascent and refusals on the forget set, and match the original model on the retain set."""

    name = "llmu"
    options_type = unlearn.RefusalOptions
    reference_for = ("retain",)

    def __init__(self, options: unlearn.RefusalOptions) -> None:
        super().__init__(options)
        self.refusals = options.read_refusals()

    def examples(self, forget: unlearn.Example, retain: unlearn.Example, random: Random) -> dict[str, unlearn.Example]:
        return {"forget": forget, "refusal": forget.with_answer(random.choice(self.refusals)), "retain": retain}

    def loss(self, scores: Mapping[str, unlearn.Scores]) -> unlearn.Loss:
        retain = scores["retain"]
        retain_kl = retain.mean_per_example(retain.compute_kl_divergence(reverse=True)).mean()
        return scores["refusal"].cross_entropy.mean() - scores["forget"].cross_entropy.mean() + retain_kl


@unlearn.hookimpl
def register_methods() -> list[type[unlearn.Method]]:
    return [Llmu]
