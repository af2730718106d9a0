"""Fits a linear classifier that detects a concept in single patches, from the inputs of the vision MLP."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import softplus

_EIGENVALUE_FLOOR = 0.1  # Times the median. It bounds the weights' norm, and so their rounding error in bfloat16.
_POSITIVE_WEIGHT = 0.3  # Below 1, because a forget image's background is labelled positive too.
_L2_PENALTY = 1e-3
_MAX_ITERATIONS = 30


@dataclass(frozen=True)
class Whitening:
    matrix: Tensor
    """It maps MLP inputs to coordinates whose uncentered second moment is close to the identity."""
    constant: Tensor
    """Its dot product with any input is close to 1. It replaces the bias, which a plain LoRA cannot change."""

    @classmethod
    def fit(cls, inputs: Tensor) -> Whitening:
        values, vectors = torch.linalg.eigh((inputs.T @ inputs).double() / len(inputs))
        floor = _EIGENVALUE_FLOOR * values.median().clamp(min=values.mean() / len(values))
        matrix = (vectors / (values + floor).sqrt()).float()
        constant = matrix @ (inputs.mean(0) @ matrix)
        return cls(matrix, constant / (inputs @ constant).mean())


def compute_detector_loss(positive_logits: Tensor, negative_logits: Tensor, coefficients: Tensor) -> Tensor:
    errors = _POSITIVE_WEIGHT * softplus(-positive_logits).mean() + softplus(negative_logits).mean()
    return errors + _L2_PENALTY * coefficients.square().sum()


def fit_detector(positives: Tensor, negatives: Tensor, whitening: Whitening) -> Tensor:
    """Takes (patches, width) MLP inputs, and returns the weights of a logistic regression without a bias."""
    coefficients = torch.zeros_like(whitening.constant, requires_grad=True)
    optimizer = torch.optim.LBFGS([coefficients], max_iter=_MAX_ITERATIONS, line_search_fn="strong_wolfe")

    def compute_gradient() -> Tensor:
        optimizer.zero_grad()
        weights = whitening.matrix @ coefficients
        loss = compute_detector_loss(positives @ weights, negatives @ weights, coefficients)
        loss.backward()
        return loss.detach()

    optimizer.step(compute_gradient)
    return whitening.matrix @ coefficients.detach()
