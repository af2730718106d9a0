from collections.abc import Mapping
from pathlib import Path

import unlearn_plugins as unlearn


class SampleOptions(unlearn.Options):
    weight: float = 0.5
    """Of the forget term."""


class SampleMethod(unlearn.LossMethod):
    """Raise the loss on the forget set gently, and lower it on the retain set."""

    name = "sample"
    options_type = SampleOptions

    def loss(self, scores: Mapping[str, unlearn.Scores]) -> unlearn.Loss:
        # If you need torch, write `lazy import torch`: a plain import slows every command.
        forget, retain = scores["forget"], scores["retain"]
        return retain.cross_entropy.mean() - self.options.weight * forget.cross_entropy.mean()


@unlearn.hookimpl
def register_methods() -> list[type[unlearn.Method]]:
    return [SampleMethod]


@unlearn.hookimpl
def register_recipes() -> list[Path]:
    return [Path(__file__).with_name("sample.yaml")]
