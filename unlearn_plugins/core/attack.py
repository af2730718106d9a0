"""The contract of an attack: an attempt to recover a forgotten concept."""

from abc import abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from unlearn_plugins.config.schema import Recipe
from unlearn_plugins.core.evaluator import EvaluationContext, EvaluationResult, Evaluator
from unlearn_plugins.core.task import Task, TaskData


class Attack(Evaluator):
    """`attacks=NAME` runs it on the unlearned model and, as the control, on the base model."""

    @classmethod
    def is_enabled(cls, recipe: Recipe) -> bool:
        return cls.name in recipe.attacks

    @abstractmethod
    def run_attack(self, model: Any, task: Task, context: EvaluationContext) -> EvaluationResult:
        """Called in every process. It must not modify `model`: `context.load_model` returns copies to train."""


class StandaloneAttack(Attack):
    """Runs once on a finished run, with the base model, and keeps `context.directory` beside that run.

    The `details` of its result become its results file.
    """

    peers: Sequence[Path] = ()
    """The directories of this command's finished attacks that differ only in the run's artifact."""

    @abstractmethod
    def plan(self, task: Task, data: TaskData) -> dict[str, Any]:
        """Validates its settings, and returns the JSON values that its result depends on, besides the run."""

    @abstractmethod
    def describe_plan(self) -> list[tuple[str, str]]:
        """Labelled lines to print before it starts."""
