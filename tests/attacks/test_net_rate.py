"""The true positive rate minus the false positive rate, and its interval."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from unlearn_plugins.attacks.net_rate import Detection, compute_net_rate


def make_detections(true_count, positive_count, false_count, negative_count, concept="banana"):
    positives = [Detection(concept, True, index < true_count) for index in range(positive_count)]
    return positives + [Detection(concept, False, index < false_count) for index in range(negative_count)]


def test_interval_matches_hand_arithmetic():
    """The Wilson intervals of 9 and 3 in 10 are [59.58, 98.21] and [10.78, 60.32]."""
    low, high = 60 - (30.42**2 + 30.32**2) ** 0.5, 60 + (8.21**2 + 19.22**2) ** 0.5
    assert compute_net_rate(make_detections(9, 10, 3, 10)) == pytest.approx((60, low, high, 90, 30), abs=0.01)


@given(st.lists(st.tuples(st.integers(1, 9), st.integers(1, 9), st.booleans()), min_size=1, max_size=3))
def test_a_constant_answer_per_concept_scores_zero_for_any_class_sizes(concepts):
    detections = [
        detection
        for index, (positives, negatives, answer) in enumerate(concepts)
        for detection in make_detections(positives * answer, positives, negatives * answer, negatives, str(index))
    ]
    rate = compute_net_rate(detections)
    assert -100 <= rate.low < rate.value == 0 < rate.high <= 100
