"""Times LoRA training against stock TRL, on the same rows. docs/benchmarks.md gives the method and the figures."""

import argparse
import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from fractions import Fraction
from itertools import pairwise
from multiprocessing import get_context
from pathlib import Path
from random import Random
from typing import Any

from PIL import Image
from random_llava import save_random_llava
from timing import format_speedup

ROWS_PER_STEP = 32
LOSS_RELATIVE_TOLERANCE = 0.02  # About five times the unit roundoff of bfloat16.
LOSS_ABSOLUTE_TOLERANCE = 0.05  # GD subtracts two losses, so its value can be near zero while its error is not.
CONCEPTS = ["banana", "carrot", "dress", "hat", "pants", "potato", "shoes", "tomato"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--methods", nargs="+", default=["ga", "gd", "kl", "po"])
    parser.add_argument("--epochs", type=int, default=8, help="at least 2; an epoch is one optimizer step")
    parser.add_argument("--llava", type=Fraction, metavar="DEPTH", help="a random LLaVA-1.5: 1 is 7B, 1/8 an eighth")
    parser.add_argument("--stock-rows", type=int, default=8, choices=[2, 4, 8, 16, 32], help="in one forward pass")
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="recipe settings for both trainers")
    arguments = parser.parse_args()
    print(f"| Method | Step (s) | {arguments.epochs} epochs from cold (s) | Tokens/s | Peak memory (GB) |")
    print("|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as model:
        overrides = [*(prepare_llava(Path(model), arguments.llava) if arguments.llava else []), *arguments.overrides]
        for method in arguments.methods:
            with tempfile.TemporaryDirectory() as temporary:
                print(
                    compare_trainers(method, arguments.epochs, arguments.stock_rows, overrides, Path(temporary)),
                    flush=True,
                )


def prepare_llava(directory: Path, depth: Fraction) -> list[str]:
    # In a separate process, so that this one holds no GPU memory.
    with ProcessPoolExecutor(1, mp_context=get_context("spawn")) as builder:
        builder.submit(save_random_llava, directory, float(depth)).result()
    return ["preset=paper-llava", f"model={directory}", "train.gradient_checkpointing=false"]


def compare_trainers(method: str, epochs: int, stock_rows: int, overrides: list[str], directory: Path) -> str:
    forget_rows = ROWS_PER_STEP if method == "ga" else ROWS_PER_STEP // 2
    write_dataset(directory / "data", images_per_concept=forget_rows // 4)
    settings = [
        *(f"recipe={method}", f"forget={CONCEPTS[0]}", f"train.epochs={epochs}", f"train.batch_size={forget_rows}"),
        *(
            f"data={directory / 'data'}",
            f"cache.directory={directory / 'cache'}",
            f"output={directory / 'run'}",
            "train.replay=0",  # The baseline has only the method's own loss.
            *overrides,
        ),
    ]
    engine = launch_trainer("engine_training", directory, settings)
    baseline = launch_trainer("trl_baseline", directory, [str(stock_rows)])
    validate_first_losses(engine["first_loss"], baseline["first_loss"])
    # Differences between step ends exclude the first step, which warms up.
    step_seconds = [
        statistics.median(end - start for start, end in pairwise(result["step_ends"])) for result in (baseline, engine)
    ]
    memory = ", ".join(f"{baseline['memory'][device]} / {size} ({device})" for device, size in engine["memory"].items())
    speeds = " / ".join(f"{baseline['tokens_per_step'] / seconds:.0f}" for seconds in step_seconds)
    total = format_speedup(baseline["seconds"], engine["seconds"])
    return f"| {method.upper()} | {format_speedup(*step_seconds)} | {total} | {speeds} | {memory} |"


def validate_first_losses(actual: float, expected: float) -> None:
    """Exit unless both trainers computed the same loss, up to the rounding error of bfloat16."""
    if not math.isclose(actual, expected, rel_tol=LOSS_RELATIVE_TOLERANCE, abs_tol=LOSS_ABSOLUTE_TOLERANCE):
        raise SystemExit(f"The workloads differ: the first loss is {actual}, and the baseline's is {expected}.")


def launch_trainer(trainer: str, directory: Path, settings: list[str]) -> dict[str, Any]:
    """Run the script `trainer` in a separate process, to isolate its peak memory. Return its measurements."""
    launcher, script = Path(sys.executable).with_name("accelerate"), Path(__file__).with_name(f"{trainer}.py")
    command = [str(launcher), "launch", "--num_processes=1", str(script), str(directory), *settings]
    one_gpu = {"CUDA_VISIBLE_DEVICES": os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]}  # TRL refuses more.
    subprocess.run(command, check=True, stdout=sys.stderr, env=os.environ | one_gpu)
    return json.loads((directory / f"{trainer}.json").read_text())


def write_dataset(directory: Path, images_per_concept: int) -> None:
    """One concept to forget and seven to retain. Image content does not affect the time."""
    for split in ("train", "test"):
        for concept in CONCEPTS:
            (directory / split / "object" / concept).mkdir(parents=True)
            for index in range(images_per_concept):
                name = f"{split}/object/{concept}/{index}.jpg"
                Image.frombytes("RGB", (4, 4), Random(name).randbytes(48)).resize((336, 336)).save(directory / name)


if __name__ == "__main__":
    main()
