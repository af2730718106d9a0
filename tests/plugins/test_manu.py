"""MANU's scores against a manual calculation, and the weights that it prunes."""

from math import sqrt

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from method_support import copy_parameters, make_job
from oracle import build_reference_inputs
from unlearn_plugins.plugins.manu import compute_importance, compute_statistics, select_top_units

from unlearn_plugins import read_tensors


def test_statistics_are_computed_on_clamped_outputs():
    statistics = compute_statistics(torch.tensor([[[3.0, 5000], [-1, 0]]]))
    torch.testing.assert_close(statistics, torch.tensor([[2, 500], [2, 500], [sqrt(5), 1000 / sqrt(2)]]))


def test_importance_sums_the_relative_excess_over_the_retain_set():
    forget, retain = torch.tensor([[2.0, 1], [3, 0], [4, 1e-5]]), torch.tensor([[1.0, 2], [1, 1], [8, 0]])
    assert compute_importance(forget, retain).tolist() == pytest.approx([2 * (1 + 2 - 0.5), 2 * (-0.5 - 1)], abs=1e-3)


def test_units_are_ranked_across_layers():
    importances = {"a": torch.tensor([9.0, 1, 8]), "b": torch.tensor([0.0, 2, 3, 4]), "c": torch.tensor([5.0, 7, 6])}
    masks = select_top_units(importances, 0.3)
    assert {path: mask.tolist() for path, mask in masks.items()} == {
        "a": [True, False, True],
        "c": [False, True, False],
    }


@given(st.lists(st.integers(-2, 2), min_size=1, max_size=30), st.floats(0.01, 0.99))
def test_ties_do_not_change_the_number_of_pruned_units(values, fraction):
    importance = torch.tensor(values)
    mask = select_top_units({"layer": importance}, fraction)["layer"]
    assert mask.sum() == max(1, round(fraction * len(values)))
    assert (importance[~mask] <= importance[mask].min()).all()


@pytest.mark.slow
def test_the_most_important_rows_and_biases_are_zeroed(harness):
    method, job = make_job(harness, "recipe=manu", "options.blocks=1", "options.fraction=0.25")
    network = job.model.network
    mlp, outputs = network.model.vision_model.encoder.layers[-1].mlp, []
    for name in ("fc1", "fc2"):
        torch.nn.init.normal_(mlp.get_submodule(name).bias, std=0.1)
    before = copy_parameters(network)
    method.fit(job)

    @torch.no_grad()
    def compute_reference_statistics(images):
        outputs.clear()
        for image in images:
            network(**build_reference_inputs(job.model.processor, image, "?"))
        return torch.cat([torch.stack(list(map(compute_statistics, outputs[i::2]))).mean(0) for i in (0, 1)], dim=1)

    for layer in (mlp.fc1, mlp.fc2):
        layer.register_forward_hook(lambda _layer, _inputs, output: outputs.append(output))
    importance = compute_importance(*map(compute_reference_statistics, (job.train.forget, job.train.retain)))
    method.apply(network, job.artifact)
    is_zero = torch.cat([~layer.weight.any(1) & (layer.bias == 0) for layer in (mlp.fc1, mlp.fc2)])
    assert set(is_zero.nonzero()[:, 0].tolist()) == set(importance.topk((32 + 16) // 4).indices.tolist())

    masks = read_tensors(job.artifact / "pruned.safetensors")
    assert sum(mask.sum() for path, mask in masks.items() if "text_model.layers.1." in path) == (96 + 96 + 64) // 4
    for name, parameter in network.named_parameters():
        expected = before[name].clone()
        expected[masks.get(name.rpartition(".")[0], [])] = 0
        assert parameter.equal(expected), name
