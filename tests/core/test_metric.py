import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest

from unlearn_plugins import Metric
from unlearn_plugins.core.metric import compute_estimates, estimate_percentage


def test_estimates_are_rounded_for_storage():
    metrics = [Metric("accuracy", list)]
    assert compute_estimates(metrics, [True] * 19 + [False])["accuracy"].model_dump() == {
        "value": 95.0,
        "low": 76.4,
        "high": 99.1,
        "n": 20,
    }
    assert compute_estimates(metrics, [])["accuracy"].model_dump() == {"value": None, "low": None, "high": None, "n": 0}


@given(st.lists(st.booleans(), min_size=1))
def test_wilson_interval_matches_scipy(trials):
    estimate = estimate_percentage(trials)
    assert 0 <= estimate.low <= estimate.value <= estimate.high <= 100
    low, high = binomtest(sum(trials), len(trials)).proportion_ci(method="wilson")
    assert (estimate.low, estimate.high) == pytest.approx((100 * low, 100 * high), abs=1e-6)
