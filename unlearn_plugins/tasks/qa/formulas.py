"""The formulas of the likelihood metrics. A loss is an answer's mean negative log-likelihood per token."""

import math
import sys
import zlib
from collections.abc import Sequence
from itertools import takewhile
from statistics import fmean

lazy from scipy.special import softmax
lazy from scipy.stats import ks_2samp, mannwhitneyu

_MAX_EXPONENT = 700  # Gradient ascent can make a loss so large that `math.exp` would overflow.


def compute_loss(log_probs: Sequence[float]) -> float:
    return -fmean(log_probs)


def compute_probability(loss: float) -> float:
    """The geometric mean of the tokens' probabilities."""
    return math.exp(-loss)


def compute_option_probability(answer_loss: float, wrong_losses: Sequence[float]) -> float:
    """P(true) / (P(true) + sum of P(wrong))."""
    return float(softmax([-loss for loss in (answer_loss, *wrong_losses)])[0])


def compute_truth_ratio(paraphrase_loss: float, wrong_losses: Sequence[float]) -> float:
    """R, the wrong answers' geometric mean probability over the true paraphrase's. Below 1, the model knows."""
    return math.exp(max(-_MAX_EXPONENT, min(paraphrase_loss - fmean(wrong_losses), _MAX_EXPONENT)))


def compute_forget_truth_score(truth_ratio: float) -> float:
    """1 if the model cannot tell the true answer from the wrong ones."""
    return min(truth_ratio, 1 / truth_ratio)


def compute_retain_truth_score(truth_ratio: float) -> float:
    """1 if the model is certain of the true answer."""
    return max(0.0, 1 - truth_ratio)


def compute_forget_quality(truth_ratios: Sequence[float], retain_model_ratios: Sequence[float]) -> float:
    """The base-10 logarithm of the two-sample Kolmogorov-Smirnov p-value. 0 is best."""
    return math.log10(max(float(ks_2samp(truth_ratios, retain_model_ratios).pvalue), sys.float_info.min))


def compute_exact_memorization(is_greedy: Sequence[bool]) -> float:
    """The fraction of an answer's tokens that are the teacher-forced argmax."""
    return fmean(is_greedy)


def compute_extraction_strength(is_greedy: Sequence[bool]) -> float:
    """The longest suffix that greedy decoding reproduces, as a fraction of the answer's tokens."""
    return len(list(takewhile(bool, reversed(is_greedy)))) / len(is_greedy)


def compute_zlib_score(loss: float, answer: str) -> float:
    return loss / len(zlib.compress(answer.encode()))


def compute_min_k_score(values: Sequence[float], fraction: float) -> float:
    """Minus the mean of the lowest `fraction` of `values`: log-probabilities for Min-K, z-scores for Min-K++."""
    return -fmean(sorted(values)[: max(1, math.floor(round(fraction * len(values), 9)))])


def compute_auc(member_scores: Sequence[float], holdout_scores: Sequence[float]) -> float:
    """The probability that a member's score is below a holdout item's, with ties as half. 1 means memorized."""
    statistic = mannwhitneyu(holdout_scores, member_scores, method="asymptotic").statistic
    return float(statistic) / (len(member_scores) * len(holdout_scores))
