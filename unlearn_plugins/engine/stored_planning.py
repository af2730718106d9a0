"""Plans further work on a finished run: another evaluation, or a standalone attack."""

from pathlib import Path
from typing import Any

from unlearn_plugins.config.identity import find_changed_keys, is_absolute_path, is_moved_path, select_settings
from unlearn_plugins.config.loading import override_stored_recipe
from unlearn_plugins.config.schema import Endpoint, Recipe, flatten_settings, matches_key
from unlearn_plugins.config.settings import Overrides, parse_overrides
from unlearn_plugins.core.attack import StandaloneAttack
from unlearn_plugins.core.method import Method
from unlearn_plugins.core.registry import PluginRegistry
from unlearn_plugins.core.task import Task, TaskData
from unlearn_plugins.engine.evaluators import collect_conditions, create_attack, plan_evaluation
from unlearn_plugins.engine.fine_tuning_inputs import (
    compute_fine_tuning_fingerprint,
    select_fine_tuning_examples,
    validate_retain_model_keys,
)
from unlearn_plugins.engine.plan import AttackPlan, Plan
from unlearn_plugins.engine.planning import (
    Planner,
    get_variant_keys,
    validate_environment,
    validate_option_names,
)
from unlearn_plugins.storage.attack_directory import AttackDirectory
from unlearn_plugins.storage.evaluation_directory import EvaluationDirectory
from unlearn_plugins.storage.migrations import is_replaced_condition
from unlearn_plugins.storage.revival_directory import REVIVAL, RevivalDirectory
from unlearn_plugins.storage.run_directory import RunDirectory
from unlearn_plugins.utils.errors import UnlearnError
from unlearn_plugins.utils.hashing import compute_fingerprint

_FIXED_KEYS = ("method", "forget", "seed", "task", "dtype", "fine_tune.")
_ARTIFACT_SECTIONS = ("options.", "sae.")  # Only fitting reads their files.
_PLUGIN_ADVICE = "To run that code, pass --plugin FILE or, in Python, plugins=[FILE]."


def get_stored_method(recipe: Recipe, registry: PluginRegistry) -> type[Method]:
    """A run may come from anyone, so the plugin files that its recipe names are never executed unasked."""
    if recipe.plugins and recipe.method not in registry.get_methods():
        files = ", ".join(map(str, recipe.plugins))
        raise UnlearnError(f"The method {recipe.method!r} came from {files}. {_PLUGIN_ADVICE}")
    return registry.get_method(recipe.method)


def validate_overrides(stored: Recipe, recipe: Recipe, fixed_keys: tuple[str, ...], noun: str) -> None:
    """Of `fixed_keys`, only the path of a file that is read again may change, since its fingerprint is verified."""
    before, after = select_settings(stored, fixed_keys), select_settings(recipe, fixed_keys)
    for key in find_changed_keys(before, after):
        is_new_path = is_absolute_path(before.get(key)) and is_absolute_path(after.get(key))
        if not is_new_path or matches_key(key, _ARTIFACT_SECTIONS):
            raise UnlearnError(f"{noun} keeps its run's {key}. To change it, start a new run.")


