"""Times an ESD-x update against a baseline loop: `python benchmarks/erasure.py [UPDATES] [SD 1.4's LATENT SIDE]`.

Both use the published settings, on the default tiny model or, given a side, on a random U-Net of SD 1.4's size.
"""

import sys
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from random_sd14 import build_random_sd14
from timing import measure_seconds

from unlearn_plugins.core.registry import PluginRegistry
from unlearn_plugins.engine.fitting import fit_artifact
from unlearn_plugins.engine.planning import make_plan
from unlearn_plugins.engine.session import Session
from unlearn_plugins.testing.settings import save_tiny_pipeline

STEPS, GUIDANCE = 50, 3


def train_baseline(pipeline: Any, frozen_unet: Any, update_count: int) -> None:
    """The denoising lengths are evenly spaced, so that a few updates have the mean cost."""
    unet, scheduler, device = pipeline.unet, pipeline.scheduler, pipeline.device
    weights = [weight.requires_grad_() for name, weight in unet.named_parameters() if "attn2" in name]
    optimizer = torch.optim.Adam(weights, 1e-5)
    concept, empty = pipeline.encode_prompt("star", device, 1, True)
    scheduler.set_timesteps(STEPS)
    for update in range(update_count):
        remaining_steps = int((update + 0.5) * STEPS / update_count)
        with torch.no_grad():
            latents = torch.randn(1, 4, unet.config.sample_size, unet.config.sample_size, device=device)
            for step in scheduler.timesteps[: STEPS - remaining_steps]:
                unguided, guided = unet(torch.cat([latents] * 2), step, torch.cat([empty, concept])).sample.chunk(2)
                latents = scheduler.step(unguided + GUIDANCE * (guided - unguided), step, latents).prev_sample
            timestep = torch.randint(
                1000 * remaining_steps // STEPS, 1000 * (remaining_steps + 1) // STEPS, (1,), device=device
            )
            target = 2 * frozen_unet(latents, timestep, empty).sample - frozen_unet(latents, timestep, concept).sample
        torch.nn.functional.mse_loss(unet(latents, timestep, concept).sample, target).backward()
        optimizer.step()
        optimizer.zero_grad()


def main(update_count: int = 64, latent_side: int = 0) -> None:
    with TemporaryDirectory() as output, TemporaryDirectory() as models:
        options = ["texts=name", "learning_rate=1e-5", f"sampling_steps={STEPS}", f"steps={update_count}"]
        settings = ["recipe=esd", "dtype=float32", f"output={output}", *(f"options.{option}" for option in options)]
        if latent_side:  # A placeholder, so that the tiny model need not be trained.
            settings.append(f"model={save_tiny_pipeline(Path(models))}")
        session = Session.open(plan := make_plan(settings, registry := PluginRegistry()), registry)
        model = plan.backend.load_model(plan.recipe, session.hardware)
        if latent_side:
            model = replace(model, network=build_random_sd14(latent_side).to(session.hardware.local_device))
        pipeline = model.copy_with_shared_weights().network
        for name, weight in pipeline.unet.named_parameters():
            if "attn2" in name:
                weight.data = weight.data.clone()
        engine, baseline = (
            measure_seconds(train, repeat_count=1) / update_count
            for train in (
                lambda: fit_artifact(session, model),
                lambda: train_baseline(pipeline, model.network.unet, update_count),
            )
        )
    print(f"Seconds per update: engine {engine:.3f}, baseline {baseline:.3f}. Ratio {baseline / engine:.1f}.")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
