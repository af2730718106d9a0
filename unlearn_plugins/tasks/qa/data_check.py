"""`unlearn data check` for a question-answer task."""

from typing import Any

from unlearn_plugins.config.loading import override_recipe, validate_settings
from unlearn_plugins.config.schema import Recipe
from unlearn_plugins.core.evaluator import PlanningContext, PluginLookup
from unlearn_plugins.tasks.qa.base import FactTask
from unlearn_plugins.utils.grouping import group_by


def check_facts(
    task_type: type[FactTask], recipe: Recipe, registry: PluginLookup, *, has_forget: bool, decode: bool
) -> tuple[list[dict[str, Any]], list[str]]:
    """Returns each set's counts of people and facts, and notes. Raises `UnlearnError` for the first problem."""
    keys = {"train.replay"} if has_forget else {"train.replay", "forget"}
    recipe = override_recipe(recipe, {key: value for key, value in task_type.defaults.items() if key in keys})
    name = task_type.name
    options = validate_settings(task_type.options_type, recipe.task_options.get(name, {}), f"task_options.{name}.")
    task = task_type(options, PlanningContext(recipe=recipe, registry=registry))
    data = task.load_splits()
    warnings = task.validate_data(data) if decode else []
    training_counts = {"forget": len(data.train.forget), "retain": len(data.train.retain)}
    rows = [
        {
            "set": set_name,
            "people": len({fact.person for fact in facts}),
            "train": training_counts.get(set_name, 0),
            "test": len(facts),
            "text-only test": sum(fact.image is None for fact in facts),
        }
        for set_name, facts in group_by(data.test.images, lambda fact: fact.set_name).items()
    ]
    return rows, [*data.notes, *warnings]
