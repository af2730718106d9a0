"""An inference-time edit of a vision block's output, expressed in an SAE's latents."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace

import torch
from torch import Tensor

from unlearn_plugins.vlm.block import BlockOutput
from unlearn_plugins.vlm.sae.autoencoder import SparseAutoencoder


@dataclass(frozen=True)
class Change:
    """The edit for one concept. latents.png shows the first few of its `latents`."""

    latents: Tensor
    gammas: Tensor
    """One multiplier per latent: 1 keeps it, 0 ablates it, and a negative value reverses its direction."""
    steering: Tensor | None = None
    """A vector that is added to each patch, scaled by the sum of the activations of `latents` on that patch."""
    gate_latents: Tensor | None = None
    gate_weights: Tensor | None = None
    gate_threshold: Tensor | None = None
    """If set, an image is edited only if `sqrt(mean activation of gate_latents) @ gate_weights` exceeds it."""

    def get_tensors(self) -> dict[str, Tensor]:
        return {field.name: value for field in fields(self) if (value := getattr(self, field.name)) is not None}

    def passes_gate(self, sae: SparseAutoencoder, patches: Tensor) -> bool:
        margin = self.compute_gate_margin(sae, patches)
        return margin is None or bool(margin > 0)

    def compute_gate_margin(self, sae: SparseAutoencoder, patches: Tensor) -> Tensor | None:
        """Returns the gate's score minus its threshold, or None without a gate."""
        if self.gate_latents is None or self.gate_weights is None or self.gate_threshold is None:
            return None
        return sae.encode(patches, self.gate_latents).mean(0).sqrt() @ self.gate_weights - self.gate_threshold

    def compute_delta(self, sae: SparseAutoencoder, patches: Tensor) -> Tensor:
        codes = sae.encode(patches, self.latents)
        delta = (codes * (self.gammas - 1)) @ sae.W_dec[self.latents]
        return delta if self.steering is None else delta + codes.sum(1, keepdim=True) * self.steering


@dataclass(frozen=True)
class LatentEdit:
    sae: SparseAutoencoder
    changes: Mapping[str, Change]
    """One `Change` per concept name."""
    keeps_error: bool
    """If true, the changes are added to the block's output. If false, to the SAE's reconstruction of it."""

    def __call__(self, output: BlockOutput) -> Tensor:
        with torch.autocast(output.states.device.type, enabled=False):
            return self._apply_changes(output)

    def _apply_changes(self, output: BlockOutput) -> Tensor:
        patch_indices, edited_patches = [], []
        for grid, view in zip(output.grids, output.get_patch_states(), strict=True):
            patches = view.float()
            deltas = [change.compute_delta(self.sae, patches) for change in self._select_changes(patches)]
            if deltas or not self.keeps_error:
                patch_indices.append(grid.flatten())
                edited_patches.append(sum(deltas, patches if self.keeps_error else self.sae.reconstruct(patches)))
        states = output.states
        if not edited_patches:
            return states
        index = torch.cat(patch_indices).to(states.device)
        return states.flatten(0, -2).index_copy(0, index, torch.cat(edited_patches).to(states.dtype)).view_as(states)

    def is_unaffected(self, output: BlockOutput) -> bool:
        return self.keeps_error and not any(self._select_changes(view.float()) for view in output.get_patch_states())

    def compute_gate_excess(self, output: BlockOutput) -> Tensor:
        """Returns the sum of the positive gate margins. It is 0 if no gate is passed."""
        views = [view.float() for view in output.get_patch_states()]
        margins = (change.compute_gate_margin(self.sae, view) for view in views for change in self.changes.values())
        return sum((margin.relu() for margin in margins if margin is not None), views[0].new_zeros(()))

    def to(self, device: torch.device) -> LatentEdit:
        changes = {
            concept: Change(**{name: tensor.to(device) for name, tensor in change.get_tensors().items()})
            for concept, change in self.changes.items()
        }
        weights = {name: weight.to(device) for name, weight in self.sae.state_dict().items()}
        return replace(self, sae=SparseAutoencoder.from_tensors(weights), changes=changes)

    def prune_latents(self) -> LatentEdit:
        """Returns an equivalent edit whose SAE has only the latents that are read. A reconstruction reads all."""
        if not self.keeps_error:
            return self
        index_fields = {
            concept: {name: tensor for name, tensor in change.get_tensors().items() if name.endswith("latents")}
            for concept, change in self.changes.items()
        }
        used = torch.cat([indices for by_name in index_fields.values() for indices in by_name.values()]).unique()
        changes = {
            concept: replace(
                self.changes[concept], **{name: torch.searchsorted(used, indices) for name, indices in by_name.items()}
            )
            for concept, by_name in index_fields.items()
        }
        weights = {name: weight if name == "b_dec" else weight[used] for name, weight in self.sae.state_dict().items()}
        return replace(self, sae=SparseAutoencoder.from_tensors(weights), changes=changes)

    def _select_changes(self, patches: Tensor) -> list[Change]:
        return [change for change in self.changes.values() if change.passes_gate(self.sae, patches)]
