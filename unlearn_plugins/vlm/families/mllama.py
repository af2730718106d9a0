"""Llama-3.2-Vision. Its text attends to the image by cross-attention, so a packed row shares keys and values."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from PIL.Image import Image
from torch import Tensor
from torchvision.transforms.functional import to_pil_image
from torchvision.utils import make_grid
from transformers.models.mllama.image_processing_mllama import get_all_supported_aspect_ratios

from unlearn_plugins.vlm.family import MlpPaths, ModelFamily


class Mllama(ModelFamily):
    name = "mllama"
    language_model = "model.language_model"
    vision_tower = "model.vision_model"
    projector = "model.multi_modal_projector"
    image_fusion = "cross_attention"
    text_blocks = "model.language_model.layers"
    vision_blocks = "model.vision_model.transformer.layers"
    vision_mlp = MlpPaths(norm="post_attention_layernorm")

    def tower_states(self, network: Any, inputs: Mapping[str, Tensor]) -> Tensor:
        # Padding tiles are kept: the text before the image attends to them.
        pixels = {name: inputs[name] for name in ("pixel_values", "aspect_ratio_ids", "aspect_ratio_mask")}
        return network.model.vision_model(**pixels).last_hidden_state.flatten(0, -2)

    def image_tokens(self, network: Any, inputs: Mapping[str, Tensor]) -> list[int]:
        """The processor adds a BOS token to the placeholder, so `inputs` cannot be used."""
        return [network.config.image_token_id]

    def layout(self, network: Any, inputs: Mapping[str, Tensor]) -> Tensor:
        """Return the mask of the tiles that are not padding."""
        return inputs["aspect_ratio_mask"][0]

    def image_inputs(self, features: Tensor) -> dict[str, Any]:
        return {"cross_attention_states": features}

    def position_inputs(self, positions: Tensor, image_start: int, layouts: Sequence[Tensor]) -> dict[str, Any]:
        can_attend, tile_masks = positions >= image_start, torch.stack(list(layouts)).to(positions.device)
        return {"position_ids": positions, "cross_attention_mask": can_attend[:, :, None, None] * tile_masks[:, None]}

    def blocks_read(self, network: Any) -> list[int]:
        return [*network.model.vision_model.intermediate_layers_indices, -1]

    def patch_grids(self, encoder: Any, arguments: Mapping[str, Any], states: Tensor) -> list[Tensor]:
        """An image's non-padding tiles form one grid. Each tile starts with a class token and ends with padding."""
        config, grids = encoder.config, []
        side = config.image_size // config.patch_size
        indices = torch.arange(states.shape[:2].numel()).view(len(states), config.max_num_tiles, -1)
        for tiles, ratio_id in zip(indices, arguments["aspect_ratio_ids"].flatten().tolist(), strict=True):
            if ratio_id:  # ID 0 marks a padding image.
                row_count, column_count = config.supported_aspect_ratios[ratio_id - 1]
                patches = tiles[: row_count * column_count, 1 : 1 + side * side].reshape(
                    row_count, column_count, side, side
                )
                grids.append(patches.transpose(1, 2).reshape(row_count * side, column_count * side))
        return grids

    def as_seen(self, image_processor: Any, image: Image) -> Image:
        inputs = image_processor([image], do_normalize=False, return_tensors="pt")
        shapes = get_all_supported_aspect_ratios(image_processor.max_image_tiles)
        row_count, column_count = shapes[int(inputs["aspect_ratio_ids"]) - 1]
        tiles = inputs["pixel_values"][0, 0, : row_count * column_count]
        return to_pil_image(make_grid(tiles, column_count, padding=0).clamp(0, 1))
