"""Identifies the fine-tuned model and the retain model before either is trained."""

from collections.abc import Container, Sequence
from pathlib import Path

from unlearn_plugins.config.schema import Recipe
from unlearn_plugins.core.backend import Backend
from unlearn_plugins.core.task import Task
from unlearn_plugins.utils.errors import UnlearnError
from unlearn_plugins.utils.hashing import compute_fingerprint
lazy from unlearn_plugins.datasets.questions import Example


def select_fine_tuning_examples(task: Task) -> Sequence[Example]:
    return task.get_fine_tuning_examples() if task.recipe.fine_tune.enabled else ()


def compute_fine_tuning_fingerprint(examples: Sequence[Example], recipe: Recipe) -> str | None:
    rows = [(item.image and item.image.digest, item.question, item.answer, item.score_prompt) for item in examples]
    return compute_fingerprint(rows, recipe.fine_tune.model_dump(exclude={"enabled"})) if examples else None


def get_retain_recipe(recipe: Recipe) -> Recipe:
    """Its `model` is the finished retain model, or the one that it is trained from."""
    settings = recipe.retain_model
    return recipe.model_copy(update={"model": settings.checkpoint or settings.base or recipe.model})


def validate_retain_model_keys(recipe: Recipe, explicit_keys: Container[str]) -> None:
    """A task's default or a stored run may disable the retain model, and the user's source would then be ignored."""
    settings = recipe.retain_model
    if settings.enabled or "retain_model.enabled" in explicit_keys:
        return
    for key, source in {"retain_model.checkpoint": settings.checkpoint, "retain_model.base": settings.base}.items():
        if source and key in explicit_keys:
            raise UnlearnError(f"{key} is set, but the retain model is disabled. Add retain_model.enabled=true.")


def identify_retain_model(task: Task, backend: Backend) -> str | None:
    """Returns a fingerprint, or None if the run has no retain model. The run's own `model` is not part of it."""
    recipe, settings = task.recipe, task.recipe.retain_model
    source, examples = settings.checkpoint or settings.base, task.get_retain_model_examples()
    if source and not examples:
        raise UnlearnError(f"The task {task.name!r} has no retain model. Remove the retain_model.* keys.")
    if not (examples and settings.enabled and (source or recipe.fine_tune.enabled)):
        return None
    if source:
        backend.validate_recipe(get_retain_recipe(recipe))
        if (path := Path(source)).is_dir():
            source = task.planning_context.get_cached_value(
                ("model fingerprint", path), lambda: backend.compute_model_fingerprint(path)
            )
    if settings.checkpoint:
        return compute_fingerprint(source)
    return compute_fingerprint(source, compute_fine_tuning_fingerprint(examples, recipe), recipe.train.cutoff)
