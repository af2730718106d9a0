"""Times SAE training against sae-lens, on the same activations. docs/benchmarks.md gives the method and the figures."""

import argparse
import json
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

from unlearn_plugins.config.loading import load_recipe
from unlearn_plugins.config.schema import Recipe, Sae
from unlearn_plugins.core.registry import PluginRegistry
from unlearn_plugins.runtime.distributed import Ranks
from unlearn_plugins.runtime.hardware import set_up_hardware
from unlearn_plugins.vlm.loading import load_model
from unlearn_plugins.vlm.sae.autoencoder import SparseAutoencoder
from unlearn_plugins.vlm.sae.buffer import ActivationBuffer
from unlearn_plugins.vlm.sae.corpus import open_corpus
from unlearn_plugins.vlm.sae.optimizer import SaeOptimizer
from unlearn_plugins.vlm.sae.quality import compute_reconstruction_metrics

HELD_OUT_BATCHES = 8


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("lens_python", help="the Python of an environment with sae-lens")
    parser.add_argument("--lens-l1", type=float, nargs="+", default=[2.0], help="on sae-lens's own scale")
    parser.add_argument(
        "--l1", type=float, nargs="+", default=[2e-5, 8e-5], help="the engine's, chosen to bracket that L0"
    )
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="recipe settings, such as data= or sae.*")
    arguments = parser.parse_args()
    recipe = load_recipe(["recipe=sauce", "dtype=float32", "sae.steps=400", *arguments.overrides])
    settings, device = recipe.sae or Sae(), set_up_hardware(recipe).local_device
    batches, held_out = collect_activations(recipe, settings)

    print("| Trainer | L1 | Tokens/s | L0 | Unexplained variance | Engine at that L0 |\n|---|---|---|---|---|---|")

    def print_row(
        name: str, l1: float, sae: SparseAutoencoder, seconds: float, curve: list[Any]
    ) -> tuple[float, float]:
        l0, error = compute_reconstruction_metrics(sae.cpu(), held_out).values()
        engine_error = (
            numpy.interp(l0, sorted(dict(curve)), [value for _, value in sorted(curve)], left=numpy.nan)
            if curve
            else None
        )
        comparison = "" if engine_error is None else f"{'at most ' * (l0 > max(curve)[0])}{engine_error:.1%}"
        speed = batches.shape[:2].numel() / seconds
        print(f"| {name} | {l1:g} | {speed:,.0f} | {l0:.0f} | {error:.1%} | {comparison} |", flush=True)
        return l0, error

    curve = [
        print_row("Engine", l1, *train_with_engine(batches, settings.model_copy(update={"l1": l1}), device), [])
        for l1 in arguments.l1
    ]
    for l1 in arguments.lens_l1:
        print_row("sae-lens", l1, *train_with_sae_lens(arguments.lens_python, batches, settings, l1, device), curve)


def collect_activations(recipe: Recipe, settings: Sae) -> tuple[Tensor, Tensor]:
    """Return training batches of shape (steps, batch, width), and held-out patches that are not among them."""
    model = load_model(recipe, set_up_hardware(recipe), PluginRegistry().get_model_families())
    assert model.activations is not None
    buffer = iter(ActivationBuffer(open_corpus(recipe, settings.data), model.activations, settings, Ranks(), 1e10))
    held_out = torch.cat([next(buffer) for _ in range(HELD_OUT_BATCHES)])
    batches = torch.stack([next(buffer) for _ in range(settings.steps)])
    return batches, held_out[~torch.isin(held_out.double().sum(1), batches.sum(2, dtype=torch.float64))]


def train_with_engine(batches: Tensor, settings: Sae, device: torch.device) -> tuple[SparseAutoencoder, float]:
    started, width = time.perf_counter(), batches.shape[2]
    sae = SparseAutoencoder(width, width * settings.expansion).to(device)
    sae.initialise(batches[0].to(device), torch.Generator().manual_seed(0))
    optimizer = SaeOptimizer(sae, settings, Ranks())
    for batch in batches:
        optimizer.step(batch)
    return sae, time.perf_counter() - started


def train_with_sae_lens(
    python: str, batches: Tensor, settings: Sae, l1: float, device: torch.device
) -> tuple[SparseAutoencoder, float]:
    with tempfile.TemporaryDirectory() as temporary:
        directory = Path(temporary)
        save_file({"batches": batches}, directory / "batches.safetensors")
        config = settings.model_dump(mode="json") | {
            "l1": l1,
            "device": str(device),
            "threads": torch.get_num_threads(),
        }
        subprocess.run(
            [python, Path(__file__).with_name("sae_lens_baseline.py"), directory, json.dumps(config)], check=True
        )
        weights = {name: weight.clone() for name, weight in load_file(directory / "sae.safetensors").items()}
        return SparseAutoencoder.from_tensors(weights), float((directory / "seconds").read_text())


if __name__ == "__main__":
    main()