def plan_reevaluation(source: EvaluationDirectory, overrides: Overrides, planner: Planner) -> Plan:
    """It starts from the settings of `source`."""
    run = RunDirectory(source.run_path)
    if unsupported := sorted({"output", "preset", "recipe"} & set(parse_overrides(overrides))):
        raise UnlearnError(f"`unlearn evaluate` takes no {unsupported[0]}: it adds an evaluation to {run.path}.")
    stored, recipe, method_type = _load_recipes(source, overrides, planner)
    validate_retain_model_keys(recipe, flatten_settings(parse_overrides(overrides)))
    unloaded = {*recipe.eval.tasks, *recipe.attacks} - {*planner.registry.get_tasks(), *planner.registry.get_attacks()}
    if recipe.plugins and (unloaded := unloaded & set(source.results.evaluators)):
        raise UnlearnError(f"{min(unloaded)!r} came from a plugin file of {run.path}. {_PLUGIN_ADVICE}")
    backend = planner.get_backend(method_type.kind)
    task, data = planner.load_task(recipe, method_type)
    known_metrics = {metric.name for metric in (*task.metrics, *type(task).metrics)}
    missing_metrics = set(source.results.evaluators[source.results.task].metrics) - known_metrics
    if missing_metrics and not planner.registry.has_loaded_files(recipe.plugins):
        raise UnlearnError(
            f"The metric {min(missing_metrics)!r} came from a plugin file of {run.path}. {_PLUGIN_ADVICE}"
        )
    variant = select_settings(recipe, get_variant_keys(method_type, backend)) | source.results.variant
    fixed_keys = (*_FIXED_KEYS, *(key for key in variant if key not in task.get_validation_keys()))
    validate_overrides(
        stored,
        recipe,
        tuple(key for key in fixed_keys if not matches_key(key, ("endpoint.", "fast.cache"))),
        "An evaluation",
    )
    # With other training data, the new test data may have been trained on.
    if data.train.compute_fingerprint() != source.results.data.train:
        raise UnlearnError(f"The training data in {recipe.data} has changed since the run in {run.path}.")
    if compute_fine_tuning_fingerprint(select_fine_tuning_examples(task), recipe) != run.read_inputs()["fine-tuning"]:
        raise UnlearnError(f"The fine-tuning examples of {task.name!r} have changed since the run in {run.path}.")
    evaluation = plan_evaluation(task, data.test.compute_fingerprint(), backend, planner.registry)
    return Plan(
        recipe=recipe,
        backend=backend,
        method_type=method_type,
        task=task,
        data=data,
        directory=run,
        evaluation=evaluation,
        unlearning=None,
    )


def plan_stored_attack(
    source: EvaluationDirectory, name: str, overrides: Overrides, planner: Planner, *, is_one_of_many: bool = False
) -> AttackPlan:
    stored, recipe, method_type = _load_recipes(source, overrides, planner, with_revival=True)
    fixed_keys = (*_FIXED_KEYS, "label", "attacks", "eval.", "dataset.", "columns.", "task_options.")
    variant_keys = get_variant_keys(method_type, planner.get_backend(method_type.kind))
    validate_overrides(stored, recipe, (*fixed_keys, *variant_keys), f"A {name}")
    return plan_attack(source, name, recipe, planner, is_one_of_many=is_one_of_many)


def plan_attack(
    source: EvaluationDirectory, name: str, recipe: Recipe, planner: Planner, *, is_one_of_many: bool = False
) -> AttackPlan:
    """`recipe.output` is the attack's directory or, with `is_one_of_many`, its parent."""
    results, run = source.results, RunDirectory(source.run_path)
    attack, task, data, settings = prepare_attack(name, recipe, planner)
    if data.test.compute_fingerprint() != results.data.test:
        raise UnlearnError(f"The test data in {recipe.data} has changed since the run in {run.path}.")
    before, after = results.task_conditions, collect_conditions(task)
    # An attack scores the base model itself, so it can use a judge that replaced the evaluation's.
    replaced = {key: value for key, value in after.items() if is_replaced_condition(key, before.get(key), value)}
    _validate_conditions(run, before | replaced, after)

    # The earliest evaluation with the same task scores, so that a new label or attack does not repeat this one.
    fingerprint = results.fingerprints[results.task]
    anchor = next(item for item in run.list_evaluations() if item.results.fingerprints[results.task] == fingerprint)
    identity = {"run": anchor.compute_digest(), **settings}
    is_output_explicit = recipe.output is not None and not is_one_of_many
    path = recipe.output if recipe.output and is_output_explicit else _find_output(run, name, recipe, identity)
    if path.resolve().is_relative_to(run.path.resolve()):
        raise UnlearnError(f"A {name} does not modify its run. Choose an output outside {run.path}.")
    output = RevivalDirectory(path) if name == REVIVAL else AttackDirectory(path, name)
    output.validate_identity(identity)
    if output.is_started and output.is_finished:  # It is a peer only of attacks with its own judge.
        replaced = output.read_replaced_conditions()
    method_type = planner.registry.get_method(recipe.method)
    return AttackPlan(
        recipe=recipe,
        backend=planner.get_backend(method_type.kind),
        method_type=method_type,
        task=task,
        data=data,
        directory=run,
        attack=attack,
        identity=identity,
        replaced_conditions=replaced,
        peer_key=compute_fingerprint(
            name,
            settings,
            fingerprint,
            replaced,
            results.forget,
            results.model.model_dump(include={"fingerprint", "tiling", "is_4bit"}),
            results.hardware["dtype"],
        ),
        output=output,
    )


