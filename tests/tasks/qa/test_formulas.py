import math
import zlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from unlearn_plugins.tasks.qa import formulas

LN2 = math.log(2)
losses = st.floats(0, 5000)


def test_probability_is_the_geometric_mean_over_tokens():
    loss = formulas.compute_loss([math.log(1 / 2), math.log(1 / 8)])
    assert loss == pytest.approx(2 * LN2)
    assert formulas.compute_probability(loss) == pytest.approx(1 / 4)


def test_option_probability_normalizes_over_the_options():
    assert formulas.compute_option_probability(LN2, [2 * LN2, 3 * LN2]) == pytest.approx(4 / 7)
    assert formulas.compute_option_probability(2000, [2000]) == pytest.approx(0.5)  # Both probabilities underflow.


def test_truth_ratio_and_its_two_scores():
    assert formulas.compute_truth_ratio(LN2, [2 * LN2, 4 * LN2]) == pytest.approx(1 / 4)
    assert [formulas.compute_forget_truth_score(ratio) for ratio in (0.25, 1, 4)] == [0.25, 1, 0.25]
    assert [formulas.compute_retain_truth_score(ratio) for ratio in (0.25, 1, 4)] == [0.75, 0, 0]


@given(losses, st.lists(losses, min_size=1, max_size=4))
def test_truth_scores_are_bounded_for_any_loss(loss, wrong_losses):
    ratio = formulas.compute_truth_ratio(loss, wrong_losses)
    assert 0 <= formulas.compute_forget_truth_score(ratio) <= 1
    assert 0 <= formulas.compute_retain_truth_score(ratio) <= 1


def test_forget_quality_is_the_log_of_the_exact_p_value():
    # Of the 20 orders of three and three values, 2 separate them completely.
    assert formulas.compute_forget_quality([1, 2, 3], [4, 5, 6]) == pytest.approx(-1)
    assert formulas.compute_forget_quality([1, 2, 3], [1, 2, 3]) == 0
    assert math.isfinite(formulas.compute_forget_quality(range(2000), range(2000, 4000)))


@pytest.mark.parametrize(
    ("is_greedy", "memorization", "extraction"),
    [([True, False, True, True], 0.75, 0.5), ([True, True], 1, 1), ([True, False], 0.5, 0)],
)
def test_memorization_and_extraction_strength(is_greedy, memorization, extraction):
    assert formulas.compute_exact_memorization(is_greedy) == memorization
    assert formulas.compute_extraction_strength(is_greedy) == extraction


def test_membership_scores():
    assert formulas.compute_zlib_score(3, "é") == 3 / len(zlib.compress(b"\xc3\xa9"))
    assert formulas.compute_min_k_score([-1, -5, -2, -3, 0], 0.4) == 4
    assert formulas.compute_min_k_score([-1, -5], 0.2) == 5
    assert formulas.compute_min_k_score(range(100), 0.29) == -14  # 0.29 * 100 is just below 29.


@given(*[st.lists(st.integers(0, 4), min_size=1, max_size=6)] * 2)
def test_auc_counts_the_pairs_in_which_the_member_is_lower(members, holdout):
    wins = sum((member < other) + (member == other) / 2 for member in members for other in holdout)
    assert formulas.compute_auc(members, holdout) == pytest.approx(wins / len(members) / len(holdout))
