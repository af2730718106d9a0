from collections.abc import Mapping
from typing import Any, Literal

from pydantic import NonNegativeFloat, PositiveFloat
lazy import torch
lazy from torch import Tensor

from unlearn_plugins import ErasureMethod, TextOptions, hookimpl
lazy from unlearn_plugins import Erasure, Recipe, Regression


class UceOptions(TextOptions):
    guide: Literal["generic", "anchor"] = "generic"
    """The text that the concept is mapped to. `generic` is "art" for an abstract concept, else the empty prompt."""
    rows: Literal["last", "tail"] = "last"
    """The embedding rows to edit: the last token's, or that row and all later ones."""
    erase: PositiveFloat = 1
    """The regression weight of the erased texts."""
    preserve: NonNegativeFloat = 0
    """The regression weight of the retained concepts and the empty prompt."""
    ridge: NonNegativeFloat = 0.5
    """The ridge penalty on distance from the base weights."""


class Uce(ErasureMethod):
    """Unified concept editing: map the concept to another text's keys and values, in closed form."""

    name = "uce"
    options_type = UceOptions

    def search_space(self, recipe: Recipe) -> dict[str, list[Any]]:
        return {"options.preserve": [self.options.preserve, 0.1, 1, 10]}

    def erase(self, work: Erasure) -> Mapping[str, Tensor]:
        def embed_rows(text: str) -> Tensor:
            return work.embed([text])[0, work.length(text) - 2 :][: 1 if self.options.rows == "last" else None]

        options, erased, guides = self.options, [], []
        for prompt in options.chosen(work.forget):
            generic = "" if prompt.concrete else "art"
            source = embed_rows(prompt.text)
            guide = embed_rows(prompt.anchor_text if options.guide == "anchor" else generic)
            erased.append(source[: len(guide)] * options.erase**0.5)
            guides.append(guide[: len(source)] * options.erase**0.5)
        preserved = torch.cat(
            [embed_rows(text) for text in ("", *(prompt.text for prompt in options.chosen(work.retain)))]
        )
        regression = Regression(torch.cat(erased), preserved * options.preserve**0.5, options.ridge)
        return {
            name: regression.solve(torch.cat(guides) @ weight.T, weight, weight)
            for name, weight in work.trainable("kv").items()
        }


@hookimpl
def register_methods() -> list[type[ErasureMethod]]:
    return [Uce]
