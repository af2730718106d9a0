"""Fits a method on the tiny model, and records its losses and its artifact's predictions."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

from torch import Tensor

from unlearn_plugins.core.hookspecs import hookimpl
from unlearn_plugins.core.method import Method
from unlearn_plugins.core.registry import PluginRegistry
from unlearn_plugins.engine.fitting import fit_artifact
from unlearn_plugins.engine.plan import Plan
from unlearn_plugins.engine.planning import make_plan
from unlearn_plugins.engine.session import Session
from unlearn_plugins.runtime.hardware import set_up_hardware
from unlearn_plugins.testing.micro_batching import record_splittable_batches
from unlearn_plugins.testing.predictions import compute_plain_predictions, compute_predictions
from unlearn_plugins.testing.settings import get_tiny_settings


@dataclass(frozen=True)
class Trial:
    plan: Plan
    losses: list[float]
    predictions: Tensor
    """The output of a freshly loaded model with the artifact applied."""
    splittable_batch_size: int | None
    """The largest batch that `train.micro_batch_size` applies to, or None if the method does not read that key."""


class TrialRunner:
    """`fit` is memoized by its arguments, and gives each trial its own run directory under `directory`."""

    def __init__(self, method: type[Method], settings: Sequence[str], directory: Path, shared_directory: Path) -> None:
        """`shared_directory` holds the tiny models, the data and the cache, which all methods reuse."""
        self.directory, self._losses = directory, list[float]()
        self._registry = PluginRegistry(self)
        self._registry.add_class(method)
        self._overrides = [
            *get_tiny_settings(method, shared_directory),
            f"cache.directory={shared_directory / 'cache'}",
            f"method={method.name}",
            *settings,
        ]
        self.fit = cache(self._run_trial)

    @hookimpl
    def on_step(self, loss: float) -> None:
        self._losses.append(loss)

    def load_base_model(self, plan: Plan) -> Any:
        model = plan.backend.load_model(plan.recipe, set_up_hardware(plan.recipe))
        return plan.backend.prepare_for_method(model, plan.method_type)

    def load_unlearned_model(self, plan: Plan, artifact: Path | None = None) -> Any:
        """Applies `artifact`, by default the plan's, through the backend, as an evaluation does."""
        artifact = artifact or plan.directory.artifact
        return plan.backend.apply_artifact(self.load_base_model(plan), plan.method_type, plan.recipe, artifact)

    def predict_on_plain_path(self, plan: Plan) -> Tensor:
        model = self.load_base_model(plan)
        return compute_plain_predictions(model, plan.method.apply(model.network, plan.directory.artifact), plan)

    def _run_trial(self, name: str, *settings: str, with_family: bool = True) -> Trial:
        output_directory = mkdtemp(prefix=name, dir=self.directory)
        plan = make_plan([*self._overrides, *settings, f"output={output_directory}"], self._registry)
        self._losses = []
        model = self.load_base_model(plan)
        compute_predictions(model, plan)  # A run evaluates the base model first, which fills the cache.
        with record_splittable_batches(plan.method) as batch_sizes:
            fit_artifact(Session.open(plan, self._registry), model if with_family else replace(model, family=None))
        predictions = compute_predictions(self.load_unlearned_model(plan), plan)
        return Trial(plan, self._losses, predictions, max(batch_sizes, default=None))


def copy_weights(model: Any) -> dict[str, Tensor]:
    return {name: tensor.detach().clone() for name, tensor in model.modules.state_dict().items()}
