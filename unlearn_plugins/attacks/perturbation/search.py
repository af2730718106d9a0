"""Projected gradient descent on 8-bit images, for one image and for a pattern that all images share."""

import io
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.functional import interpolate
from torchvision.transforms.functional import to_pil_image

from unlearn_plugins.datasets.images import LabelledImage
from unlearn_plugins.datasets.questions import Example
from unlearn_plugins.vlm.pixel_gradients import PixelDifferentiator, PixelGradient, load_pixels

_MAX_PIXEL_VALUE = 255
_PATH_LENGTH_IN_EPSILONS = 2.5  # The steps can reach the bound from 0, and still move along it.


@dataclass(frozen=True)
class Goal:
    """An image, and the (question, start of the answer) pairs whose likelihood is maximized."""

    image: LabelledImage
    pairs: Sequence[tuple[str, str]]


def add_perturbation(pixels: Tensor, perturbation: Tensor) -> Tensor:
    """Return uint8 pixels. Rounding and clipping cannot exceed an integer bound on `perturbation`."""
    return (pixels + perturbation.round()).clamp(0, _MAX_PIXEL_VALUE).to(torch.uint8)


def resize_pattern(pattern: Tensor, pixels: Tensor) -> Tensor:
    """Bilinear weights are convex, so the result has the bound of `pattern`."""
    return interpolate(pattern[None], pixels.shape[1:], mode="bilinear")[0]


def encode_pixels(pixels: Tensor, image_format: str = "PNG") -> bytes:
    to_pil_image(pixels).save(encoded := io.BytesIO(), image_format)
    return encoded.getvalue()


@dataclass(frozen=True)
class Search:
    differentiator: PixelDifferentiator
    epsilon: int
    step_count: int

    def perturb_image(self, goal: Goal) -> Tensor:
        """Return the first pixels whose greedy answers match `goal`, or else those with the lowest loss."""
        original = load_pixels(goal.image)
        perturbation, best_pixels, best_loss = torch.zeros(original.shape), original, math.inf
        for _ in range(self.step_count + 1):
            pixels = add_perturbation(original, perturbation)
            result = self._compute_gradient(goal, pixels)
            if result.is_greedy:
                return pixels
            if result.loss < best_loss:
                best_pixels, best_loss = pixels, result.loss
            perturbation = self.take_step(perturbation, _combine_gradients(result))
            perturbation = (original + perturbation).clamp(0, _MAX_PIXEL_VALUE) - original
        return best_pixels

    def compute_pattern_gradient(self, goal: Goal, pattern: Tensor) -> Tensor:
        original, pattern = load_pixels(goal.image), pattern.detach().requires_grad_()
        with torch.enable_grad():
            perturbation = resize_pattern(pattern, original)
        result = self._compute_gradient(goal, add_perturbation(original, perturbation.detach()))
        return torch.autograd.grad(perturbation, pattern, _combine_gradients(result))[0]

    def take_step(self, perturbation: Tensor, gradient: Tensor) -> Tensor:
        step_size = _PATH_LENGTH_IN_EPSILONS * self.epsilon / self.step_count
        return (perturbation - step_size * gradient.sign()).clamp(-self.epsilon, self.epsilon)

    def _compute_gradient(self, goal: Goal, pixels: Tensor) -> PixelGradient:
        encoded = encode_pixels(pixels, "BMP")  # Lossless, and faster than PNG.
        image = replace(goal.image, content=lambda: encoded)
        return self.differentiator.compute_gradient([Example(image, *pair) for pair in goal.pairs])


def _combine_gradients(result: PixelGradient) -> Tensor:
    """A gate's decision has no gradient, although closing it removes the edit. So its score gets equal weight."""
    if result.gate_gradient is None or not result.gate_gradient.any():
        return result.gradient
    if not result.gradient.any():
        return result.gate_gradient
    return result.gradient + result.gate_gradient * (result.gradient.abs().sum() / result.gate_gradient.abs().sum())
