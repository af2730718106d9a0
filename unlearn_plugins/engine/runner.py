"""Executes plans. Every process has a `Runner`, and only the main one writes, prints and calls observers."""

import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

from accelerate.utils import release_memory

from unlearn_plugins.core.evaluator import EvaluationResult
from unlearn_plugins.core.registry import PluginRegistry
from unlearn_plugins.core.task import Task
from unlearn_plugins.engine.adapter_card import write_adapter_card
from unlearn_plugins.engine.console import print_hardware, print_notes
from unlearn_plugins.engine.fine_tuning import load_retain_model, run_fine_tuning_stage
from unlearn_plugins.engine.fitting import fit_artifact, store_artifact
from unlearn_plugins.engine.models import ModelLoader
from unlearn_plugins.engine.outputs import RunIdentity
from unlearn_plugins.engine.plan import AttackPlan, ModelPlan, Plan
from unlearn_plugins.engine.results import build_results, copy_execution, describe_execution
from unlearn_plugins.engine.scoring import (
    EvaluatorScores,
    compute_scores,
    find_reusable_scores,
    read_scores,
    run_evaluator,
)
from unlearn_plugins.engine.session import Session
from unlearn_plugins.engine.tuning import Tuner
from unlearn_plugins.runtime.distributed import FailureBarrier, Ranks
from unlearn_plugins.runtime.hardware import set_up_hardware
from unlearn_plugins.runtime.memory import get_peak_memory_gb, reset_peak_memory
from unlearn_plugins.storage.attack_directory import REPLACED_CONDITIONS
from unlearn_plugins.storage.evaluation_directory import EvaluationDirectory
from unlearn_plugins.storage.locking import acquire_lock
from unlearn_plugins.utils.hashing import compute_fingerprint


