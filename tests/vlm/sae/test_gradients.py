"""The SAE's loss against manual calculations, and its sparse gradient against autograd's."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sae_fixtures import KNOWN_STATES, make_known_sae

from unlearn_plugins.vlm.sae.autoencoder import SparseAutoencoder
from unlearn_plugins.vlm.sae.gradients import compute_ghost_loss, run_dense_backward, run_sparse_backward


@pytest.mark.parametrize("run_backward", [run_dense_backward, run_sparse_backward])
def test_loss_matches_a_manual_calculation(run_backward):
    result = run_backward(make_known_sae(), KNOWN_STATES, l1=0.1)
    assert float(result.loss) == pytest.approx((1 / 5 + (1 + 4) / 2) / 4 + 0.1 * 5 / 2)
    assert result.activation_counts.tolist() == [1, 1, 0]


@given(st.integers(0, 999), st.integers(1, 40), st.floats(-30, 5))
def test_sparse_backward_matches_dense_backward(seed, token_count, bias):
    torch.manual_seed(seed)
    sae, states = SparseAutoencoder(6, 24).double(), 3 * torch.randn(token_count, 6).double()
    for weight in sae.parameters():
        weight.data.normal_()
    sae.b_enc.data += bias
    results = []
    for run_backward in (run_dense_backward, run_sparse_backward):
        results.append([*vars(run_backward(sae, states, 0.03)).values(), *(weight.grad for weight in sae.parameters())])
    torch.testing.assert_close(*results)
    torch.testing.assert_close(sae.reconstruct(states), sae.decode(sae.encode(states)))


def test_ghost_loss_equals_the_reconstruction_error_and_moves_only_dead_latents():
    sae = make_known_sae()
    residual = KNOWN_STATES - sae.decode(sae.encode(KNOWN_STATES)).detach()
    loss = compute_ghost_loss(sae, KNOWN_STATES, residual, torch.tensor([2]))
    loss.backward()
    assert loss.item() == pytest.approx((1 / 5 + 5 / 2) / 4, rel=1e-4)
    assert not sae.W_dec.grad[:2].any()
    assert sae.W_dec.grad[2, 0] > 0  # The residuals' first coordinate is negative.
