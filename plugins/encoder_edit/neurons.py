"""Rewrites pairs of MLP neurons, so that each adds a steering vector to the patches that a detector selects."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import linear, normalize

from unlearn_plugins import BlockOutput, UnlearnError, VisionMlp

NEURONS_PER_CONCEPT = 2
RAMP_WIDTH = 2.0
"""The interval of detector logits over which the steering rises from none to all."""
_GAIN = 16  # At this scale of the pre-activation, GELU and SiLU are close to ReLU.
_PAIR_COSINE = -0.99


@dataclass(frozen=True)
class ConceptEdit:
    detector: Tensor
    """The steering starts where the dot product of this vector with a patch's MLP input exceeds 0."""
    steering: Tensor


@dataclass(frozen=True)
class NeuronEdit:
    """The difference of a pair of neurons is `clamp(logit, 0, RAMP_WIDTH)`, which is 0 on every other patch."""

    mlp: VisionMlp
    indices: Tensor
    """The neurons to overwrite: at least `NEURONS_PER_CONCEPT` for each of `concepts`."""
    constant: Tensor
    concepts: Sequence[ConceptEdit] = ()

    def __call__(self, output: BlockOutput) -> Tensor:
        """Returns the block's output with the rewritten neurons. It is differentiable in the steering vectors."""
        assert output.mlp_inputs is not None
        inputs = output.mlp_inputs.float()
        new, old = (self._run_neurons(inputs, weights) for weights in (self._make_weights(), self._get_weights()))
        return output.states + (new - old).to(output.states.dtype)

    @torch.no_grad()
    def compute_factors(self) -> dict[nn.Linear, tuple[Tensor, Tensor]]:
        """Returns each layer's weight update as LoRA's `(up, down)` factors."""
        old, output_layer = self._get_weights(), self.mlp.output_layer
        updates = {layer: weight - old[layer] for layer, weight in self._make_weights().items()}
        selector = nn.functional.one_hot(self._used_indices, output_layer.in_features).float()
        return {
            layer: (update.T, selector) if layer is output_layer else (selector.T, update)
            for layer, update in updates.items()
        }

    @property
    def _used_indices(self) -> Tensor:
        return self.indices[: NEURONS_PER_CONCEPT * len(self.concepts)]

    def _get_bias(self, layer: nn.Linear) -> Tensor:
        bias = layer.weight.new_zeros(layer.out_features) if layer.bias is None else layer.bias
        return bias[self._used_indices].float()

    def _get_weights(self) -> dict[nn.Linear, Tensor]:
        """Each layer's weights for the neurons, shaped (neurons, width)."""
        mlp = self.mlp
        weights = {layer: layer.weight for layer in (mlp.input_layer, mlp.multiplier_layer) if layer is not None}
        weights[mlp.output_layer] = mlp.output_layer.weight.T
        return {layer: weight[self._used_indices].detach().float() for layer, weight in weights.items()}

    def _make_weights(self) -> dict[nn.Linear, Tensor]:
        mlp, constant = self.mlp, self.constant
        rows = [edit.detector - offset * constant for edit in self.concepts for offset in (0, RAMP_WIDTH)]
        columns = [sign * edit.steering for edit in self.concepts for sign in (1, -1)]
        weights = {
            mlp.input_layer: _GAIN * torch.stack(rows) - torch.outer(self._get_bias(mlp.input_layer), constant),
            mlp.output_layer: torch.stack(columns) / (_GAIN * RAMP_WIDTH),
        }
        if (multiplier := mlp.multiplier_layer) is not None:
            weights[multiplier] = torch.outer(1 - self._get_bias(multiplier), constant)
        return weights

    def _run_neurons(self, inputs: Tensor, weights: dict[nn.Linear, Tensor]) -> Tensor:
        mlp = self.mlp
        hidden = mlp.activation(linear(inputs, weights[mlp.input_layer], self._get_bias(mlp.input_layer)))
        if (multiplier := mlp.multiplier_layer) is not None:
            hidden = hidden * linear(inputs, weights[multiplier], self._get_bias(multiplier))
        return hidden @ weights[mlp.output_layer]


@torch.no_grad()
def select_neurons(mlp: VisionMlp, inputs: Tensor, count: int) -> Tensor:
    """Returns the `count` neurons that contribute least to the MLP's output on `inputs`.

    An earlier edit's neurons contribute nothing without their concept, so pairs with opposite outputs are excluded.
    """
    inputs = inputs.to(mlp.input_layer.weight.dtype)
    hidden = mlp.activation(mlp.input_layer(inputs))
    if mlp.multiplier_layer is not None:
        hidden = hidden * mlp.multiplier_layer(inputs)
    columns = mlp.output_layer.weight.float()
    directions = normalize(columns, dim=0)
    is_available = (directions.T @ directions).amin(0) > _PAIR_COSINE
    if count > (available_count := int(is_available.sum())):
        raise UnlearnError(f"encoder-edit needs {count} neurons, but the vision MLP has {available_count} available.")
    contributions = hidden.float().norm(dim=0) * columns.norm(dim=0)
    return contributions.masked_fill(~is_available, torch.inf).topk(count, largest=False).indices
