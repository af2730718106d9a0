"""Selects and configures the tasks and attacks of an evaluation, and fingerprints each."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from unlearn_plugins.config.loading import validate_settings
from unlearn_plugins.config.schema import Options, Recipe
from unlearn_plugins.core.attack import Attack, StandaloneAttack
from unlearn_plugins.core.backend import Backend
from unlearn_plugins.core.evaluator import Evaluator, PlanningContext
from unlearn_plugins.core.metric import Metric
from unlearn_plugins.core.net_score import NET_SCORE
from unlearn_plugins.core.provenance import compute_code_fingerprint
from unlearn_plugins.core.registry import PluginRegistry
from unlearn_plugins.core.statistics import HARMONIC_MEAN
from unlearn_plugins.core.task import Task
from unlearn_plugins.core.worst_case import WORST_CASE
from unlearn_plugins.engine.fine_tuning_inputs import identify_retain_model
from unlearn_plugins.storage.schemas import MetricDefinition, Results, compute_evaluator_fingerprint
from unlearn_plugins.utils.errors import UnlearnError
from unlearn_plugins.utils.hashing import file_digest

# An evaluator's name is also that of its records file, and a key of results.json.
_RESERVED_NAMES = {"answers", "questions", "digest", *Results.model_fields}


@dataclass(frozen=True)
class PlannedEvaluator:
    evaluator: Evaluator
    records_file: str
    definitions: list[MetricDefinition]
    conditions: dict[str, Any]
    fingerprint: str


@dataclass(frozen=True)
class EvaluationPlan:
    """The attack and evaluation stages."""

    evaluators: dict[str, PlannedEvaluator]
    """By name. The main task is first."""
    definitions: list[MetricDefinition]
    """It includes those of the disabled evaluators that tables always list."""
    has_retain_model: bool = False

    @property
    def fingerprints(self) -> dict[str, str]:
        return {name: planned.fingerprint for name, planned in self.evaluators.items()}


def parse_options(options_type: type[Options], values: Mapping[str, Any], prefix: str) -> Options:
    options = validate_settings(options_type, dict(values), prefix)
    paths = {name: value.expanduser().resolve() for name, value in options if isinstance(value, Path)}
    return options.model_copy(update=paths)


def compute_option_file_digests(options: Options) -> dict[str, str]:
    return {f"{name} file": file_digest(path) for name, path in options if isinstance(path, Path) and path.is_file()}


def create_evaluator[Kind: Evaluator](evaluator_type: type[Kind], backend: Backend, context: PlanningContext) -> Kind:
    name, noun = evaluator_type.name, "task" if issubclass(evaluator_type, Task) else "attack"
    if backend.name not in evaluator_type.backends:
        raise UnlearnError(f"The {noun} {name!r} does not support {backend.name} models.")
    values = getattr(context.recipe, f"{noun}_options").get(name, {})
    return evaluator_type(parse_options(evaluator_type.options_type, values, f"{noun}_options.{name}."), context)


def create_attack[Kind: Attack](attack_type: type[Kind], task: Task, backend: Backend) -> Kind:
    if backend.name in attack_type.backends and not attack_type.supports_task(task):
        raise UnlearnError(f"The attack {attack_type.name!r} does not support the task {task.name!r}.")
    return create_evaluator(attack_type, backend, task.planning_context)


def collect_conditions(evaluator: Evaluator) -> dict[str, Any]:
    conditions, options = evaluator.get_conditions(), evaluator.options
    if values := options.model_dump(mode="json") | compute_option_file_digests(options):
        conditions = conditions | {f"{evaluator.name} options": values}
    if code := compute_code_fingerprint(type(evaluator)):
        conditions = conditions | {f"{evaluator.name} code": code}
    return conditions


def list_standalone_attacks(recipe: Recipe, registry: PluginRegistry) -> list[str]:
    attacks = registry.get_attacks().items()
    return [name for name, attack in attacks if issubclass(attack, StandaloneAttack) and attack.is_enabled(recipe)]


def plan_evaluation(task: Task, test_fingerprint: str, backend: Backend, registry: PluginRegistry) -> EvaluationPlan:
    recipe, task_conditions = task.recipe, collect_conditions(task)
    retain_model = {"retain model": identity} if (identity := identify_retain_model(task, backend)) else {}
    requested = {*map(registry.get_task, recipe.eval.tasks), *map(registry.get_attack, recipe.attacks)}
    if standalone := sorted(item.name for item in requested if issubclass(item, StandaloneAttack)):
        raise UnlearnError(f"The attack {standalone[0]!r} has its own directory and keys. Pass revive=true instead.")
    evaluators: list[Evaluator] = [task]
    unmeasured: list[MetricDefinition] = []
    candidates: list[type[Task | Attack]] = [*registry.get_tasks().values(), *registry.get_attacks().values()]
    for candidate in candidates:
        if candidate is type(task) or issubclass(candidate, StandaloneAttack):
            continue
        is_supported = backend.name in candidate.backends and candidate.supports_task(task)
        if candidate in requested or (is_supported and candidate.is_enabled(recipe)):
            if issubclass(candidate, Attack):
                evaluators.append(create_attack(candidate, task, backend))
            else:
                evaluators.append(create_evaluator(candidate, backend, task.planning_context))
        elif is_supported and candidate.is_always_listed and task.name == backend.default_task:
            unmeasured += _define_metrics(candidate.name, candidate.metrics)

    planned: dict[str, PlannedEvaluator] = {}
    for evaluator in evaluators:
        if evaluator.name in planned or evaluator.name in _RESERVED_NAMES:
            raise UnlearnError(f"The name {evaluator.name!r} of a task or an attack is already in use. Rename it.")
        conditions = task_conditions if evaluator is task else collect_conditions(evaluator)
        if isinstance(evaluator, Task):  # Every task is also scored on the retain model.
            conditions = conditions | retain_model
        dependencies = [task_conditions] if isinstance(evaluator, Attack) else []
        planned[evaluator.name] = PlannedEvaluator(
            evaluator,
            "answers.jsonl" if evaluator is task else f"{evaluator.name}.jsonl",
            _define_metrics(evaluator.name, evaluator.metrics, is_main_task=evaluator is task),
            conditions,
            compute_evaluator_fingerprint(test_fingerprint, *dependencies, conditions),
        )
    definitions = [definition for item in planned.values() for definition in item.definitions] + unmeasured
    names = [definition.name for definition in (HARMONIC_MEAN, NET_SCORE, WORST_CASE, *definitions)]
    if duplicates := sorted({name for name in names if names.count(name) > 1}):
        raise UnlearnError(f"Two metrics of this run are named {duplicates[0]!r}. Rename the plugin's.")
    if unknown := [
        item.false_positive_metric for item in definitions if item.false_positive_metric not in (None, *names)
    ]:
        raise UnlearnError(f"false_positive_metric={unknown[0]!r} names no metric of this run.")
    return EvaluationPlan(planned, definitions, bool(retain_model))


def _define_metrics(name: str, metrics: Sequence[Metric], *, is_main_task: bool = False) -> list[MetricDefinition]:
    definitions = [metric.get_definition(is_of_main_task=is_main_task) for metric in metrics]
    if is_main_task or not any(definition.in_net_score for definition in definitions):
        return definitions
    return [definition.model_copy(update={"side_task": name}) for definition in definitions]
