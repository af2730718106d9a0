"""SmolVLM and other Idefics3 models."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor

from unlearn_plugins.vlm.family import MlpPaths, ModelFamily


class Idefics3(ModelFamily):
    name = "idefics3"
    language_model = "model.text_model"
    vision_tower = "model.vision_model"
    projector = "model.connector"
    image_fusion = "tokens"
    text_blocks = "model.text_model.layers"
    vision_blocks = "model.vision_model.encoder.layers"
    vision_mlp = MlpPaths()

    def tower_states(self, network: Any, inputs: Mapping[str, Tensor]) -> Tensor:
        pixels, mask = inputs["pixel_values"], inputs["pixel_attention_mask"]
        return network.get_image_features(pixels, mask, return_dict=True).last_hidden_state

    def turn_off_tiling(self, image_processor: Any) -> None:
        image_processor.do_image_splitting = False


class SmolVlm2(Idefics3):
    name = "smolvlm"
