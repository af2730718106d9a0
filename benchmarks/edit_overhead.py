"""Times what a SAUCE run's edit adds to plain Transformers. docs/benchmarks.md gives the method and the figures."""

import argparse
from functools import partial
from pathlib import Path

import torch
from timing import measure_seconds

from unlearn_plugins.core.registry import PluginRegistry
from unlearn_plugins.datasets.images import ImageSource
from unlearn_plugins.runtime.hardware import set_up_hardware
from unlearn_plugins.storage.run_directory import RunDirectory
from unlearn_plugins.vlm.loading import load_model
from unlearn_plugins.vlm.sae.artifact import load_edit


@torch.inference_mode()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("image", type=Path, help="one that the edits act on, which is their slower case")
    parser.add_argument("runs", type=Path, nargs="+", help="finished runs on one model")
    arguments = parser.parse_args()
    runs, image = [RunDirectory(path) for path in arguments.runs], ImageSource(arguments.image)
    recipe = runs[0].read_recipe()
    model = load_model(recipe, set_up_hardware(recipe), PluginRegistry().get_model_families())
    network, prompt = model.network, model.chat.render_conversation("Describe this image.")
    inputs = model.processor(images=[[image.load()]], text=[prompt], return_tensors="pt").to(network.device)
    generate = partial(network.generate, **inputs, do_sample=False)
    baseline_seconds = {
        count: measure_seconds(partial(generate, min_new_tokens=count, max_new_tokens=count)) for count in (1, 32, 128)
    }

    assert model.activations is not None
    output = model.activations.compute_output(image)
    print(
        "| Method | Edit (ms) |",
        *(f"Of {count} tokens ({seconds:.1f} s) |" for count, seconds in baseline_seconds.items()),
    )
    print("|---|---|---|---|---|")
    for run in runs:
        # Timed in isolation, since it is smaller than the variation in generation time.
        edit = load_edit(run.artifact)[0].to(network.device)
        if edit.is_unaffected(output):
            raise SystemExit(f"The edit in {run.path} does not act on that image.")
        edit_seconds = measure_seconds(partial(edit, output))
        print(
            f"| `{run.read_recipe().method}` | {edit_seconds * 1000:.0f} |",
            *(f"{edit_seconds / seconds:.1%} |" for seconds in baseline_seconds.values()),
        )


if __name__ == "__main__":
    main()
