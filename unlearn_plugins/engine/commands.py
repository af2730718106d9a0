"""The commands that both the command line and the Python API call. Most imports are lazy, so that errors are fast."""

import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from unlearn_plugins.core.registry import PluginRegistry
from unlearn_plugins.utils.errors import UnlearnError
from unlearn_plugins.utils.terminal import escape_control_characters
lazy from unlearn_plugins.config.schema import flatten_settings
lazy from unlearn_plugins.config.settings import Overrides, parse_overrides
lazy from unlearn_plugins.engine.evaluators import list_standalone_attacks
lazy from unlearn_plugins.engine.executor import execute_attacks, execute_plan, execute_plans, is_main_process
lazy from unlearn_plugins.engine.gallery import GalleryImages
lazy from unlearn_plugins.engine.plan import Plan
lazy from unlearn_plugins.engine.planning import Planner
lazy from unlearn_plugins.engine.servers import validate_has_weights, validate_servers
lazy from unlearn_plugins.engine.stored_planning import (
    plan_attack,
    plan_reevaluation,
    plan_stored_attack,
    prepare_attack,
)
lazy from unlearn_plugins.engine.sweep import plan_sweep
lazy from unlearn_plugins.report.output import REPORT_FILE, write_sweep_report, write_table
lazy from unlearn_plugins.report.runs import find_evaluations
lazy from unlearn_plugins.storage.evaluation_directory import EvaluationDirectory

_ATTACK_PARTS = ("revival",)


def run_recipe(overrides: Overrides, registry: PluginRegistry) -> EvaluationDirectory:
    planner = Planner(registry)
    plan = planner.plan_run(overrides)
    _validate_plans([plan], planner, overrides)
    return _execute_with_attacks(plan, planner)


def sweep_recipes(
    overrides: Overrides, choices: Mapping[str, Sequence[Any]], registry: PluginRegistry
) -> list[EvaluationDirectory]:
    planner = Planner(registry)
    plans = plan_sweep(overrides, choices, planner)
    _validate_plans(plans, planner, overrides, choices)
    return _execute_all_with_attacks(plans, planner, with_report=True)


def evaluate_runs(paths: Sequence[Path], overrides: Overrides, registry: PluginRegistry) -> list[EvaluationDirectory]:
    planner = Planner(registry)
    plans = [plan_reevaluation(source, overrides, planner) for source in _find_sources(paths)]
    _validate_plans(plans, planner, overrides)
    return [_execute_with_attacks(plans[0], planner)] if len(plans) == 1 else _execute_all_with_attacks(plans, planner)


def attack_runs(paths: Sequence[Path], name: str, overrides: Overrides, registry: PluginRegistry) -> list[Path]:
    """Runs the standalone attack `name`, and returns its directories."""
    planner, sources = Planner(registry), _find_sources(paths)
    plans = [
        plan_stored_attack(source, name, overrides, planner, is_one_of_many=len(sources) > 1) for source in sources
    ]
    for plan in plans:
        validate_has_weights(plan, name)
    failures, outputs = execute_attacks(plans, registry), [plan.output.path for plan in plans]
    _print_table(failures, [*sources, *filter(Path.exists, outputs)], len(plans), _ATTACK_PARTS)
    return outputs


def _find_sources(paths: Sequence[Path]) -> list[EvaluationDirectory]:
    sources, notes = find_evaluations([path.resolve() for path in paths])
    for note in notes:
        print(escape_control_characters(note), file=sys.stderr)
    return sources


def _execute_with_attacks(plan: Plan, planner: Planner) -> EvaluationDirectory:
    execute_plan(plan, planner.registry)
    evaluation = plan.find_evaluation() or plan.directory.get_evaluation()  # Another node may not see it yet.
    if list_standalone_attacks(plan.recipe, planner.registry):
        _print_table(_attack_finished_runs([(plan, evaluation)], planner), [evaluation], 1, _ATTACK_PARTS)
    return evaluation


def _execute_all_with_attacks(
    plans: list[Plan], planner: Planner, *, with_report: bool = False
) -> list[EvaluationDirectory]:
    # If a server fails, its earlier scores must not be shown as this command's.
    outdated = [plan.find_evaluation() for plan in plans if plan.server]
    failures = execute_plans(plans, planner.registry)
    finished = [
        (plan, evaluation) for plan in plans if (evaluation := plan.find_evaluation()) and evaluation not in outdated
    ]
    failures += _attack_finished_runs(finished, planner)
    evaluations = [evaluation for _, evaluation in finished]
    report = evaluations[0].run_path.parent / REPORT_FILE if evaluations and with_report else None
    _print_table(failures, evaluations, len(plans), report=report)
    return evaluations


def _validate_plans(plans: Sequence[Plan], planner: Planner, overrides: Overrides, axes: Iterable[str] = ()) -> None:
    """Makes a bad setting of a standalone attack or a server fail before any run starts."""
    for plan in plans:
        for name in list_standalone_attacks(plan.recipe, planner.registry):
            validate_has_weights(plan, name)
            prepare_attack(name, plan.recipe, planner)
    validate_servers(plans, {*flatten_settings(parse_overrides(overrides)), *axes})


def _attack_finished_runs(finished: Sequence[tuple[Plan, EvaluationDirectory]], planner: Planner) -> list[str]:
    attack_plans = [
        plan_attack(evaluation, name, plan.recipe.model_copy(update={"output": None}), planner)
        for plan, evaluation in finished
        for name in list_standalone_attacks(plan.recipe, planner.registry)
    ]
    return execute_attacks(list({plan.output.path: plan for plan in attack_plans}.values()), planner.registry)


def _print_table(
    failures: list[str],
    sources: Sequence[EvaluationDirectory | Path],
    plan_count: int,
    parts: Sequence[str] = (),
    report: Path | None = None,
) -> None:
    """Prints the table of what is finished, and then raises if there are `failures`."""
    if not is_main_process():  # If it exited with an error, the launcher would kill the main process.
        return
    try:
        if sources:
            print()
            print(write_table(sources, parts=parts), end="")
        if report:
            write_sweep_report(sources, report, GalleryImages(with_test_images=False))
    except (UnlearnError, OSError) as error:
        if not failures:
            raise
        print(f"error: {error}", file=sys.stderr)
    if failures:
        listed = "".join(f"\n  {failure}" for failure in failures)
        raise UnlearnError(f"{len(failures)} of {plan_count} runs failed. The same command tries them again.{listed}")
