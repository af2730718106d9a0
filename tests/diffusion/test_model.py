"""Sampling from a `DiffusionModel`."""

import torch


def test_rendering_does_not_depend_on_the_batch_or_the_cache(harness, get_diffusion_overrides):
    def load_model(*overrides):
        return harness.load(*get_diffusion_overrides("esd"), *overrides)[1]

    requests = [(text, seed) for text in ("a star", "a heart") for seed in "ab"]
    batched, cached = load_model().render(requests), load_model().render(requests[::-1]).flip(0)
    torch.testing.assert_close(
        load_model("fast.cache=false", "diffusion.batch_size=1").render(requests), batched, atol=1e-4, rtol=1e-4
    )
    assert cached.equal(batched) and len(batched.flatten(1).unique(dim=0)) == 4
