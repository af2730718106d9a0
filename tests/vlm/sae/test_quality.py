import pytest
from sae_fixtures import KNOWN_STATES, make_known_sae

from unlearn_plugins.vlm.sae.quality import compute_reconstruction_metrics


def test_l0_and_unexplained_variance_match_a_manual_calculation():
    assert compute_reconstruction_metrics(make_known_sae(), KNOWN_STATES) == pytest.approx(
        {"l0": 1, "unexplained_variance": 6 / 22.5}
    )
