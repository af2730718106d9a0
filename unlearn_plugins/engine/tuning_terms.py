"""Selects the metrics that tuning ranks by, and makes the side tasks that measure them part of a run's identity."""

from dataclasses import replace

from unlearn_plugins.core.task import Task
from unlearn_plugins.engine.evaluators import EvaluationPlan
from unlearn_plugins.engine.plan import Plan, UnlearningPlan
from unlearn_plugins.storage.schemas import TUNING_TASKS, MetricDefinition
from unlearn_plugins.utils.errors import UnlearnError
from unlearn_plugins.utils.hashing import compute_fingerprint


def select_tuning_terms(plan: Plan) -> dict[str, list[MetricDefinition]]:
    """By task name, with the main task first. A search that started without `TUNING_TASKS` keeps H-mean's terms."""
    assert plan.unlearning is not None
    if TUNING_TASKS in plan.unlearning.inputs:
        return _select_task_terms(plan.evaluation)
    return {plan.task.name: [definition for definition in plan.evaluation.definitions if definition.in_summary]}


def add_tuning_tasks(unlearning: UnlearningPlan, evaluation: EvaluationPlan) -> UnlearningPlan:
    """Also validates that the main task can be tuned on. A run that the engine does not tune is unchanged."""
    if not unlearning.validation:
        return unlearning
    (main_task, main_terms), *side_tasks = _select_task_terms(evaluation).items()
    if {term.role for term in main_terms} != {"forgetting", "utility"}:
        raise UnlearnError(f"Tuning needs a bounded forgetting metric and utility metric, and {main_task} lacks one.")
    tasks = ", ".join(
        sorted(f"{name}@{compute_fingerprint(evaluation.evaluators[name].conditions)[:8]}" for name, _ in side_tasks)
    )
    return replace(
        unlearning,
        inputs=unlearning.inputs | {TUNING_TASKS: tasks},
        variant=unlearning.variant | ({TUNING_TASKS: tasks} if tasks else {}),
    )


def keep_stored_tuning_terms(plan: Plan) -> Plan:
    """Removes `TUNING_TASKS` if the stored run lacks it, since its logged trials have only H-mean's terms."""
    unlearning, run = plan.unlearning, plan.directory
    if not (unlearning and unlearning.validation and run.inputs_file.exists()) or TUNING_TASKS in run.read_inputs():
        return plan
    inputs, variant = (
        {key: value for key, value in values.items() if key != TUNING_TASKS}
        for values in (unlearning.inputs, unlearning.variant)
    )
    return replace(plan, unlearning=replace(unlearning, inputs=inputs, variant=variant))


def _select_task_terms(evaluation: EvaluationPlan) -> dict[str, list[MetricDefinition]]:
    terms = {
        name: [definition for definition in planned.definitions if definition.in_net_score]
        for name, planned in evaluation.evaluators.items()
        if isinstance(planned.evaluator, Task)
    }
    main_task = next(iter(terms))
    return {name: task_terms for name, task_terms in terms.items() if task_terms or name == main_task}
