"""What tasks and attacks have in common."""

from abc import ABC
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Protocol

from unlearn_plugins.config.schema import Options, Recipe
from unlearn_plugins.core.metric import Metric
lazy from unlearn_plugins.core.backend import Backend
lazy from unlearn_plugins.core.detector import Detector
lazy from unlearn_plugins.core.judge import Judge
lazy from unlearn_plugins.datasets.split import Split
lazy from unlearn_plugins.runtime.hardware import Hardware


class PluginLookup(Protocol):
    """The part of the registry that tasks use."""

    def get_judge(self, name: str) -> Judge: ...

    def get_detector(self, name: str) -> Detector: ...

    def get_metrics(self) -> list[Metric]: ...


@dataclass(frozen=True, kw_only=True)
class PlanningContext:
    """What a task or an attack receives before any model loads."""

    recipe: Recipe
    registry: PluginLookup
    needs_training_data: bool = True
    needs_other_domains: bool = False
    """Whether the training split must include the domains without a forgotten concept."""
    cache: dict[Hashable, Any] = field(default_factory=dict)

    def get_cached_value[Value](self, key: Hashable, compute: Callable[[], Value]) -> Value:
        """Calls `compute` once per `key` for all runs of a command."""
        if key not in self.cache:
            self.cache[key] = compute()
        return self.cache[key]


@dataclass(frozen=True, kw_only=True)
class EvaluationContext:
    """What a task or an attack receives with a model."""

    recipe: Recipe
    hardware: Hardware
    backend: Backend
    train: Split[Any]
    test: Split[Any]
    model_name: str
    """`base`, `unlearned`, `retain`, or the name of one of a revival's fine-tuning runs."""
    load_model: Callable[[bool], Any]
    """Returns a copy that may be trained, with the run's artifact if the argument is true."""
    directory: Path
    """For checkpoints. It may not exist yet, outlives an interruption and is removed when the run ends."""
    is_validation: bool = False
    """Whether the split holds validation items, whose records and files are discarded."""
    base_samples: Sequence[Any] | None = None
    """The samples that this task or attack returned for the base model on the same split. None while the base model
    is scored, and in `job.evaluate` and a revival."""


@dataclass(frozen=True)
class EvaluationResult:
    samples: Sequence[Any]
    """The input of every metric's `trials`."""
    records: Sequence[Mapping[str, Any]] = ()
    """Rows for a JSON Lines file. Each gets a `model` key."""
    files: Mapping[str, bytes] = field(default_factory=dict)
    """By path relative to the evaluation's directory. A path must include `context.model_name`."""
    details: Mapping[str, Any] = field(default_factory=dict)
    """Stored in results.json, under the task's or attack's name and the model's."""


class Evaluator(ABC):
    name: ClassVar[str]
    backends: ClassVar[tuple[str, ...]] = ("vision-language",)
    options_type: ClassVar[type[Options]] = Options
    metrics: Sequence[Metric] = ()
    is_always_listed: ClassVar[bool] = False
    """Whether tables of the default task show its metrics as "not run" when it is disabled."""
    needs_weights: ClassVar[bool] = False
    """Whether it needs more than `model.generate`, so that a run on a model behind a server is refused early."""

    def __init__(self, options: Any, context: PlanningContext) -> None:
        """Raise `UnlearnError` here for a recipe that cannot be evaluated."""
        self.options, self.recipe, self.planning_context = options, context.recipe, context

    @classmethod
    def supports_task(cls, task: Any) -> bool:
        """Whether it can run beside the run's main `task`."""
        return True

    def get_conditions(self) -> dict[str, Any]:
        """JSON values for all that its scores depend on, besides the model, the test split, its options and its code.

        A change causes a new evaluation, and tables pool only runs with equal conditions.
        """
        return {}

    def prepare(self, model: Any) -> None:  # noqa: B027
        """Called in the main process with the base model, before anything is written."""
