"""Generates the reference for recipe keys and for the options of methods, tasks and attacks, from their schemas."""

import json
import textwrap
from collections.abc import Iterator, Mapping
from typing import Literal, get_args, get_origin

from pydantic import BaseModel
from pydantic.fields import FieldInfo
from pydantic_core import to_jsonable_python

from unlearn_plugins.config.loading import get_section_type
from unlearn_plugins.config.schema import Recipe
from unlearn_plugins.core.evaluator import Evaluator
from unlearn_plugins.core.registry import PluginRegistry

_NAME_WIDTH = 10
_INDENT = " " * (_NAME_WIDTH + 1)


def describe_methods(registry: PluginRegistry) -> str:
    """Returns the output of `unlearn methods`: the methods, then the tasks, then the attacks."""
    lines = []
    for name, method in sorted(registry.get_methods().items()):
        lines += [_format_summary(name, method), f"{_INDENT}from {registry.get_package(name)}"]
        lines += _format_options(method.options_type, "options.")
    lines += _format_evaluators("Tasks", "task_options", registry.get_tasks())
    lines += _format_evaluators("Attacks", "attack_options", registry.get_attacks())
    return "\n".join(lines)


def describe_keys() -> str:
    """Returns the content of docs/keys.md."""
    lines = ["# Recipe keys", "", "`unlearn keys` prints this page. [Recipes](recipes.md) says where values come from."]
    lines += _format_table(Recipe, "")
    for name, field in Recipe.model_fields.items():
        if section := get_section_type(field):
            description = textwrap.fill(_format_description(field), 120)
            lines += ["", f"## {name}", "", description, *_format_table(section, f"{name}.")]
    return "\n".join(lines)


def _format_evaluators(heading: str, options_key: str, evaluators: Mapping[str, type[Evaluator]]) -> list[str]:
    lines = ["", f"{heading}:"]
    for name, evaluator in sorted(evaluators.items()):
        lines += [_format_summary(name, evaluator), *_format_options(evaluator.options_type, f"{options_key}.{name}.")]
    return lines


def _format_summary(name: str, plugin_class: type) -> str:
    summary = (plugin_class.__doc__ or "").strip().partition("\n")[0]
    return f"{name:{_NAME_WIDTH}} {summary}".rstrip()


def _format_options(schema: type[BaseModel], prefix: str) -> list[str]:
    return [
        f"{_INDENT}{f'{key}={default}':34} {description.replace('`', '')}".rstrip()
        for key, default, description in _describe_fields(schema, prefix)
    ]


def _format_table(schema: type[BaseModel], prefix: str) -> list[str]:
    rows = (
        f"| `{key}` | {default and f'`{default}`'} | {description} |"
        for key, default, description in _describe_fields(schema, prefix)
    )
    return ["", "| Key | Default | Meaning |", "|---|---|---|", *rows]


def _describe_fields(schema: type[BaseModel], prefix: str) -> Iterator[tuple[str, str, str]]:
    """Yields each field's dotted key, default and description. It omits top-level sections, which have own tables."""
    for name, field in schema.model_fields.items():
        if not (section := get_section_type(field)):
            yield prefix + name, _format_default(field), _format_description(field)
        elif prefix:
            yield from _describe_fields(section, f"{prefix}{name}.")


def _format_default(field: FieldInfo) -> str:
    """Returns the default in command-line syntax, or an empty string if it is not a constant."""
    if field.is_required() or field.default_factory:
        return ""
    value = to_jsonable_python(field.default, fallback=str)
    return value if isinstance(value, str) else json.dumps(value)


def _format_description(field: FieldInfo) -> str:
    choices = get_args(field.annotation) if get_origin(field.annotation) is Literal else ()
    suffix = f" One of {', '.join(f'`{choice}`' for choice in choices)}." if len(choices) > 1 else ""
    return " ".join(f"{field.description or ''}{suffix}".split())
