"""Selects the training items that have an image, or the text-only ones."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from unlearn_plugins.datasets.facts import Fact, Modality
from unlearn_plugins.datasets.questions import Example
from unlearn_plugins.datasets.split import Split


def select_modality[Item](items: Sequence[Item], modality: Modality) -> list[Item]:
    """`items` are examples, facts or labelled images."""
    return [item for item in items if _is_text_only(item) == (modality == "text")]


def restrict_split(split: Split[Any], modality: Modality | None) -> Split[Any]:
    """Keep the forget and retain items of `modality`. A set that has none is unchanged."""
    if modality is None:
        return split
    forget, retain = (select_modality(items, modality) or items for items in (split.forget, split.retain))
    return replace(split, forget=forget, retain=retain)


def _is_text_only(item: object) -> bool:
    return isinstance(item, Fact | Example) and item.image is None
