"""Replaces the `forward` method of one module instance temporarily."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def override_forward(module: Any, forward: Callable[..., Any]) -> Iterator[None]:
    """Make calls of `module` run `forward`. Its hooks still run, and any earlier override is restored on exit."""
    attributes = vars(module)
    previous = attributes.get("forward")
    attributes["forward"] = forward
    try:
        yield
    finally:
        if previous is None:
            del attributes["forward"]
        else:
            attributes["forward"] = previous
