"""Finds the MLPs of a model's blocks, for methods that analyze or edit their units."""

import re
from dataclasses import dataclass, replace
from typing import Any, Literal

from torch import nn

from unlearn_plugins.config.schema import Recipe
from unlearn_plugins.datasets.questions import Example
from unlearn_plugins.utils.errors import UnlearnError
from unlearn_plugins.vlm.model import VisionLanguageModel
from unlearn_plugins.vlm.scoring import Scores

_BLOCK_MLP_PATH = re.compile(r".*\.\d+\.mlp")

Tower = Literal["language", "vision"]


@dataclass(frozen=True)
class Mlp:
    layers: dict[str, nn.Linear]
    """Its linear layers by module path: any gate, then the up projection, then the output layer."""

    @property
    def output_layer(self) -> nn.Linear:
        """Its input features are the MLP's hidden units."""
        return list(self.layers.values())[-1]


def list_mlps(model: VisionLanguageModel, tower: Tower) -> list[Mlp]:
    """Return the MLP of each block of the language model or the vision encoder, in order."""
    network = model.network
    modules = set((model.language_model if tower == "language" else _get_vision_encoder(model)).modules())
    mlps = [
        Mlp({f"{path}.{name}": layer for name, layer in module.named_children() if isinstance(layer, nn.Linear)})
        for path, module in network.named_modules()
        if module in modules and _BLOCK_MLP_PATH.fullmatch(path)
    ]
    if not mlps or any(len(mlp.layers) < 2 for mlp in mlps):
        raise UnlearnError(
            f"The {tower} blocks of {network.config.model_type} do not each have an `mlp` module of linear layers."
        )
    return mlps


def score_through_tower(model: VisionLanguageModel, tower: Tower, example: Example, recipe: Recipe) -> Scores:
    """Score `example` in one unpadded row, so that hooks and gradients reach `tower`, which a cache could skip."""
    model = replace(model, family=None) if tower == "vision" else model
    return model.score({"example": [example]}, recipe)["example"]


def _get_vision_encoder(model: VisionLanguageModel) -> Any:
    if model.family:
        return model.network.get_submodule(model.family.vision_encoder)
    if (encoder := model.network.get_encoder("image")) is model.network:
        raise UnlearnError(f"Transformers finds no vision encoder in {model.network.config.model_type}.")
    return encoder
