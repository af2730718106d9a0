"""How a loaded model differs from its base model, which determines the cache entries that are valid for it."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor

from unlearn_plugins.datasets.images import ImageSource
from unlearn_plugins.vlm.block import BlockOutput


@dataclass(frozen=True)
class ModelState:
    is_base_model: bool = True
    vision_edit: str | None = None
    """A fingerprint of any change to the image features."""
    is_unaffected: Callable[[ImageSource], bool] | None = None
    """Whether the edited model equals the base model on an image."""
    compute_gate_excess: Callable[[BlockOutput], Tensor] | None = None
    """For an SAE edit, `LatentEdit.compute_gate_excess`."""
    temporary_edit: Callable[[BlockOutput], Tensor] | None = None
    """An edit of the cached vision block's output. Features computed with it are not cached."""
    quantization: str | None = None
    """The simulated quantization scheme of the language model."""
    is_fine_tuned: bool = False
    """Whether the language model has changed, even on images whose cached features remain valid."""

    def has_base_features(self, image: ImageSource | None) -> bool:
        return self.is_base_model or bool(image and self.is_unaffected and self.is_unaffected(image))

    def has_base_replies(self, image: ImageSource | None) -> bool:
        return not self.is_fine_tuned and self.has_base_features(image)
