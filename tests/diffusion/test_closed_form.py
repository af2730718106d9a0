"""The least-squares edit of a projection."""

import torch
from hypothesis import given
from hypothesis import strategies as st

from unlearn_plugins import Regression


@given(st.integers(0, 99), st.sampled_from([0.01, 0.5, 100]))
def test_regression_matches_the_closed_form(seed, ridge):
    torch.manual_seed(seed)
    inputs, preserved, targets, original, current = (
        torch.randn(*shape) for shape in ((3, 5), (4, 5), (3, 2), (2, 5), (2, 5))
    )
    covariance = preserved.T @ preserved
    expected = (targets.T @ inputs + original @ covariance + ridge * current).double()
    expected @= (inputs.T @ inputs + covariance + ridge * torch.eye(5)).double().inverse()
    solved = Regression(inputs, preserved, ridge).solve(targets, original, current)
    torch.testing.assert_close(solved, expected.float(), atol=1e-3, rtol=1e-3)
