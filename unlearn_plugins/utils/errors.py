"""Failures that the command line prints as one message, without a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches

_MAX_LISTED_CHOICES = 30


class UnlearnError(Exception):
    """An error that the user can correct."""


class DivergenceError(UnlearnError):
    """Training produced a non-finite value. Every process raises it at the same step."""


def make_unknown_name_error(kind: str, name: str, known_names: Iterable[str]) -> UnlearnError:
    """Returns the error for an unknown `name`, with its closest match in `known_names` or else a list of them."""
    choices = sorted(set(known_names))
    if closest_matches := get_close_matches(name.casefold(), choices, n=1, cutoff=0.5):
        hint = f"Did you mean {closest_matches[0]!r}?"
    elif choices:
        suffix = ", ..." if len(choices) > _MAX_LISTED_CHOICES else "."
        hint = f"Choose from: {', '.join(choices[:_MAX_LISTED_CHOICES])}{suffix}"
    else:
        hint = "There are none to choose from."
    return UnlearnError(f"Unknown {kind} {name!r}. {hint}")
