"""Executes one plan or many, and prints their progress. Torch is imported only if one is unfinished."""

import os
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from unlearn_plugins.core.registry import PluginRegistry
from unlearn_plugins.engine.console import (
    print_attack_plan,
    print_heading,
    print_outdated_scores_note,
    print_plan,
    print_results,
)
from unlearn_plugins.engine.plan import AttackPlan, Plan
from unlearn_plugins.utils.errors import UnlearnError
lazy from unlearn_plugins.engine.runner import Runner
lazy from unlearn_plugins.runtime.memory import freeze_gc


def is_main_process() -> bool:
    return os.environ.get("RANK", "0") == "0"


def execute_plan(plan: Plan, registry: PluginRegistry) -> None:
    if not plan.is_finished:
        if is_main_process():
            print_plan(plan)
        with _start_runner(registry, continues_after_failure=False) as runner:
            runner.execute(plan)
    elif is_main_process():
        print(f"{plan.directory.path} already holds this run.")
    if is_main_process():
        print_results(plan)
        print_outdated_scores_note([plan])


def execute_plans(plans: Sequence[Plan], registry: PluginRegistry) -> list[str]:
    """Continues after a failed run, and returns a message for each failure."""

    def execute(runner: Runner, plan: Plan, is_last: bool) -> None:
        if is_main_process():
            print_plan(plan)
        runner.execute(plan, is_last=is_last)
        if is_main_process():
            print_results(plan)

    failures = _execute_unfinished(plans, "run", registry, execute, lambda plan: plan.directory.path)
    if is_main_process():
        print_outdated_scores_note(plans)
    return failures


def execute_attacks(plans: Sequence[AttackPlan], registry: PluginRegistry) -> list[str]:
    def execute(runner: Runner, plan: AttackPlan, is_last: bool) -> None:
        if is_main_process():
            print_attack_plan(plan)
        plan.attack.peers = [peer.output.path for peer in plans if peer.peer_key == plan.peer_key and peer.is_finished]
        runner.execute_attack(plan)

    noun = plans[0].attack.name if plans else "attack"
    return _execute_unfinished(plans, noun, registry, execute, lambda plan: plan.output.path)


@contextmanager
def _start_runner(registry: PluginRegistry, *, continues_after_failure: bool) -> Iterator[Runner]:
    runner = Runner(registry, continues_after_failure=continues_after_failure)  # First, so that its imports are frozen.
    with freeze_gc():
        yield runner


def _execute_unfinished[PlanType: (Plan, AttackPlan)](
    plans: Sequence[PlanType],
    noun: str,
    registry: PluginRegistry,
    execute: Callable[[Runner, PlanType, bool], None],
    get_path: Callable[[PlanType], Path],
) -> list[str]:
    unfinished = [plan for plan in plans if not plan.is_finished]
    failures: list[str] = []
    if is_main_process() and (finished_count := len(plans) - len(unfinished)):
        print(f"Skipping {finished_count} of {len(plans)} {noun}s, which are finished.")
    if not unfinished:
        return failures
    with _start_runner(registry, continues_after_failure=True) as runner:
        for number, plan in enumerate(unfinished, start=1):
            if is_main_process():
                print_heading(f"{noun.capitalize()} {number} of {len(unfinished)}")
            try:
                execute(runner, plan, number == len(unfinished))
            except Exception as error:
                is_expected = isinstance(error, UnlearnError | OSError)
                failures.append(f"{get_path(plan)}: {error if is_expected else repr(error)}")
                if not is_expected:
                    traceback.print_exc()
                if not runner.can_continue():
                    raise UnlearnError(
                        f"{failures[-1]} Other processes still wait inside it, so the sweep stops."
                    ) from error
                if is_main_process():
                    print_heading(f"Failed: {failures[-1]}")
    return failures
