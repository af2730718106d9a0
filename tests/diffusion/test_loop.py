"""The U-Net training loop."""

import pytest
import torch

from unlearn_plugins.core.registry import PluginRegistry


def test_the_loop_is_adamw_with_its_schedule(harness, get_diffusion_overrides, monkeypatch):
    weight = torch.tensor([1.0], requires_grad=True)

    def erase(self, work):
        work.minimise(
            lambda _: weight.sum(),
            {"w": weight},
            steps=2,
            learning_rate=0.1,
            weight_decay=0.5,
            factor=[1, 2].__getitem__,
        )
        return {}

    monkeypatch.setattr(PluginRegistry().get_method("esd"), "erase", erase)
    assert harness.fit(*get_diffusion_overrides("esd")).read_training()["losses"] == pytest.approx([1, 0.85])
    assert weight.item() == pytest.approx(0.85 * 0.9 - 0.2)
