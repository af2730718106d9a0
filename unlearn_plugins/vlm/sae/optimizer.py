"""The SAE's optimizer step, data-parallel across processes."""

import math
from typing import Any

import torch
from torch import Tensor

from unlearn_plugins.config.schema import Sae
from unlearn_plugins.runtime.distributed import Ranks
from unlearn_plugins.vlm.sae.autoencoder import SparseAutoencoder
from unlearn_plugins.vlm.sae.gradients import compute_ghost_loss, run_backward


class SaeOptimizer:
    def __init__(self, sae: SparseAutoencoder, settings: Sae, ranks: Ranks) -> None:
        self.sae, self._settings, self._ranks = sae, settings, ranks
        self._adam = torch.optim.Adam(sae.parameters(), fused=True)
        self._last_active_step = torch.zeros(sae.latents, dtype=torch.long, device=sae.b_enc.device)
        self._density = 0.0
        self.steps = 0

    def step(self, batch: Tensor) -> float:
        """Every process passes the whole batch, and computes the gradient of its shard. Returns the loss."""
        sae, settings, ranks = self.sae, self._settings, self._ranks
        states = batch.tensor_split(ranks.count)[ranks.index].to(sae.b_dec)
        result = run_backward(sae, states, settings.l1, self._density)
        dead_latents = (self.steps - self._last_active_step >= settings.dead_after).nonzero()[:, 0]
        if len(dead_latents):
            compute_ghost_loss(sae, states, result.residual, dead_latents).backward()
        if ranks.count > 1:
            for mean in (result.loss, *(weight.grad for weight in sae.parameters())):
                assert mean is not None
                torch.distributed.all_reduce(mean.mul_(len(states) / len(batch)))
            torch.distributed.all_reduce(result.activation_counts)

        self.steps += 1
        self._adam.param_groups[0]["lr"] = compute_learning_rate(settings, self.steps)
        sae.remove_radial_gradient()
        self._adam.step()
        sae.normalise_decoder()
        self._last_active_step[result.activation_counts > 0] = self.steps
        self._density = float(result.activation_counts.sum()) / (len(batch) * sae.latents)
        return float(result.loss)

    def compute_dead_fraction(self) -> float:
        """The fraction of latents inactive for `sae.dead_after` steps, or for a quarter of all steps if fewer."""
        window = min(self._settings.dead_after, math.ceil(self.steps / 4))
        return float((self.steps - self._last_active_step >= window).float().mean())

    def state_dict(self) -> dict[str, Any]:
        counters = {"last_fired": self._last_active_step, "density": self._density, "steps": self.steps}
        return {"sae": self.sae.state_dict(), "adam": self._adam.state_dict(), **counters}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.sae.load_state_dict(state["sae"])
        self._adam.load_state_dict(state["adam"])
        self._last_active_step.copy_(state["last_fired"])
        self._density, self.steps = state["density"], state["steps"]


def compute_learning_rate(settings: Sae, step: int) -> float:
    """A warmup-stable-decay schedule with linear ramps. `step` starts at 1."""
    warmup_factor = step / max(settings.warmup_steps, 1)
    decay_factor = (settings.steps - step + 1) / max(settings.decay * settings.steps, 1)
    return settings.learning_rate * min(warmup_factor, 1, decay_factor)
