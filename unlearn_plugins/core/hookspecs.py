"""The hooks. An implementation declares only the arguments that it needs."""

from pathlib import Path
from typing import Any

import pluggy

lazy from unlearn_plugins.config.schema import Recipe
lazy from unlearn_plugins.core.attack import Attack
lazy from unlearn_plugins.core.backend import Backend
lazy from unlearn_plugins.core.detector import Detector
lazy from unlearn_plugins.core.judge import Judge
lazy from unlearn_plugins.core.method import Method
lazy from unlearn_plugins.core.metric import Metric
lazy from unlearn_plugins.core.task import Task

GROUP = "unlearn_plugins"
hookspec = pluggy.HookspecMarker(GROUP)
hookimpl = pluggy.HookimplMarker(GROUP)


@hookspec
def register_methods() -> list[type[Method]] | None:
    """Return method classes. The `method` key selects one by its `name`."""


@hookspec
def register_tasks() -> list[type[Task]] | None:
    """Return task classes. The `task` and `eval.tasks` keys select them by `name`."""


@hookspec
def register_attacks() -> list[type[Attack]] | None:
    """Return attack classes. The `attacks` key selects them by `name`."""


@hookspec
def register_backends() -> list[type[Backend]] | None:
    """Return backend classes. A method's `kind` selects one by its `name`."""


@hookspec
def register_recipes() -> list[Path] | None:
    """Return YAML files, which `recipe=` finds by name. The recipe with a method's name holds its defaults."""


@hookspec
def register_model_families() -> list[Any] | None:
    """Return `ModelFamily` objects. Called only when a model loads, so import torch inside the hook."""


@hookspec
def register_judges() -> list[Judge] | None:
    """Return judges. `eval.judge` selects one by its `name`."""


@hookspec
def register_detectors() -> list[Detector] | None:
    """Return detectors of concepts in generated images. `diffusion.detector` selects one by its `name`."""


@hookspec
def register_metrics() -> list[Metric] | None:
    """Return metrics of `Answer`s. Every run of the concept-vqa task reports them."""


@hookspec
def on_run_start(recipe: Recipe, directory: Path) -> None:
    """The model has loaded and the run directory exists. Also called when a run resumes or is evaluated again."""


@hookspec
def on_step(step: int, total: int, loss: float) -> None:
    """An optimizer step of the unlearning stage has finished. The first is step 1."""


@hookspec
def on_run_end(results: dict[str, Any], directory: Path) -> None:
    """`results` has been written to `results.json` in `directory`."""
