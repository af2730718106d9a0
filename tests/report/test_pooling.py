"""Pooled estimates, against manual calculations and simulated coverage."""

import math
from random import Random

import pytest
from synthetic_runs import make_estimate

from unlearn_plugins.core.metric import Metric
from unlearn_plugins.report.pooling import pool_estimates
from unlearn_plugins.storage.schemas import Estimate

FORGET = Metric("forget", list, group="forget").get_definition()
RETAIN = Metric("retain", list, group="retain").get_definition()
UNIT_INTERVAL = Metric("rouge", list, continuous=True, bounds=(0, 1)).get_definition()
UNBOUNDED = Metric("ratio", list, continuous=True).get_definition()


def make_interval(value, half_width):
    return Estimate(value=value, low=value - half_width, high=value + half_width, n=100)


def test_seeds_add_variance_but_no_trials():
    assert pool_estimates(FORGET, [[make_estimate(10)] * 3]) == make_estimate(10)
    pooled = pool_estimates(FORGET, [[make_estimate(9), make_estimate(10), make_estimate(11)]])
    half_width = math.hypot(50 - 29.93, 4.303 * 5 / math.sqrt(3))
    assert (pooled.low, pooled.high, pooled.n) == pytest.approx((50 - half_width, 50 + half_width, 20), abs=0.06)


def test_concepts_have_equal_weight_and_only_forget_trials_add_up():
    by_concept = [[make_estimate(2, 10)], [make_estimate(32, 40)]]
    # At 50%, the Wilson half-width is 50 z / sqrt(n + z^2). Here n is 4 / (1/10 + 1/40), or the mean of 10 and 40.
    assert pool_estimates(FORGET, by_concept) == Estimate(value=50, low=33.6, high=66.4, n=32)
    assert pool_estimates(RETAIN, by_concept) == Estimate(value=50, low=31.8, high=68.2, n=25)


def test_pooled_interval_has_nominal_coverage():
    random, probabilities, covered_count = Random(0), (0.4, 0.5, 0.6), 0
    for _ in range(1000):
        by_concept = [[make_estimate(random.binomialvariate(20, probability))] for probability in probabilities]
        pooled = pool_estimates(FORGET, by_concept)
        covered_count += pooled.low <= 50 <= pooled.high
    assert 930 <= covered_count <= 975


def test_continuous_interval_is_clipped_to_the_metric_bounds():
    seeds = [[make_interval(0.88, 0.05), make_interval(0.9, 0.05)]]
    half_width = math.hypot(0.05, 12.706 * 0.01)
    assert pool_estimates(UNIT_INTERVAL, seeds) == Estimate(value=0.89, low=round(0.89 - half_width, 3), high=1, n=100)
    assert pool_estimates(UNBOUNDED, seeds).high == round(0.89 + half_width, 3)


def test_continuous_estimate_may_be_negative():
    assert pool_estimates(UNBOUNDED, [[make_interval(-1, 0.5)] * 2]) == make_interval(-1, 0.5)


def test_wilson_interval_is_used_only_for_percentages():
    auc = Metric("auc", list, bounds=(0, 1), decimals=2).get_definition()
    assert pool_estimates(auc, [[make_interval(0.5, 0.25)] * 2]) == make_interval(0.5, 0.25)


def test_metric_without_an_interval_has_only_a_mean():
    by_concept = [[Estimate(value=1), Estimate(value=3)], [Estimate(value=6)]]
    assert pool_estimates(UNBOUNDED, by_concept) == Estimate(value=4)


def test_missing_estimate_is_not_averaged_away():
    assert pool_estimates(RETAIN, [[make_estimate(10)], [None]]) is None
    assert pool_estimates(RETAIN, [[make_estimate(10)], [make_estimate(0, 0)]]) == Estimate(value=None, n=0)
