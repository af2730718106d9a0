import torch

from unlearn_plugins.config.schema import Sae
from unlearn_plugins.runtime.distributed import Ranks
from unlearn_plugins.vlm.sae.autoencoder import SparseAutoencoder
from unlearn_plugins.vlm.sae.optimizer import SaeOptimizer, compute_learning_rate


def test_ghost_gradients_reactivate_dead_latents():
    def train_and_measure_dead_fraction(dead_after):
        torch.manual_seed(0)
        sae, states = SparseAutoencoder(8, 32), torch.randn(256, 8)
        sae.initialise(states, torch.Generator().manual_seed(0))
        sae.b_enc.data[4:] = -6
        optimizer = SaeOptimizer(sae, Sae(steps=200, learning_rate=0.03, dead_after=dead_after), Ranks())
        for _ in range(200):
            optimizer.step(states)
        torch.testing.assert_close(sae.W_dec.norm(dim=1), torch.ones(32))
        return optimizer.compute_dead_fraction()

    assert train_and_measure_dead_fraction(1000) == 28 / 32
    assert train_and_measure_dead_fraction(5) < 0.5


def test_learning_rate_warms_up_and_decays_linearly():
    settings = Sae(steps=10, warmup_steps=2, decay=0.4, learning_rate=1)
    assert [compute_learning_rate(settings, step) for step in range(1, 11)] == [0.5, 1, 1, 1, 1, 1, 1, 0.75, 0.5, 0.25]
