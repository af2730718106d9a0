"""Applies the recipe values that a task declares as its defaults."""

from unlearn_plugins.config.loading import ResolvedRecipe, override_recipe, resolve_recipe
from unlearn_plugins.config.schema import Recipe, flatten_settings
from unlearn_plugins.config.settings import Overrides, parse_overrides
from unlearn_plugins.core.registry import PluginRegistry
from unlearn_plugins.storage.migrations import migrate_recipe_file


def apply_task_defaults(resolved: ResolvedRecipe, overrides: Overrides, registry: PluginRegistry) -> Recipe:
    """A key keeps its value if the user set it, directly or by choosing a preset."""
    recipe, chosen_keys = resolved
    if not (recipe.task and (defaults := registry.get_task(recipe.task).defaults)):
        return recipe
    if "preset" in chosen_keys:
        with_default_preset = [parse_overrides(overrides), {"preset": "default", "method": recipe.method}]
        baseline = resolve_recipe(with_default_preset, registry.get_recipes(), migrate_recipe_file).recipe
        before, after = (flatten_settings(item.model_dump()) for item in (baseline, recipe))
        chosen_keys |= {key for key, value in after.items() if before.get(key) != value}
    return override_recipe(recipe, {key: value for key, value in defaults.items() if key not in chosen_keys})