class Runner:
    """Its plans share the loaded model and the base model's scores."""

    def __init__(self, registry: PluginRegistry, *, continues_after_failure: bool = False) -> None:
        self._registry, self._continues_after_failure = registry, continues_after_failure
        self._loader: ModelLoader | None = None
        self._failure_barrier: FailureBarrier | None = None
        self._base_results: dict[str, EvaluationResult] = {}
        self._retain_results: dict[str, EvaluationResult] = {}
        self._has_executed = False

    def can_continue(self) -> bool:
        """After a failure: whether every process has raised it, so that they can start the next plan together."""
        return self._failure_barrier is None or self._failure_barrier.wait_for_ranks()

    def open_session[PlanType: ModelPlan](self, plan: PlanType) -> Session[PlanType]:
        if self._has_executed:
            reset_peak_memory()
        self._has_executed, recipe = True, plan.recipe
        if plan.directory.is_finished:  # `auto` may resolve differently on this machine.
            recipe = recipe.model_copy(update={"dtype": plan.directory.get_evaluation(1).results.hardware["dtype"]})
        hardware = set_up_hardware(recipe)
        if self._continues_after_failure and self._failure_barrier is None:
            self._failure_barrier = FailureBarrier(hardware.ranks)
        if hardware.ranks.is_main:
            print_hardware(hardware)
        if self._loader is None or self._loader.backend.name != plan.backend.name:
            self._loader = ModelLoader(plan.backend)
        return Session(plan, hardware, self._loader, self._registry)

    def execute(self, plan: Plan, *, is_last: bool = True) -> None:
        """Runs the stages whose fingerprints the run directory lacks."""
        started, session = time.perf_counter(), self.open_session(plan)
        ranks, run = session.ranks, plan.directory
        reusable = ranks.run_on_main(lambda: find_reusable_scores(plan))
        pending = [name for name in plan.evaluation.evaluators if name not in reusable]
        # A new `model` must be loaded, so that its fingerprint is verified before a recipe stores it.
        if not pending and plan.recipe.model == reusable[plan.task.name].results.model.name:
            with ranks.destroy_group_on_success(), _lock_directory(run.path, ranks):
                execution = copy_execution(reusable[plan.task.name].results)
                ranks.run_on_main(lambda: self._store_evaluation(plan, {}, reusable, execution))
            return

        # The model loads before the directory is claimed, so that a misspelt name leaves nothing behind.
        warnings = ranks.run_on_main(lambda: _validate_data(plan))
        model = _prepare_base_model(session, pending)
        with ranks.destroy_group_on_success(), _claim_run(session, model.revision):
            is_finished, is_fitted, is_fine_tuned = ranks.broadcast(
                (plan.is_finished, run.is_fitted, run.fine_tuning.exists())
            )
            if is_finished:  # By another process, while the model loaded.
                return
            ranks.run_on_main(lambda: bool(self._registry.hook.on_run_start(recipe=plan.recipe, directory=run.path)))
            if plan.unlearning and plan.unlearning.fine_tuning_examples and not is_fine_tuned:
                del model
                run_fine_tuning_stage(session)
                model = _prepare_base_model(session, pending)
            base = {name: self._evaluate_base_model(session, name, model) for name in pending}
            base_weights = model.weights
            del model
            retain = self._evaluate_retain_model(session, base, base_weights)
            if not is_fitted:
                _run_unlearning_stage(session)
            model = _load_unlearned_model(session, releases_base_model=is_last)
            unlearned = {name: run_evaluator(session, name, model, "unlearned", base[name].samples) for name in pending}
            peaks = ranks.gather(get_peak_memory_gb())

            def store() -> None:
                scores = {
                    name: compute_scores(
                        plan.evaluation.evaluators[name],
                        base[name],
                        unlearned[name],
                        plan.task.get_metadata() if name == plan.task.name else {},
                        retain.get(name),
                    )
                    for name in pending
                }
                peak = {device: max(process[device] for process in peaks) for device in peaks[0]}
                execution = describe_execution(session, model, warnings, _get_elapsed_seconds(started), peak)
                self._store_evaluation(plan, scores, reusable, execution)

            ranks.run_on_main(store)

    def execute_attack(self, plan: AttackPlan) -> None:
        started, session = time.perf_counter(), self.open_session(plan)
        ranks, output = session.ranks, plan.output
        with ranks.synchronize_errors():
            models = [session.load_base_model()]
            plan.directory.validate_model_fingerprint(session.loader.pretrained_fingerprint, plan.recipe.model)
            if ranks.is_main:
                plan.task.prepare(models[0])
                plan.attack.prepare(models[0])
        start = partial(output.start, plan.identity, plan.replaced_conditions)
        with ranks.destroy_group_on_success(), _lock_directory(output.path, ranks, start):
            # The attack gets the only reference to the model, so that it can free it.
            result = plan.attack.run_attack(models.pop(), plan.task, session.create_context("base", output.path))
            results = {
                "run": {"name": plan.directory.path.name, "digest": plan.identity["run"]},
                **({REPLACED_CONDITIONS: plan.replaced_conditions} if plan.replaced_conditions else {}),
                **result.details,
                "definitions": [
                    metric.get_definition().model_dump(mode="json", exclude_defaults=True)
                    for metric in plan.attack.metrics
                ],
                "hardware": asdict(session.hardware),
                "seconds": _get_elapsed_seconds(started),
            }
            ranks.run_on_main(lambda: output.finish(results))

    def _evaluate_base_model(self, session: Session[Plan], name: str, model: Any) -> EvaluationResult:
        if (key := _compute_result_key(session, name, model.weights)) not in self._base_results:
            self._base_results[key] = run_evaluator(session, name, model, "base")
        return self._base_results[key]

    def _evaluate_retain_model(
        self, session: Session[Plan], base: dict[str, EvaluationResult], base_weights: str
    ) -> dict[str, EvaluationResult]:
        """Runs the tasks in `base`, but not the attacks. The model is loaded only if a result is missing."""
        evaluation = session.plan.evaluation
        keys = {
            name: _compute_result_key(session, name, base_weights)
            for name in base
            if evaluation.has_retain_model and isinstance(evaluation.evaluators[name].evaluator, Task)
        }
        if missing := [name for name, key in keys.items() if key not in self._retain_results]:
            model = load_retain_model(session)
            for name in missing:
                self._retain_results[keys[name]] = run_evaluator(session, name, model, "retain", base[name].samples)
        return {name: self._retain_results[key] for name, key in keys.items()}

    def _store_evaluation(
        self,
        plan: Plan,
        scores: dict[str, EvaluatorScores],
        reusable: dict[str, EvaluationDirectory],
        execution: dict[str, Any],
    ) -> None:
        scores = scores | {name: read_scores(stored, name) for name, stored in reusable.items()}
        results, evaluation = build_results(plan, scores, execution), plan.directory.get_next_evaluation()
        shutil.rmtree(plan.directory.checkpoints, ignore_errors=True)
        files = {name: data for part in scores.values() for name, data in part.files.items()}
        write_adapter_card(plan, results, files)
        evaluation.write(plan.recipe, results, files)
        self._registry.hook.on_run_end(results=results.model_dump(mode="json"), directory=evaluation.path)


