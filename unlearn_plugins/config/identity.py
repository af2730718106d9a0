"""Selects and compares the recipe keys that a stage reads."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from unlearn_plugins.config.schema import Recipe, flatten_settings, matches_key

# These affect memory, time or logging, but not the expected result.
_RESOURCE_KEYS = (
    *("train.checkpoint_seconds", "train.gradient_checkpointing", "train.micro_batch_size", "train.report_to"),
    *("eval.batch_size", "diffusion.batch_size"),
    *("endpoint.key_variable", "endpoint.concurrency", "endpoint.retries", "endpoint.timeout"),
)
ENDPOINT_KEYS = ("endpoint.",)
PROCESSOR_KEYS = ("processor", "chat_template")
"""They are omitted when unset, so that runs that were stored without them keep their identity."""


def select_settings(recipe: Recipe, keys: Iterable[str]) -> dict[str, Any]:
    """The JSON values of `keys`, by dotted key. A name that ends in a dot selects a section."""
    keys = tuple(keys)
    return {
        key: value
        for key, value in flatten_settings(recipe.model_dump(mode="json")).items()
        if matches_key(key, keys) and key not in _RESOURCE_KEYS and f"{key}." not in keys  # An unset section.
        if value is not None or key not in PROCESSOR_KEYS
    }


def find_changed_keys(stored: Mapping[str, Any], requested: Mapping[str, Any]) -> list[str]:
    return [key for key in {**stored, **requested} if stored.get(key) != requested.get(key)]


def is_absolute_path(value: Any) -> bool:
    return isinstance(value, str) and Path(value).is_absolute()


def is_moved_path(stored: Any, requested: Any) -> bool:
    """Whether `stored` is a path that no longer exists, and `requested` another. The caller compares their content."""
    return is_absolute_path(stored) and is_absolute_path(requested) and not Path(stored).exists()
