"""A run's stages, with all that is known about them before a model loads."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from unlearn_plugins.config.schema import Endpoint, Recipe
from unlearn_plugins.config.server import get_server_settings
from unlearn_plugins.core.attack import StandaloneAttack
from unlearn_plugins.core.backend import Backend
from unlearn_plugins.core.method import Method
from unlearn_plugins.core.task import Task, TaskData
from unlearn_plugins.engine.evaluators import EvaluationPlan
from unlearn_plugins.storage.attack_directory import AttackDirectory
from unlearn_plugins.storage.evaluation_directory import EvaluationDirectory
from unlearn_plugins.storage.migrations import has_equivalent_conditions
from unlearn_plugins.storage.run_directory import RunDirectory
lazy from unlearn_plugins.datasets.questions import Example
lazy from unlearn_plugins.datasets.split import Split
lazy from unlearn_plugins.runtime.chat_client import ChatClient


@dataclass(frozen=True, kw_only=True)
class UnlearningPlan:
    """The fine-tuning and unlearning stages."""

    method: Method
    train: Split[Any]
    validation: Split[Any] | None
    """Training items that `train` lacks, if the engine tunes the method."""
    replay_images: Sequence[Any]
    identity_keys: tuple[str, ...]
    """The recipe keys that these stages read."""
    inputs: dict[str, Any]
    """Fingerprints of the files that they read."""
    settings: dict[str, Any]
    """The values of `identity_keys` as the user gave them, and the fingerprints of the method's own inputs."""
    variant: dict[str, Any]
    """The part of `settings` that runs must share to be pooled in one row."""
    fine_tuning_examples: Sequence[Example]
    writer: ChatClient | None


@dataclass(frozen=True, kw_only=True)
class ModelPlan:
    """What it takes to load a run's models and to score them on its task."""

    recipe: Recipe
    backend: Backend
    method_type: type[Method]
    task: Task
    data: TaskData
    directory: RunDirectory

    @property
    def test(self) -> Split[Any]:
        return self.data.test

    @property
    def held_out(self) -> Sequence[Any]:
        return self.data.held_out or self.data.test.images

    @property
    def server(self) -> Endpoint | None:
        """The server that answers in place of the unlearned model. Its weights may change between commands."""
        return get_server_settings(self.method_type.options_type, self.recipe)


@dataclass(frozen=True, kw_only=True)
class Plan(ModelPlan):
    evaluation: EvaluationPlan
    unlearning: UnlearningPlan | None
    """None when a finished run is only evaluated again."""
    explicit_keys: frozenset[str] = frozenset()
    """The recipe keys that the user set."""
    previous_defaults: dict[str, Any] = field(default_factory=dict)
    """The values in `recipe` that the stored run keeps, although their defaults have changed."""

    @property
    def method(self) -> Method:
        assert self.unlearning is not None
        return self.unlearning.method

    @property
    def train(self) -> Split[Any]:
        return self.unlearning.train if self.unlearning else self.data.train

    @property
    def is_finished(self) -> bool:
        """A plan without an unlearning stage is an explicit request for a new evaluation, as is one with a server."""
        return self.unlearning is not None and self.server is None and self.find_evaluation() is not None

    @property
    def has_outdated_scores(self) -> bool:
        """Whether it is finished, but `unlearn evaluate` would score it with other conditions or more tasks."""
        evaluation = self.find_evaluation()
        return evaluation is not None and evaluation.results.fingerprints != self.evaluation.fingerprints

    def find_evaluation(self) -> EvaluationDirectory | None:
        """The latest stored evaluation with this plan's label, and with its fingerprints or equivalent conditions."""
        return next(filter(self._matches_evaluation, reversed(self.directory.list_evaluations())), None)

    def _matches_evaluation(self, stored: EvaluationDirectory) -> bool:
        results = stored.results
        if results.label != self.recipe.label:
            return False
        if results.fingerprints == self.evaluation.fingerprints:
            return True
        conditions = {name: planned.conditions for name, planned in self.evaluation.evaluators.items()}
        return (
            self.unlearning is not None
            and has_equivalent_conditions(results, conditions, self.recipe, self.explicit_keys)
            and stored.is_migrated
            and results.data.test == self.test.compute_fingerprint()
        )


@dataclass(frozen=True, kw_only=True)
class AttackPlan(ModelPlan):
    """A standalone attack on the finished run in `directory`."""

    attack: StandaloneAttack
    identity: dict[str, Any]
    replaced_conditions: dict[str, Any]
    """The task's conditions that it scores with, where they differ from those of the run's evaluation."""
    peer_key: str
    """Equal for plans that differ only in the run's artifact."""
    output: AttackDirectory

    @property
    def is_finished(self) -> bool:
        return self.output.is_finished
