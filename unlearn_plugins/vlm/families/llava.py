"""LLaVA-1.5."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from unlearn_plugins.vlm.family import MlpPaths, ModelFamily


class Llava(ModelFamily):
    name = "llava"
    language_model = "model.language_model"
    vision_tower = "model.vision_tower"
    projector = "model.multi_modal_projector"
    image_fusion = "tokens"
    text_blocks = "model.language_model.layers"
    vision_blocks = "model.vision_tower.encoder.layers"
    vision_mlp = MlpPaths()

    def accepts(self, config: Any) -> bool:
        """Pixtral also has the model type `llava`, but a different image token layout."""
        return config.vision_config.model_type != "pixtral"

    def tower_states(self, network: Any, inputs: Mapping[str, Tensor]) -> Tensor:
        layers = network.model.vision_tower(inputs["pixel_values"], output_hidden_states=True).hidden_states
        states = torch.cat([layers[index][0] for index in _get_feature_layers(network)], dim=-1)
        drops_class_token = network.config.vision_feature_select_strategy == "default"
        return states[1:] if drops_class_token else states

    def blocks_read(self, network: Any) -> list[int]:
        """Hidden state 0 is the embeddings, so hidden state n is the output of block n - 1."""
        return [index if index < 0 else index - 1 for index in _get_feature_layers(network) if index]


def _get_feature_layers(network: Any) -> list[int]:
    layers = network.config.vision_feature_layer
    return [layers] if isinstance(layers, int) else layers
