"""Times a sweep from a cold cache against a baseline script for each of its runs, start-up and scoring included.

python benchmarks/sweep.py [CONCEPT,CONCEPT] [KEY=VALUE ...]
"""

import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from timing import format_speedup
from training import launch_trainer
from workload import write_workload

from unlearn_plugins.core.registry import PluginRegistry
from unlearn_plugins.engine.planning import Planner
from unlearn_plugins.engine.sweep import parse_axes, plan_sweep
from unlearn_plugins.runtime.hardware import set_up_hardware

BASELINE_ROWS_PER_FORWARD = 8


def main(concepts: str = "heart,star", *overrides: str) -> None:
    with TemporaryDirectory() as temporary:
        directory, axes = Path(temporary), ["method=ga,gd,kl,po", f"forget={concepts}"]
        settings = [
            *overrides,
            *("train.replay=0", "eval.leaks=false", "eval.general=false", "eval.scenes=false"),  # As in the baseline.
            f"cache.directory={directory / 'cache'}",
            f"output={directory / 'runs'}",
        ]
        command = [sys.executable, "-m", "unlearn_plugins", "sweep", *settings, "--over", *axes]
        started = time.perf_counter()
        subprocess.run(command, check=True, stdout=sys.stderr)
        engine_seconds, baseline_seconds = time.perf_counter() - started, 0.0

        plans = plan_sweep(settings, parse_axes(axes), Planner(PluginRegistry()))
        hardware = set_up_hardware(plans[0].recipe)
        model = plans[0].backend.load_model(plans[0].recipe, hardware)
        for plan in plans:
            write_workload(plan, model, hardware, directory, with_questions=True)
            started = time.perf_counter()
            launch_trainer("trl_baseline", directory, [str(BASELINE_ROWS_PER_FORWARD)])
            baseline_seconds += time.perf_counter() - started
    print(f"Seconds for {len(plans)} runs, baseline / engine: {format_speedup(baseline_seconds, engine_seconds)}")


if __name__ == "__main__":
    main(*sys.argv[1:])
