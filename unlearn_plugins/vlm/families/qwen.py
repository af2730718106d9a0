"""Qwen2.5-VL. An image's token count depends on its size, and positions have three axes."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from PIL.Image import Image
from torch import Tensor
from transformers.vision_utils import get_vision_window_index

from unlearn_plugins.vlm.family import MlpPaths, ModelFamily

_MAX_IMAGE_TOKENS = 1024  # With the published config, a phone photo takes about 16,000 tokens.


class Qwen25Vl(ModelFamily):
    name = "qwen2_5_vl"
    language_model = "model.language_model"
    vision_tower = "model.visual.blocks"
    projector = "model.visual.merger"
    image_fusion = "tokens"
    text_blocks = "model.language_model.layers"
    vision_blocks = "model.visual.blocks"
    vision_mlp = MlpPaths("norm2", "gate_proj", "act_fn", "up_proj", "down_proj")
    vision_encoder = "model.visual"

    def tower_states(self, network: Any, inputs: Mapping[str, Tensor]) -> Tensor:
        tower, grid = network.model.visual, inputs["image_grid_thw"]
        windowed_states = network.model.get_image_features(inputs["pixel_values"], grid).last_hidden_state
        return windowed_states[_get_window_indices(tower, grid)]

    def layout(self, network: Any, inputs: Mapping[str, Tensor]) -> Tensor:
        """Return the (3, tokens) positions of the image tokens, relative to the first."""
        ids = inputs["input_ids"]
        return network.model.get_rope_index(ids, torch.ones_like(ids), inputs["image_grid_thw"])[0][:, 0]

    def turn_off_tiling(self, image_processor: Any) -> None:
        pixels_per_token = (image_processor.patch_size * image_processor.merge_size) ** 2
        size = image_processor.size
        size.longest_edge = min(size.longest_edge, _MAX_IMAGE_TOKENS * pixels_per_token)

    def position_inputs(self, positions: Tensor, image_start: int, layouts: Sequence[Tensor]) -> dict[str, Any]:
        rows = []
        for offsets, grid in zip(positions.cpu() - image_start, layouts, strict=True):
            if not (token_count := grid.shape[1]):  # A text-only row.
                rows.append(offsets.expand(3, -1))
                continue
            # The text after an image continues from the image's largest position.
            text_positions = torch.where(offsets < 0, offsets, offsets - token_count + grid.max() + 1)
            is_image = (offsets >= 0) & (offsets < token_count)
            rows.append(torch.where(is_image, grid[:, offsets.clamp(0, token_count - 1)], text_positions))
        return {"position_ids": (torch.stack(rows, dim=1) + image_start).to(positions.device)}

    def patch_grids(self, encoder: Any, arguments: Mapping[str, Any], states: Tensor) -> list[Tensor]:
        sizes, merge = arguments["grid_thw"], encoder.spatial_merge_size
        images = _get_window_indices(encoder, sizes).cpu().split(sizes.prod(1).tolist())
        return [
            indices.view(-1, width // merge, merge, merge).transpose(1, 2).reshape(-1, width)
            for indices, width in zip(images, sizes[:, 2].tolist(), strict=True)
        ]

    def as_seen(self, image_processor: Any, image: Image) -> Image:
        return image


def _get_window_indices(tower: Any, sizes: Tensor) -> Tensor:
    """Return the index of each of the processor's patches after the tower has sorted them into attention windows."""
    order, _ = get_vision_window_index(sizes, tower.spatial_merge_size, tower.window_size, tower.patch_size)
    patches_per_token = tower.spatial_merge_size**2
    offsets = torch.arange(patches_per_token, device=order.device)
    return (order.argsort()[:, None] * patches_per_token + offsets).flatten()
