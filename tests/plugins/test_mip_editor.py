"""MIP-Editor's attribution against a manual calculation, and the rows that it trains."""

import pytest
import torch
from method_support import copy_parameters
from stub_plugins import StepObserver
from support import compute_relative_difference, read_adapter_weights
from torch import nn
from unlearn_plugins.plugins.mip_editor import MipEditor, create_row_factors
from unlearn_plugins.plugins.mip_editor.paths import find_path

from unlearn_plugins import Mlp, UnlearnError


def make_identity(size):
    layer = nn.Linear(size, size, bias=False).requires_grad_(False)
    nn.init.eye_(layer.weight)
    return layer


def list_path(compute_score, layers, step_count, unit_count=1, is_squared=False):
    path = find_path(compute_score, layers, unit_count=unit_count, step_count=step_count, is_squared=is_squared)
    return [units.tolist() for units in path]


def test_attribution_integrates_the_gradient_from_zero():
    layer = make_identity(4)

    def compute_score():
        """At scales 1/4 to 1, the derivatives sum to 5, 6, -28 and 0. At 1 alone, they are 2, 1.5, -7 and 0."""
        a, b, c, _ = layer(torch.tensor([1.0, 1.5, 7, 9]))
        return a**2 + b - c

    assert list_path(compute_score, [layer], step_count=4, unit_count=4) == [[1, 0]]
    assert list_path(compute_score, [layer], step_count=1, unit_count=4) == [[0, 1]]
    assert list_path(compute_score, [layer], step_count=4, is_squared=True) == [[2]]


def test_earlier_units_of_the_path_are_scaled_too_and_an_unused_layer_has_none():
    first, second, unused = layers = [make_identity(2) for _ in range(3)]

    def compute_score():
        """With the path's unit scaled by 1/2 and 1, c gets 1.5 and d gets 1.6. Otherwise c would get 2."""
        (a, _), (c, d) = first(torch.ones(2)), second(torch.ones(2))
        unused(torch.ones(2))
        return a * c + 0.8 * d

    assert list_path(compute_score, layers, step_count=2) == [[0], [1], []]
    assert list_path(compute_score, layers, step_count=1) == [[0], [0], []]


@pytest.mark.parametrize("is_fused", [False, True])
def test_pruning_cancels_only_the_up_projection_rows(is_fused):
    inputs = {"gate_up": nn.Linear(2, 6)} if is_fused else {"gate": nn.Linear(2, 3), "up": nn.Linear(2, 3)}
    factors = create_row_factors(Mlp(inputs | {"down": nn.Linear(3, 2)}), torch.tensor([0, 2]), prune=True)
    weights = torch.cat([layer.weight for layer in inputs.values()])
    updates = torch.cat([up @ down for up, down in factors.values()])
    assert (weights + updates).equal(weights * torch.tensor([1, 1, 1, 0, 1, 0])[:, None])
    assert torch.cat([up.sum(1) for up, _ in factors.values()]).tolist() == [1, 0, 1, 1, 0, 1]


@pytest.mark.slow
def test_only_the_input_rows_of_the_selected_units_change_also_after_a_resume(harness):
    overrides = ["recipe=mip-editor", "options.layer=0", "options.integration_steps=1", "options.units=1"]
    overrides += ["train.checkpoint_seconds=0", "train.epochs=1", "train.batch_size=4", "train.warmup=0"]
    expected = harness.fit(*overrides, "output=reference")
    with pytest.raises(KeyboardInterrupt):
        harness.run(*overrides, plugins=[StepObserver(stop_at=2)])
    run = harness.fit(*overrides)
    assert compute_relative_difference(read_adapter_weights(run), read_adapter_weights(expected)) == 0

    network = harness.load("output=base")[1].network
    before = copy_parameters(network)
    after = copy_parameters(MipEditor.merge(network, run.artifact, torch.float32))
    is_row_changed = {
        name: (after[name] != before[name]).any(1) for name in after if not after[name].equal(before[name])
    }
    gate, up = (f"model.text_model.layers.0.mlp.{name}_proj.weight" for name in ("gate", "up"))
    tower = [f"model.vision_model.encoder.layers.{index}.mlp.fc1.weight" for index in (0, 1)]
    assert set(is_row_changed) == {gate, up, *tower}
    assert is_row_changed[gate].equal(is_row_changed[up]) and 1 <= is_row_changed[up].sum() <= 12
    assert 0 < after[up][is_row_changed[up]].abs().max() < 3 * 5e-4  # Zeroed, and then three Adam steps.


def test_a_layer_past_the_last_is_rejected_before_attribution(harness):
    with pytest.raises(UnlearnError, match=r"options\.layer=7 .* last, 1"):
        harness.fit("recipe=mip-editor")
