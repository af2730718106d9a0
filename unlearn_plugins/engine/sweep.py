"""Plans one run for each combination of some recipe keys' values."""

import json
import math
import re
from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any

from unlearn_plugins.config.settings import Overrides, Settings, convert_value, parse_overrides, parse_value
from unlearn_plugins.engine.plan import Plan
from unlearn_plugins.engine.planning import Planner
from unlearn_plugins.utils.errors import UnlearnError
from unlearn_plugins.utils.grouping import group_by

_MAX_CELLS = 10_000
_POOLED_KEYS = ("seed", "forget")
_COMMA_OUTSIDE_BRACKETS = re.compile(r",(?![^\[]*\])")


def parse_axes(axes: Sequence[str]) -> dict[str, list[Any]]:
    """Each is `key=value,value`."""
    choices: dict[str, list[Any]] = {}
    for axis in axes:
        key, _, listed = axis.partition("=")
        values = [value.strip() for value in _COMMA_OUTSIDE_BRACKETS.split(listed)]
        if not (key and all(values)) or key in choices:
            raise UnlearnError(f"--over takes key=value,value, with each key once. Got {axis!r}.")
        choices[key] = [parse_value(key, value) for value in dict.fromkeys(values)]
    return choices


def plan_sweep(settings: Overrides, choices: Mapping[str, Sequence[Any]], planner: Planner) -> list[Plan]:
    """All cells are checked before the first one runs."""
    if "output" in choices:
        raise UnlearnError("output= is the one directory that holds a sweep's runs. Give it before --over.")
    if any(key.partition(".")[0] == "revive" for key in choices):
        raise UnlearnError("A sweep has one revival protocol. For another, call `unlearn revive` on its directory.")
    if (cells := math.prod(map(len, choices.values()))) > _MAX_CELLS:
        raise UnlearnError(f"This sweep has {cells:,} runs, and the limit is {_MAX_CELLS:,}.")

    shared_settings = parse_overrides(settings)

    def plan_cell(cell: Settings, inherited: Settings) -> Plan:
        axes = {key: _format_value(value) for key, value in cell.items()}
        return planner.plan_run([shared_settings, inherited, *({key: value} for key, value in cell.items())], axes)

    planned_cells = [
        (cell := dict(zip(choices, map(convert_value, combination), strict=True)), plan_cell(cell, {}))
        for combination in product(*choices.values())
    ]
    # New runs inherit the previous `train.replay` of a stored run in their table row, so that the row still pools.
    inherited_by_row = {
        _get_row_key(cell): {"train.replay": plan.previous_defaults["train.replay"]}
        for cell, plan in planned_cells
        if "train.replay" in plan.previous_defaults
    }
    plans: dict[tuple[Any, ...], Plan] = {}
    for cell, default_plan in planned_cells:
        inherited = None if default_plan.directory.is_started else inherited_by_row.get(_get_row_key(cell))
        plan = plan_cell(cell, inherited) if inherited else default_plan
        plans.setdefault((plan.directory.path, plan.recipe.label, *plan.evaluation.fingerprints.items()), plan)
    by_model = group_by(plans.values(), lambda plan: plan.recipe.get_loading_key())  # So that each model loads once.
    return [plan for group in by_model.values() for plan in group]


def _get_row_key(cell: Settings) -> tuple[str, ...]:
    return tuple(_format_value(value) for key, value in cell.items() if key not in _POOLED_KEYS)


def _format_value(value: Any) -> str:
    """Spells `value` as on the command line, for a run directory's name."""
    if isinstance(value, list):
        return f"[{','.join(map(_format_value, value))}]"
    return value if isinstance(value, str) else json.dumps(value)
