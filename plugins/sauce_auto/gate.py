"""Selects a concept's latents, and fits a linear classifier on them that detects the concept in an image."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

_CANDIDATE_LATENT_COUNTS = (64, 128, 256)
_FOLD_COUNT = 5
_RIDGE_PENALTY = 0.3
_HARD_POSITIVE_QUANTILE = 0.05
# The threshold is close to the negatives, because unseen positives score lower than cross-validated ones.
_THRESHOLD_MARGIN_FRACTION = 0.1


@dataclass(frozen=True)
class LinearClassifier:
    selective_latents: Tensor
    """The latents with the largest standardized mean difference between the concept and the other images."""
    latents: Tensor
    """`selective_latents` and equally many high-variance latents, which help to reject similar concepts."""
    weights: Tensor
    bias: Tensor

    def compute_scores(self, features: Tensor) -> Tensor:
        """`features` are square roots of latent means. A score is near 1 for the concept, and near 0 otherwise."""
        return features[:, self.latents] @ self.weights + self.bias


@dataclass(frozen=True)
class Gate:
    classifier: LinearClassifier
    threshold: float
    true_positive_rate: float
    """The percentage of the concept's images that pass the gate under cross-validation."""
    false_positive_rate: float
    """The maximum, over the negative groups, of the percentage of images that pass under cross-validation."""


def fit_gate(positives: Tensor, negative_groups: Sequence[Tensor], budget: float, seed: int) -> Gate:
    """Takes latent means, shaped (images, latents). The false positive rate is at most `budget` percent."""
    groups = (positives, *negative_groups)
    features, group_sizes = torch.cat(groups).sqrt(), [len(group) for group in groups]
    is_positive = torch.arange(len(features)) < len(positives)
    generator = torch.Generator().manual_seed(seed)
    folds = torch.cat([torch.randperm(size, generator=generator) % _FOLD_COUNT for size in group_sizes])
    candidates = []
    for latent_count in sorted({min(count, features.shape[1] // 2) for count in _CANDIDATE_LATENT_COUNTS}):
        scores = torch.empty(len(features))
        for fold in folds.unique():
            is_held_out = folds == fold
            classifier = _fit_classifier(features[~is_held_out], is_positive[~is_held_out], latent_count)
            scores[is_held_out] = classifier.compute_scores(features[is_held_out])
        positive_scores, *negative_scores = group_scores = scores.split(group_sizes)
        min_threshold = max(find_min_threshold(group, budget) for group in negative_scores)
        margin = float(positive_scores.quantile(_HARD_POSITIVE_QUANTILE)) - min_threshold
        candidates.append((margin, latent_count, min_threshold, group_scores))
    margin, latent_count, min_threshold, group_scores = max(candidates, key=lambda candidate: candidate[0])
    threshold = min_threshold + _THRESHOLD_MARGIN_FRACTION * max(margin, 0)
    positive_rate, *negative_rates = (100 * int((group > threshold).sum()) / len(group) for group in group_scores)
    return Gate(_fit_classifier(features, is_positive, latent_count), threshold, positive_rate, max(negative_rates))


def find_min_threshold(scores: Tensor, budget: float) -> float:
    """Returns the lowest score that at most `budget` percent of `scores` exceed."""
    max_count = min(math.floor(len(scores) * budget / 100), len(scores) - 1)
    return float(scores.sort(descending=True).values[max_count])


def _fit_classifier(features: Tensor, is_positive: Tensor, latent_count: int) -> LinearClassifier:
    """Ridge regression on `2 * latent_count` latents."""
    std = features.std(0)
    # Adding half the mean deviation prevents a rarely active latent from getting a large effect size.
    effect_sizes = (features[is_positive].mean(0) - features[~is_positive].mean(0)) / (std + std.mean() / 2)
    selective = effect_sizes.topk(latent_count).indices
    latents = torch.cat([selective, std.index_fill(0, selective, -1).topk(latent_count).indices])
    inputs, targets = features[:, latents].double(), is_positive.double()
    centred = inputs - inputs.mean(0)
    penalty = _RIDGE_PENALTY * centred.square().sum(1).mean() * torch.eye(len(latents))
    weights = torch.linalg.solve(centred.T @ centred + penalty, centred.T @ targets)
    return LinearClassifier(selective, latents, weights.float(), (targets.mean() - inputs.mean(0) @ weights).float())