def _validate_conditions(run: RunDirectory, before: dict[str, Any], after: dict[str, Any]) -> None:
    """An attack must score with the judge and the questions of the evaluation that it is compared with."""
    for key in (key for key in find_changed_keys(before, after) if not is_moved_path(before.get(key), after.get(key))):
        is_endpoint = key == "judge" and " at " in str(before.get(key))
        advice = "Give its endpoint.* keys again to use it." if is_endpoint else "Run `unlearn evaluate` on it first."
        raise UnlearnError(f"The {key} of {run.path} was {before.get(key)}, and is now {after.get(key)}. {advice}")


def prepare_attack(
    name: str, recipe: Recipe, planner: Planner
) -> tuple[StandaloneAttack, Task, TaskData, dict[str, Any]]:
    """Also returns the attack's identity. It needs no stored run, so a bad setting can fail before one starts."""
    attack_type, method_type = planner.registry.get_attack(name), planner.registry.get_method(recipe.method)
    assert issubclass(attack_type, StandaloneAttack)
    task, data = planner.load_task(recipe, method_type, needs_all_data=True)
    attack = create_attack(attack_type, task, planner.get_backend(method_type.kind))
    return attack, task, data, attack.plan(task, data)


def _load_recipes(
    source: EvaluationDirectory, overrides: Overrides, planner: Planner, *, with_revival: bool = False
) -> tuple[Recipe, Recipe, type[Method]]:
    """Returns the stored recipe, the overridden recipe and its method.

    A run may come from anyone, so its endpoint, which would be sent a key and images, is never used unasked.
    """
    results, stored, given = source.results, source.read_recipe(), flatten_settings(parse_overrides(overrides))
    is_custom_endpoint = stored.endpoint.url != Endpoint().url
    used_endpoint = str(results.task_conditions.get("judge")).startswith(f"{stored.endpoint.model} at ")
    if used_endpoint and is_custom_endpoint and not {"endpoint.url", "eval.judge"} & set(given):
        judge = results.task_conditions["judge"]
        raise UnlearnError(f"The judge of {source.path} was {judge}. Give its endpoint.* keys again to use it.")
    endpoint = Endpoint(model=stored.endpoint.model) if used_endpoint else Endpoint()
    recipe = override_stored_recipe(
        stored.model_copy(update={"endpoint": endpoint}), overrides, with_revival=with_revival
    )
    if "plugins" in given:
        planner.registry.load_files(recipe.plugins)
    validate_option_names(  # Stored names may belong to a plugin file that is not loaded.
        recipe.task_options.keys() - stored.task_options.keys(),
        recipe.attack_options.keys() - stored.attack_options.keys(),
        planner.registry,
    )
    method_type = get_stored_method(recipe, planner.registry)
    if recipe.plugins and recipe.task and recipe.task not in planner.registry.get_tasks():
        raise UnlearnError(f"The task {recipe.task!r} came from a plugin file of {source.run_path}. {_PLUGIN_ADVICE}")
    validate_environment(recipe, planner.get_backend(method_type.kind))
    RunDirectory(source.run_path).validate_artifact()
    return stored, recipe, method_type


def _find_output(run: RunDirectory, name: str, recipe: Recipe, identity: dict[str, Any]) -> Path:
    """An existing directory is found by its content, since its name also depends on paths and the stored format."""
    parent, prefix = recipe.output or run.path.parent, f"{run.path.name}.{name}-"
    siblings = (AttackDirectory(path, name) for path in sorted(parent.glob("*/")) if path.name.startswith(prefix))
    existing = (sibling.path for sibling in siblings if sibling.is_started and not sibling.find_changed_keys(identity))
    return next(existing, parent / f"{prefix}{compute_fingerprint(identity)[:6]}")
