"""Times a run's unlearning stage for training.py, and writes its workload for trl_baseline.py."""

import json
import sys
import time
from pathlib import Path

from workload import write_workload

from unlearn_plugins import hookimpl
from unlearn_plugins.core.registry import PluginRegistry
from unlearn_plugins.engine.fitting import fit_artifact
from unlearn_plugins.engine.planning import make_plan
from unlearn_plugins.engine.session import Session
from unlearn_plugins.runtime.memory import get_peak_memory_gb


class StepTimer:
    def __init__(self) -> None:
        self.step_ends: list[float] = []

    @hookimpl
    def on_step(self) -> None:
        self.step_ends.append(time.perf_counter())


def main(directory: Path, settings: list[str]) -> None:
    timer = StepTimer()
    registry = PluginRegistry(timer)
    plan = make_plan(settings, registry)
    session = Session.open(plan, registry)
    model = plan.backend.load_model(plan.recipe, session.hardware)
    plan.directory.path.mkdir()
    started = time.perf_counter()
    fit_artifact(session, model)
    measurements = {
        "seconds": time.perf_counter() - started,
        "step_ends": timer.step_ends,
        "first_loss": plan.directory.read_training()["losses"][0],
        "memory": get_peak_memory_gb(),
    }
    (directory / "engine_training.json").write_text(json.dumps(measurements))
    write_workload(plan, model, session.hardware, directory, with_questions=False)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
