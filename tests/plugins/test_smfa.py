"""SMFA's rule against a manual calculation, and the three adapters that it combines."""

import json
from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from method_support import copy_parameters, make_job
from safetensors.torch import save_file
from support import compute_relative_difference, read_adapter_weights
from unlearn_plugins.plugins.smfa import Smfa, sculpt_update

from unlearn_plugins import read_tensors


@pytest.mark.parametrize(
    ("k", "expected"), [(5, [8, 4, -8, 0]), (3, [0, 4, -8, 0]), (1, [0, 4, -8, 0]), (0.5, [0, 0, -8, 0])]
)
def test_only_large_entries_that_oppose_the_retain_update_are_zeroed(k, expected):
    # The norms are 12 and 6, so the first two entries are 4 and 1 times the retain update's. The third agrees with it.
    update, retain_update = torch.tensor([8.0, 4, -8, 0]), torch.tensor([-1.0, -2, -1, 30**0.5])
    assert sculpt_update(update, retain_update, k * 1.001).tolist() == expected


@given(st.integers(0, 1000), st.sampled_from([2.0**-20, 0.5, 1024]))
def test_the_rule_does_not_depend_on_either_scale(seed, scale):
    update, retain_update = torch.randn(2, 6, 6, generator=torch.Generator().manual_seed(seed))
    expected = sculpt_update(update, retain_update, 2)
    assert sculpt_update(update, scale * retain_update, 2).equal(expected)
    assert sculpt_update(scale * update, retain_update, 2).equal(scale * expected)


def test_apply_adds_the_mean_of_the_sculpted_updates(tmp_path):
    rows = {"image": [3.0, 4], "text": [6.0, 8], "retain": [-3.0, 4]}
    factors = {f"{name}/0.lora_A.weight": torch.tensor([row]) for name, row in rows.items()}
    save_file(
        factors | {f"{name}/0.lora_B.weight": torch.ones(1, 1) for name in rows}, tmp_path / "adapters.safetensors"
    )
    (tmp_path / "smfa.json").write_text(json.dumps({"format": 1, "scale": 2, "k": {"image": 0.5, "text": 2}}))
    network = torch.nn.Sequential(torch.nn.Linear(2, 1, bias=False))
    network.dtype = torch.float32
    torch.nn.init.ones_(network[0].weight)
    assert Smfa.apply(network, tmp_path)[0].weight.tolist() == [[1 + (0 + 12) / 2, 1 + (8 + 16) / 2]]


@pytest.mark.slow
def test_each_adapter_starts_from_the_base_model_and_survives_an_interruption(harness):
    overrides = ["train.epochs=1", "train.warmup=0", "train.checkpoint_seconds=0"]
    method, job = make_job(harness, "recipe=smfa", *overrides)
    before, steps = copy_parameters(job.model.network), []

    def interrupt_last_step(step, total, loss):
        steps.append((step, total))
        if len(steps) == 4:
            raise KeyboardInterrupt

    job = replace(job, on_step=interrupt_last_step)
    with pytest.raises(KeyboardInterrupt):
        method.fit(job)
    assert method.fit(job)["steps"] == method.updates(job.recipe, job.train) == 4
    assert steps == [(1, 4), (2, 4), (3, 4), (4, 4), (4, 4)]
    torch.testing.assert_close(copy_parameters(job.model.network), before, rtol=0, atol=0)

    factors = read_tensors(job.artifact / "adapters.safetensors")
    assert {key.partition("/")[0] for key in factors} == {"image", "retain"}
    image_factors = {key.replace("image/", "base_model.model."): factors[key] for key in factors if "image/" in key}
    po_factors = read_adapter_weights(harness.fit("recipe=po", *overrides, "output=po"))
    assert compute_relative_difference(image_factors, po_factors) == 0
    assert method.fit(replace(job, stop_at=2, checkpoints=harness.directory / "tuning"))["steps"] == 2
