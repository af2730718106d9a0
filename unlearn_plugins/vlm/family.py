"""The description of a model architecture that the fast path needs."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, cast

import torch
from PIL.Image import Image
from torch import Tensor
from torchvision.transforms.functional import to_pil_image
from transformers.modeling_outputs import BaseModelOutputWithPooling


@dataclass(frozen=True)
class MlpPaths:
    """The module names in a vision block that ends with `states + mlp(norm(states))`. The defaults are CLIP's."""

    norm: str = "layer_norm2"
    """An attribute of the block. The others are attributes of its `mlp`."""
    input_layer: str = "fc1"
    activation: str = "activation_fn"
    multiplier_layer: str | None = None
    """In a gated MLP, the linear layer whose output multiplies the activation."""
    output_layer: str = "fc2"


class ModelFamily(ABC):
    """In all methods, `inputs` is the processor's output for one image, with the image placeholder as its text."""

    name: ClassVar[str]
    """The `model_type` in the model's config.json."""
    language_model: ClassVar[str]
    """The module path of the language model, whose linear layers get LoRA."""
    vision_tower: ClassVar[str]
    """The module path of the vision tower, whose linear layers get LoRA with `lora.vision_tower`."""
    projector: ClassVar[str]
    """The module path of the projector, whose linear layers get LoRA with `lora.projector`."""

    vision_blocks: ClassVar[str | None] = None
    """The path of the vision encoder's list of blocks. Without it, no SAE can be used."""
    vision_mlp: ClassVar[MlpPaths | None] = None
    """The modules of a vision block's MLP. Without it, no `VisionMlpMethod` can be used."""
    text_blocks: ClassVar[str | None] = None
    """The path of the language model's list of blocks, if each calls `self_attn` and then an `mlp` that processes
    tokens independently. Training then skips the MLP for unused tokens."""
    image_fusion: ClassVar[Literal["tokens", "cross_attention"] | None] = None
    """How the language model reads an image. Required to mix image and text-only rows in one forward pass.

    With `tokens`, features replace placeholder tokens, and a text-only row gets a layout whose last axis is empty.
    With `cross_attention`, a text-only row gets a zero layout and zero features, which must leave it unchanged.
    """

    @property
    def vision_encoder(self) -> str:
        """The path of the module whose forward pass runs `vision_blocks`."""
        return self.vision_tower

    def accepts(self, config: Any) -> bool:
        """Whether the family supports the model with this `config`. If not, the model uses the plain path."""
        return True

    @abstractmethod
    def tower_states(self, network: Any, inputs: Mapping[str, Tensor]) -> Tensor:
        """Run the vision tower. The projector must accept several images' states concatenated along the first axis."""

    def image_tokens(self, network: Any, inputs: Mapping[str, Tensor]) -> list[int]:
        """Return the token IDs that replace the chat template's image placeholder."""
        return inputs["input_ids"][0].tolist()

    def layout(self, network: Any, inputs: Mapping[str, Tensor]) -> Tensor:
        """Return the per-image data that `position_inputs` receives in `layouts`."""
        return torch.empty(0)

    def turn_off_tiling(self, image_processor: Any) -> None:  # noqa: B027
        """Configure `image_processor` to limit a large image's token count, for `tiling=false`."""

    def image_inputs(self, features: Tensor) -> dict[str, Any]:
        """Return the model's keyword arguments for `features`: the projector's (tokens, width) output for all rows."""
        return {"mm_encoder_outputs": {"image": BaseModelOutputWithPooling(pooler_output=cast(Any, [features]))}}

    def position_inputs(self, positions: Tensor, image_start: int, layouts: Sequence[Tensor]) -> dict[str, Any]:
        """Return the model's keyword arguments for `positions`: each token's index in its own sequence, by row."""
        return {"position_ids": positions}

    def blocks_read(self, network: Any) -> list[int]:
        """Return the indices of the vision blocks whose output reaches the language model."""
        return [-1]

    def patch_grids(self, encoder: Any, arguments: Mapping[str, Any], states: Tensor) -> list[Tensor]:
        """For each image or tile in the encoder's `arguments`, return its patches' indices in the flattened `states`.

        Each is shaped (rows, columns). By default an image is a square that follows any class token.
        """
        image_count, token_count, _ = states.shape
        side = math.isqrt(token_count)
        indices = torch.arange(image_count * token_count).view(image_count, token_count)
        return list(indices[:, -side * side :].unflatten(1, (side, side)))

    def as_seen(self, image_processor: Any, image: Image) -> Image:
        """Return the region of `image` that the last of `patch_grids` covers, after any cropping or padding."""
        pixels = image_processor([image], do_normalize=False, return_tensors="pt")["pixel_values"]
        return to_pil_image(pixels.flatten(0, -4)[-1].clamp(0, 1))
