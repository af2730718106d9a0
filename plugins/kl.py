from collections.abc import Mapping
from random import Random
from typing import Literal

lazy from torch import Tensor

from unlearn_plugins import Example, LossMethod, Options, hookimpl
lazy from unlearn_plugins import Scores


class KlOptions(Options):
    tokens: Literal["answer", "text"] = "answer"
    """The tokens that the KL divergence covers. `text` includes the prompt."""


class KlMinimisation(LossMethod):
    """KL minimisation: raise the loss on the forget set, and stay near the original model on the retain set."""

    name = "kl"
    options_type = KlOptions
    reference_for = ("retain",)

    def examples(self, forget: Example, retain: Example, random: Random) -> dict[str, Example]:
        return {"forget": forget, "retain": retain.with_prompt_scored() if self.options.tokens == "text" else retain}

    def loss(self, scores: Mapping[str, Scores]) -> Tensor:
        retain = scores["retain"]
        return retain.mean_per_example(retain.compute_kl_divergence()).mean() - scores["forget"].cross_entropy.mean()


@hookimpl
def register_methods() -> list[type[LossMethod]]:
    return [KlMinimisation]
