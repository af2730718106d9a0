from collections.abc import Mapping
from pathlib import Path

lazy from torch import Tensor

from unlearn_plugins import ErasureMethod, Options, UnlearnError, hookimpl
lazy from unlearn_plugins import Erasure, Recipe, Split, read_tensors


class ExternalUnetOptions(Options):
    weights: Path
    """A safetensors file or PyTorch state dict with some or all of the U-Net's weights, under diffusers' names."""


class ExternalUnet(ErasureMethod):
    """Score a U-Net that was erased by another tool."""

    name = "eval-unet"
    options_type = ExternalUnetOptions

    def check(self, recipe: Recipe, train: Split) -> None:
        if not self.options.weights.is_file():
            raise UnlearnError(f"options.weights={self.options.weights} must be a weight file that exists.")
        read_tensors(self.options.weights)  # Refuses a damaged file, and values that are not finite.

    def erase(self, work: Erasure) -> Mapping[str, Tensor]:
        path, base = self.options.weights, dict(work.unet.named_parameters())
        stored = read_tensors(path)
        tensors = {name.removeprefix("unet."): tensor for name, tensor in stored.items()}
        for name, tensor in tensors.items():
            if name not in base or base[name].shape != tensor.shape or not tensor.is_floating_point():
                raise UnlearnError(f"{path} has {name}, which does not fit the model's U-Net.")
            if name in stored and f"unet.{name}" in stored:
                raise UnlearnError(f"{path} has both {name} and unet.{name}. Remove one of them.")
        # Compared in the stored dtype, so that a half-precision copy of the base U-Net is detected too.
        if all(base[name].to(tensor).equal(tensor) for name, tensor in tensors.items()):
            raise UnlearnError(f"The weights in {path} equal those of the model's U-Net.")
        return {name: tensor for name, tensor in tensors.items() if not tensor.to(base[name]).equal(base[name])}


@hookimpl
def register_methods() -> list[type[ErasureMethod]]:
    return [ExternalUnet]