def _compute_result_key(session: Session[Plan], name: str, base_weights: str) -> str:
    plan = session.plan
    return compute_fingerprint(
        [name, plan.evaluation.fingerprints[name], plan.recipe.forget, [item.name for item in plan.test.images]],
        [plan.recipe.get_loading_key(), session.hardware.dtype, base_weights],
        [] if name == plan.task.name else plan.data.train.compute_fingerprint(),  # An attack may train on it.
    )


def _validate_data(plan: Plan) -> list[str]:
    warnings = plan.task.validate_data(plan.data)
    print_notes(warnings)
    return warnings


def _prepare_base_model(session: Session[Plan], pending: list[str]) -> Any:
    plan = session.plan
    with session.ranks.synchronize_errors():
        model = session.load_base_model()
        if session.ranks.is_main:
            if not plan.directory.is_fitted:
                plan.backend.prepare_training(model, plan.recipe, plan.directory, plan.held_out)
            for name in dict.fromkeys([plan.task.name, *pending]):
                plan.evaluation.evaluators[name].evaluator.prepare(model)
    return model


def _run_unlearning_stage(session: Session[Plan]) -> None:
    if session.plan.unlearning and session.plan.unlearning.validation:
        store_artifact(session, lambda: Tuner(session).search())
    else:
        fit_artifact(session, session.load_model_to_fit())


def _load_unlearned_model(session: Session[Plan], *, releases_base_model: bool) -> Any:
    """From the stored artifact, so that scores do not depend on what fitting left in memory."""
    plan = session.plan
    release_memory()
    with session.ranks.synchronize_errors():
        session.ranks.wait_for_path(plan.directory.artifact)
        model = session.load_base_model()
        if releases_base_model:
            session.loader.release_model()
        return plan.backend.apply_artifact(model, plan.method_type, plan.recipe, plan.directory.artifact)


@contextmanager
def _lock_directory(path: Path, ranks: Ranks, start: Callable[[], None] = lambda: None) -> Iterator[None]:
    with ExitStack() as stack:
        with ranks.synchronize_errors():
            if ranks.is_main:
                stack.enter_context(acquire_lock(path))
                start()
        yield


@contextmanager
def _claim_run(session: Session[Plan], revision: str | None) -> Iterator[None]:
    plan, ranks, run = session.plan, session.ranks, session.plan.directory
    model_inputs = {"model": session.loader.pretrained_fingerprint, "revision": revision}

    def validate_run() -> None:
        if plan.unlearning:
            identity = RunIdentity(plan.recipe, plan.unlearning, plan.backend.compute_model_fingerprint)
            identity.validate_directory(run, model_inputs)
        else:
            run.validate_model_fingerprint(session.loader.pretrained_fingerprint, plan.recipe.model)

    def start_run() -> None:
        validate_run()
        if plan.unlearning:
            run.start(plan.recipe, plan.unlearning.inputs | model_inputs)

    with _lock_directory(run.path, ranks, start_run):
        with ranks.synchronize_errors():  # Another node may have other data or weights, or not see the directory.
            ranks.wait_for_path(run.inputs_file)
            validate_run()
        yield


def _get_elapsed_seconds(started: float) -> float:
    return round(time.perf_counter() - started, 1)
