"""Builds plans, and validates all that needs no model. Nothing here imports torch."""

import math
import os
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from unlearn_plugins.config.identity import ENDPOINT_KEYS, select_settings
from unlearn_plugins.config.loading import override_recipe, resolve_recipe
from unlearn_plugins.config.schema import Recipe, Train, matches_key
from unlearn_plugins.config.settings import Overrides, parse_overrides
from unlearn_plugins.core.backend import Backend
from unlearn_plugins.core.evaluator import PlanningContext
from unlearn_plugins.core.method import Method
from unlearn_plugins.core.provenance import compute_code_fingerprint
from unlearn_plugins.core.registry import PluginRegistry
from unlearn_plugins.core.task import Task, TaskData
from unlearn_plugins.datasets.replay import compute_replay_fingerprint
from unlearn_plugins.datasets.split import Split
from unlearn_plugins.datasets.validation import make_validation_split
from unlearn_plugins.engine.evaluators import (
    compute_option_file_digests,
    create_evaluator,
    parse_options,
    plan_evaluation,
)
from unlearn_plugins.engine.fine_tuning_inputs import (
    compute_fine_tuning_fingerprint,
    select_fine_tuning_examples,
    validate_retain_model_keys,
)
from unlearn_plugins.engine.outputs import REPLAY_INPUT, OutputFinder, RunIdentity
from unlearn_plugins.engine.plan import Plan, UnlearningPlan
from unlearn_plugins.engine.task_defaults import apply_task_defaults
from unlearn_plugins.engine.tuning_terms import add_tuning_tasks, keep_stored_tuning_terms
from unlearn_plugins.runtime.chat_client import ChatClient
from unlearn_plugins.storage.migrations import migrate_recipe_file
from unlearn_plugins.storage.run_directory import RunDirectory
from unlearn_plugins.storage.schemas import METHOD_CODE
from unlearn_plugins.utils.errors import UnlearnError

_AUTO_EPOCHS, _AUTO_MIN_STEPS = 3, 48
_COMMON_KEYS = ("method", "model", "forget", "seed", "task", "device", "dtype")


def make_plan(overrides: Overrides, registry: PluginRegistry) -> Plan:
    return Planner(registry).plan_run(overrides)


def create_method(method_type: type[Method], recipe: Recipe) -> Method:
    return method_type(parse_options(method_type.options_type, recipe.options, "options."))


def get_variant_keys(method_type: type[Method], backend: Backend) -> tuple[str, ...]:
    """The recipe keys that configure a method."""
    return "options.", "tune.", *backend.config_sections, *method_type.config_sections


