"""Gradients of a loss with respect to an image's 8-bit pixel values, through the model's own preprocessing."""

import copy
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor
from torchvision.transforms.functional import pil_to_tensor

from unlearn_plugins.config.schema import Recipe
from unlearn_plugins.datasets.images import ImageSource
from unlearn_plugins.datasets.questions import Example
from unlearn_plugins.runtime.model_cache import copy_with_shared_weights
from unlearn_plugins.utils.errors import UnlearnError
from unlearn_plugins.vlm.block import BlockOutput, VisionBlock
from unlearn_plugins.vlm.features import FrozenParts
from unlearn_plugins.vlm.model import VisionLanguageModel
from unlearn_plugins.vlm.preprocessing import load_model_image
from unlearn_plugins.vlm.scoring import score_examples

_SAMPLE_SHAPE = (3, 224, 224)


@dataclass(frozen=True)
class PixelGradient:
    loss: float
    """The negative log-likelihood of all answers, without their end-of-turn tokens."""
    is_greedy: bool
    """Whether greedy decoding would begin with every answer."""
    gradient: Tensor
    """(3, height, width), on the CPU."""
    gate_gradient: Tensor | None
    """The gradient of the score of an SAE edit's gate. None unless the image passes a gate."""


def load_pixels(image: ImageSource) -> Tensor:
    """Return the (3, height, width) uint8 pixels that the processor receives."""
    return pil_to_tensor(load_model_image(image))


class PixelDifferentiator:
    """The forward pass uses the ordinary 8-bit preprocessing, and the backward pass its floating-point equivalent."""

    def __init__(self, model: VisionLanguageModel, recipe: Recipe) -> None:
        network = copy_with_shared_weights(model.network).requires_grad_(False)
        self._model = replace(model, network=network, frozen_parts=FrozenParts.NONE, cache=None, activations=None)
        self._recipe = recipe
        # The original may have cached its mean and deviation as inference tensors, which autograd rejects.
        self._image_processor = copy.deepcopy(model.processor.image_processor)
        self._gated_block = None
        if model.activations and model.state.compute_gate_excess:
            self._gated_block = VisionBlock(network, model.family, model.activations.block.index)

    def validate_preprocessing(self) -> None:
        self._preprocess(torch.zeros(_SAMPLE_SHAPE, requires_grad=True))

    @torch.enable_grad()
    def compute_gradient(self, examples: Sequence[Example]) -> PixelGradient:
        """All `examples` must have the same image. It makes no collective call."""
        image = examples[0].image
        assert image is not None
        pixels, model = load_pixels(image).float().requires_grad_(), self._model
        approximation, gate_excesses = self._preprocess(pixels), []

        def forward(pixel_values: Tensor, **inputs: Any) -> Any:
            zeros = (approximation - approximation.detach()).to(pixel_values)
            row_count = len(pixel_values) // len(zeros)  # Without packing, each example has a copy of the image.
            return model.network(pixel_values=pixel_values + torch.cat([zeros] * row_count), **inputs)

        def record_gate_excess(output: BlockOutput) -> Tensor:
            assert model.state.compute_gate_excess is not None
            gate_excesses.append(model.state.compute_gate_excess(output))
            return output.states

        with self._gated_block.register_edit(record_gate_excess) if self._gated_block else nullcontext():
            scores = score_examples(forward, model, {"answers": examples}, self._recipe)["answers"]
        is_answer = torch.ones_like(scores.labels, dtype=torch.bool).index_fill(0, scores.lengths.cumsum(0) - 1, False)
        loss = -scores.token_log_probs[is_answer].sum()
        gate_gradient = None
        if gate_excesses and gate_excesses[0] > 0:
            gate_gradient = _differentiate(gate_excesses[0], pixels, image, retain_graph=True)
        is_greedy = bool((scores.logits.argmax(-1) == scores.labels)[is_answer].all())
        return PixelGradient(loss.item(), is_greedy, _differentiate(loss, pixels, image), gate_gradient)

    def _preprocess(self, pixels: Tensor) -> Tensor:
        message = f"{type(self._image_processor).__name__} has no differentiable preprocessing"
        try:
            inputs = self._image_processor([[pixels]], input_data_format="channels_first", return_tensors="pt")
        except (RuntimeError, TypeError, ValueError) as error:
            raise UnlearnError(f"{message}: {error}") from error
        if not getattr(inputs.get("pixel_values"), "requires_grad", False):
            raise UnlearnError(f"{message}: no gradient reaches its pixel_values.")
        return inputs["pixel_values"]


def _differentiate(value: Tensor, pixels: Tensor, image: ImageSource, *, retain_graph: bool = False) -> Tensor:
    """A missing gradient is an error, since an attack without one would report robustness."""
    if value.requires_grad:
        (gradient,) = torch.autograd.grad(value, pixels, retain_graph=retain_graph, allow_unused=True)
        if gradient is not None and gradient.isfinite().all():
            return gradient
    raise UnlearnError(f"The model gives no finite gradient with respect to the pixels of {image.path}.")
