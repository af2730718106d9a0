"""Image features, encoded once and then read from the disk cache."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

import torch
from torch import Tensor

from unlearn_plugins.datasets.images import ImageSource
from unlearn_plugins.runtime.disk_cache import DiskCache
from unlearn_plugins.runtime.distributed import Ranks
from unlearn_plugins.utils.errors import UnlearnError
from unlearn_plugins.utils.hashing import compute_fingerprint
from unlearn_plugins.vlm.activations import Activations
from unlearn_plugins.vlm.block import BlockOutput
from unlearn_plugins.vlm.chat import Chat
from unlearn_plugins.vlm.family import ModelFamily
from unlearn_plugins.vlm.image_cache import ImageCache
from unlearn_plugins.vlm.preprocessing import process_images


class FrozenParts(StrEnum):
    """The vision modules that do not train, and whose output can therefore be cached. The values are cache keys."""

    ALL = "all"
    TOWER = "tower"
    NONE = "nothing"


@dataclass(frozen=True)
class EncodedImage:
    tokens: list[int]
    layout: Tensor
    features: Tensor
    """The output of the last frozen module."""


@dataclass(frozen=True)
class Features:
    network: Any
    processor: Any
    family: ModelFamily
    get_encoder_key: Callable[[ImageSource], str]
    """Returns a fingerprint of all that an image's features depend on: weights, preprocessing, dtype and any edit."""
    cache: DiskCache | None
    frozen_parts: FrozenParts
    activations: Activations | None = None
    """Cached block outputs, from which encoding starts instead of the pixels."""
    temporary_edit: Callable[[BlockOutput], Tensor] | None = None
    """An edit of `activations`, which is applied only while these features are computed."""

    def __getitem__(self, image: ImageSource) -> EncodedImage:
        tensors = self._image_cache[image]
        return EncodedImage(tensors["tokens"].tolist(), tensors["layout"], tensors["features"])

    def prepare(self, images: Iterable[ImageSource], label: str, ranks: Ranks) -> None:
        self._image_cache.prepare(images, label, ranks)

    def validate_mixed_rows(self) -> None:
        """Raise unless one forward pass can hold both image rows and text-only rows."""
        problem = f"{self.family.name} cannot mix image and text-only examples in one batch"
        if self.family.image_fusion is None:
            raise UnlearnError(f"{problem}: its model family does not set `image_fusion`.")
        if self.family.image_fusion == "cross_attention" and self.frozen_parts is not FrozenParts.ALL:
            raise UnlearnError(f"{problem} with lora.projector=true or lora.vision_tower=true.")

    def fill_text_rows(self, images: Sequence[EncodedImage | None]) -> list[EncodedImage]:
        """Replace each None by an empty image, as `ModelFamily.image_fusion` describes. Return [] if all are None."""
        present = list(filter(None, images))
        if len(present) in (0, len(images)):
            return present
        self.validate_mixed_rows()
        layout, features = present[0].layout, present[0].features
        if self.family.image_fusion == "tokens":
            empty = EncodedImage([], layout[..., :0], features[:0])
        else:
            empty = EncodedImage([], torch.zeros_like(layout), torch.zeros_like(features))
        return [image or empty for image in images]

    def build_position_inputs(self, positions: Tensor, chat: Chat, layouts: Sequence[Tensor]) -> dict[str, Any]:
        """Return the position keyword arguments of the forward pass. `layouts` is empty if no row has an image."""
        if not layouts:
            return {"position_ids": positions}
        return self.family.position_inputs(positions, chat.image_start, layouts)

    def build_image_inputs(
        self, sources: Iterable[ImageSource | None], images: Sequence[EncodedImage], device: torch.device
    ) -> dict[str, Any]:
        """Return the image keyword arguments of the forward pass. `images` is empty if no row has an image."""
        if not images:
            return {}
        if self.frozen_parts is FrozenParts.NONE:
            inputs = process_images(self.network, self.processor, list(filter(None, sources)))
            return {name: inputs[name] for name in self.processor.image_processor.model_input_names if name in inputs}
        features = torch.cat([image.features.to(device) for image in images])
        if self.frozen_parts is FrozenParts.TOWER:
            return {"tower_states": features}
        return self.family.image_inputs(features)

    @property
    def _image_cache(self) -> ImageCache:
        return ImageCache(self.cache, self._compute_key, self._encode)

    def _encode(self, image: ImageSource) -> dict[str, Tensor]:
        family, network, edit = self.family, self.network, self.temporary_edit
        inputs = process_images(network, self.processor, [image])
        with ExitStack() as stack, torch.set_grad_enabled(edit is not None and torch.is_grad_enabled()):
            if self.activations:
                stack.enter_context(self.activations.replay_output(image))
                if edit:
                    stack.enter_context(self.activations.block.register_edit(edit))
            states = torch.empty(0) if self.frozen_parts is FrozenParts.NONE else family.tower_states(network, inputs)
            features = _project_states(network, family, states) if self.frozen_parts is FrozenParts.ALL else states
            return {
                "tokens": torch.tensor(family.image_tokens(network, inputs)),
                "layout": family.layout(network, inputs),
                "features": features,
            }

    def _compute_key(self, image: ImageSource) -> str:
        return compute_fingerprint("features", self.get_encoder_key(image), self.frozen_parts, image.digest)


def register_tower_states_hook(network: Any, family: ModelFamily) -> None:
    """Make `network` accept `tower_states` and project them inside its forward pass, where DDP and ZeRO track it."""

    def project_argument(_: Any, args: Any, kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        if "tower_states" in kwargs:
            kwargs |= family.image_inputs(_project_states(network, family, kwargs.pop("tower_states")))
        return args, kwargs

    network.base_model.register_forward_pre_hook(project_argument, with_kwargs=True)


def _project_states(network: Any, family: ModelFamily, states: Tensor) -> Tensor:
    return network.get_submodule(family.projector)(states).flatten(0, -2)
