"""A class-balanced ridge classifier, whose penalty and threshold are chosen by cross-validation."""

from dataclasses import dataclass

import torch
from torch import Tensor

_FOLD_COUNT = 5
_PENALTIES = (1, 0.1, 0.01, 0.001)  # Relative to the total variance. The strongest wins a tie.


@dataclass(frozen=True)
class LinearClassifier:
    weights: Tensor
    bias: Tensor

    def compute_scores(self, features: Tensor) -> Tensor:
        """A positive score predicts the concept."""
        return features.double() @ self.weights + self.bias


def compute_auc(scores: Tensor, is_positive: Tensor) -> float:
    """The percentage of (positive, negative) pairs that are ordered correctly. A tie counts as half."""
    negatives, positives = scores[~is_positive].sort().values, scores[is_positive]
    lower_counts = torch.searchsorted(negatives, positives) + torch.searchsorted(negatives, positives, right=True)
    return 50 * int(lower_counts.sum()) / (len(positives) * len(negatives))


def fit_classifier(features: Tensor, is_positive: Tensor) -> LinearClassifier:
    """`features` is (images, width). Each class needs two images."""
    features, folds = features.double(), torch.empty(len(features), dtype=torch.long)
    fold_count = min(_FOLD_COUNT, int(is_positive.sum()), int((~is_positive).sum()))
    for is_member in (is_positive, ~is_positive):  # Contiguous folds, since the retained concepts alternate.
        folds[is_member] = torch.arange(member_count := int(is_member.sum())) * fold_count // member_count

    def cross_validate(penalty: float) -> Tensor:
        scores = features.new_empty(len(features))
        for is_held_out in (folds == fold for fold in range(fold_count)):
            classifier = _fit_ridge(features[~is_held_out], is_positive[~is_held_out], penalty)
            scores[is_held_out] = classifier.compute_scores(features[is_held_out])
        return scores

    held_out_scores = {penalty: cross_validate(penalty) for penalty in _PENALTIES}
    penalty = max(_PENALTIES, key=lambda penalty: compute_auc(held_out_scores[penalty], is_positive))
    classifier, scores = _fit_ridge(features, is_positive, penalty), held_out_scores[penalty]
    # With more dimensions than images, unseen images score closer to the larger class than training images do.
    threshold = (scores[is_positive].mean() + scores[~is_positive].mean()) / 2
    return LinearClassifier(classifier.weights, classifier.bias - threshold)


def _fit_ridge(features: Tensor, is_positive: Tensor, penalty: float) -> LinearClassifier:
    """Weighted least squares for targets of 1 and -1 on standardized features, solved in the dual form."""
    sample_weights = torch.where(is_positive, is_positive.sum(), (~is_positive).sum()).double().reciprocal() / 2
    mean, deviation = sample_weights @ features, features.std(0)
    is_constant = (features == features[0]).all(0)
    scale = torch.where(is_constant, 0, 1 / deviation) / features.shape[1] ** 0.5
    inputs = (features - mean) * scale
    kernel = inputs @ inputs.T + torch.diag(penalty / sample_weights)
    weights = torch.linalg.solve(kernel, 2 * is_positive.double() - 1) @ inputs * scale
    return LinearClassifier(weights, -mean @ weights)