class Planner:
    """It reads each data set once, however many runs it plans."""

    def __init__(self, registry: PluginRegistry) -> None:
        self.registry, self.get_backend = registry, cache(registry.create_backend)
        self._cache: dict[Hashable, Any] = {}
        self._outputs = OutputFinder()
        self._get_model_hasher = cache(lambda backend: cache(backend.compute_model_fingerprint))

    def plan_run(self, overrides: Overrides, axes: Mapping[str, str] | None = None) -> Plan:
        """`axes` holds a sweep cell's values, for the name of its directory under `output`."""
        resolved = resolve_recipe(overrides, self.registry.get_recipes(), migrate_recipe_file)
        if resolved.recipe.plugins:  # They may register the recipe that holds their method's defaults.
            self.registry.load_files(resolved.recipe.plugins)
            resolved = resolve_recipe(overrides, self.registry.get_recipes(), migrate_recipe_file)
        recipe, explicit_keys = apply_task_defaults(resolved, overrides, self.registry), resolved.explicit_keys
        validate_option_names(recipe.task_options, recipe.attack_options, self.registry)
        validate_retain_model_keys(recipe, explicit_keys)
        plan = replace(self._plan_stages(recipe), explicit_keys=explicit_keys)
        is_output_explicit = recipe.output is not None and axes is None
        defaulted_keys = {"endpoint.model", "train.replay"}
        if is_output_explicit and "recipe" not in parse_overrides(overrides):
            defaulted_keys.add("train.learning_rate")
        identity = replace(
            self.get_identity(plan),
            defaulted_keys=frozenset(defaulted_keys - explicit_keys),
            # Without `output`, the command names no stored run, so a finished one must have the current default.
            resumed_keys=frozenset(() if recipe.output else ["train.replay"]),
        )
        directory = plan.directory if is_output_explicit else self._find_directory(plan, identity, axes)
        identity.validate_directory(directory)
        if previous_defaults := _select_read_defaults(plan, identity, directory):
            plan = self._plan_stages(override_recipe(recipe, previous_defaults))
        plan.backend.validate_run(directory, plan.recipe)
        plan = replace(plan, directory=directory, explicit_keys=explicit_keys, previous_defaults=previous_defaults)
        plan = keep_stored_tuning_terms(plan)
        if directory.is_fitted and (axes is None or not plan.is_finished):  # A sweep does not read what it skips.
            directory.validate_artifact()
        return plan

    def get_identity(self, plan: Plan) -> RunIdentity:
        assert plan.unlearning is not None
        return RunIdentity(plan.recipe, plan.unlearning, self._get_model_hasher(plan.backend))

    def load_task(
        self, recipe: Recipe, method_type: type[Method], *, needs_all_data: bool = False
    ) -> tuple[Task, TaskData]:
        """With `needs_all_data`, the training split has every domain, even if the method does not train."""
        backend = self.get_backend(method_type.kind)
        task_type = self.registry.get_task(recipe.task or backend.default_task)
        is_tuned = recipe.tune is not None and not method_type.tunes_itself
        validates_other_domains = is_tuned and any(metric.group == "other" for metric in task_type.metrics)
        context = PlanningContext(
            recipe=recipe,
            registry=self.registry,
            needs_training_data=needs_all_data or method_type.trains,
            needs_other_domains=needs_all_data or method_type.uses_other_domains or validates_other_domains,
            cache=self._cache,
        )
        task = create_evaluator(task_type, backend, context)
        return task, task.load_splits()

    def _plan_stages(self, recipe: Recipe) -> Plan:
        method = create_method(self.registry.get_method(recipe.method), recipe)
        backend = self.get_backend(method.kind)
        validate_environment(recipe, backend)
        is_tuned = recipe.tune and (method.tunes_itself or method.search_space(recipe))
        resolved = {
            "options": method.options.model_dump(mode="json"),
            "tune": recipe.tune if is_tuned else None,
            "task": None if recipe.task == backend.default_task else recipe.task,
        }
        recipe = backend.resolve_recipe(recipe, method).model_copy(update=resolved)
        task, data = self.load_task(recipe, type(method))
        if recipe.train.replay and not method.supports_replay(data.train):
            recipe = recipe.model_copy(update={"train": recipe.train.model_copy(update={"replay": 0.0})})
        evaluation = plan_evaluation(task, data.test.compute_fingerprint(), backend, self.registry)
        unlearning = add_tuning_tasks(self._plan_unlearning(recipe, method, backend, task, data), evaluation)
        train = _resolve_epochs(recipe.train, method, unlearning.train)
        return Plan(
            recipe=recipe.model_copy(update={"forget": list(data.train.names), "train": train}),
            backend=backend,
            method_type=type(method),
            task=task,
            data=data,
            directory=RunDirectory(recipe.output or Path()),
            evaluation=evaluation,
            unlearning=unlearning,
        )

    def _plan_unlearning(
        self, recipe: Recipe, method: Method, backend: Backend, task: Task, data: TaskData
    ) -> UnlearningPlan:
        train, validation = data.train, None
        if recipe.tune and not method.tunes_itself:
            train, validation = make_validation_split(
                train, recipe.tune.validation_images, recipe.seed, method.uses_other_domains
            )
        method.check(recipe, train)
        if (examples := select_fine_tuning_examples(task)) and not backend.supports_fine_tuning_stage:
            raise UnlearnError(f"The task {task.name!r} needs a fine-tuning stage, which {backend.name} models lack.")
        writer = ChatClient(recipe) if recipe.train.questions == "endpoint" else None

        variant_keys = (*get_variant_keys(type(method), backend), *(ENDPOINT_KEYS if writer else ()))
        identity_keys = (*_COMMON_KEYS, *task.data_keys, *variant_keys, *(["fine_tune."] if examples else []))
        if recipe.tune:  # A later evaluation can give one judge to runs that were tuned with different ones.
            variant_keys += tuple(key for key in task.get_validation_keys() if key not in ENDPOINT_KEYS)
        if validation or method.uses_validation:
            identity_keys += (*task.get_validation_keys(), f"task_options.{task.name}")
        code = {METHOD_CODE: digest} if (digest := compute_code_fingerprint(type(method))) else {}
        method_inputs = compute_option_file_digests(method.options) | code | method.inputs()
        replay_images = _select_replay_images(data, validation) if recipe.train.replay else []
        return UnlearningPlan(
            method=method,
            train=train,
            validation=validation,
            replay_images=replay_images,
            identity_keys=identity_keys,
            inputs={
                "backend": backend.name,
                "fine-tuning": compute_fine_tuning_fingerprint(examples, recipe),
                "training data": data.train.compute_fingerprint(),
                **({REPLAY_INPUT: compute_replay_fingerprint(replay_images)} if recipe.train.replay else {}),
                **data.inputs,
                **backend.compute_inputs(recipe, self._cache),
                **method_inputs,
            },
            settings=select_settings(recipe, identity_keys) | method_inputs,
            variant=select_settings(recipe, variant_keys) | method_inputs,
            fine_tuning_examples=examples,
            writer=writer,
        )

    def _find_directory(self, plan: Plan, identity: RunIdentity, axes: Mapping[str, str] | None) -> RunDirectory:
        """Axes that only affect evaluation are not part of the name, since their cells share a directory."""
        cell_name = None
        if axes is not None:
            keys = (*identity.unlearning.identity_keys, "preset")
            named = {key: value for key, value in axes.items() if key != "method" and matches_key(key, keys)}
            cell_name = ",".join(f"{key.removeprefix('options.')}={value}" for key, value in named.items())
        return RunDirectory(
            self._outputs.find_output(identity, cell_name, lambda run: replace(plan, directory=run).is_finished)
        )


