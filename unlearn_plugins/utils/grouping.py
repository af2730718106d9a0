"""Groups items by key, in order of first occurrence, and interleaves groups."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from itertools import zip_longest


def group_by[Item, Key: Hashable](items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    groups: dict[Key, list[Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def interleave_groups[Item](groups: Iterable[Iterable[Item]]) -> Iterator[Item]:
    """Round-robin, until every group is exhausted. No item may be None."""
    return (item for row in zip_longest(*groups) for item in row if item is not None)