def validate_option_names(task_names: Iterable[str], attack_names: Iterable[str], registry: PluginRegistry) -> None:
    for name in task_names:
        registry.get_task(name)
    for name in attack_names:
        registry.get_attack(name)


def validate_environment(recipe: Recipe, backend: Backend) -> None:
    backend.validate_recipe(recipe)
    if os.environ.get("ACCELERATE_USE_FSDP") == "true":
        raise UnlearnError("The launcher asks for FSDP. Pass --config_file with a file from recipes/accelerate.")


def _select_read_defaults(plan: Plan, identity: RunIdentity, run: RunDirectory) -> dict[str, Any]:
    """The previous defaults of the stored `run` that `plan` reads."""
    if not run.is_started:
        return {}
    has_same_judge = run.read_recipe().eval.judge == plan.recipe.eval.judge
    keys = (*identity.unlearning.identity_keys, *(plan.task.get_validation_keys() if has_same_judge else ()))
    return {key: value for key, value in identity.find_previous_defaults(run).items() if matches_key(key, keys)}


def _select_replay_images(data: TaskData, validation: Split[Any] | None) -> list[Any]:
    images = data.list_replay_images()
    excluded_digests = {image.digest for image in validation.images} if images and validation else set()
    return [image for image in images if image.digest not in excluded_digests]


def _resolve_epochs(train: Train, method: Method, split: Split[Any]) -> Train:
    """A small forget set needs more epochs to reach a useful number of updates."""
    if train.epochs != "auto" or "train." not in method.config_sections or not split.forget:
        return train
    min_epochs = math.ceil(_AUTO_MIN_STEPS / method.count_epoch_steps(split, train.batch_size))
    return train.model_copy(update={"epochs": max(_AUTO_EPOCHS, min_epochs)})
