"""Converts YAML files, `key=value` arguments and Python mappings to nested settings, and merges them."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import reduce
from pathlib import Path
from typing import Any

import yaml
from pydantic import TypeAdapter, ValidationError

from unlearn_plugins.utils.errors import UnlearnError
from unlearn_plugins.utils.yaml_parsing import MAX_DEPTH, make_depth_error, parse_yaml, read_yaml_text

type Settings = dict[str, Any]
type Overrides = Mapping[str, Any] | Sequence[str | Mapping[str, Any]]
"""A mapping, or `key=value` arguments and mappings in ascending order of priority."""

_TEXT_KEYS = ("forget", "label", "output", "data", "model", "method")
_NAMED_SECTIONS = ("method_options", "task_options", "attack_options")
_SWITCH_KEYS = ("tune", "revive")
_BOOLEAN = TypeAdapter(bool)
_TAG_PREFIX = "tag:yaml.org,2002:"
# YAML copied from a web page has no-break spaces, which are not YAML white space.
_SYNTACTIC_SPACES = re.compile(r"^[ \xa0]+|(?<=[:-])\xa0+", re.MULTILINE)


class _SettingsLoader(yaml.CSafeLoader):
    """Rejects duplicate keys, and keeps names and dates as text: `forget: no` is not false."""

    def construct_document(self, node: yaml.Node) -> Any:
        for key, value in node.value if isinstance(node, yaml.MappingNode) else ():
            if key.value in _TEXT_KEYS:
                for item in value.value if isinstance(value, yaml.SequenceNode) else [value]:
                    if isinstance(item, yaml.ScalarNode) and item.tag != f"{_TAG_PREFIX}null":
                        item.tag = f"{_TAG_PREFIX}str"
        return super().construct_document(node)

    def flatten_mapping(self, node: yaml.MappingNode) -> None:
        if not hasattr(node, "is_flattened"):  # Once flattened, it repeats the keys that override a `<<` merge.
            seen_keys = set()
            for key in (key for key, _ in node.value if key.tag == f"{_TAG_PREFIX}str"):
                if str(key.value) in seen_keys:
                    raise yaml.YAMLError(f"line {key.start_mark.line + 1} has the duplicate key {key.value!r}")
                seen_keys.add(str(key.value))
            vars(node)["is_flattened"] = True
        super().flatten_mapping(node)


_SettingsLoader.add_constructor(f"{_TAG_PREFIX}timestamp", lambda _, node: node.value)
# YAML 1.1 parses 1e-4 as a string.
_SettingsLoader.add_implicit_resolver(
    f"{_TAG_PREFIX}float", re.compile(r"[-+]?[0-9]+(?:\.[0-9]*)?[eE][-+]?[0-9]+$"), list("-+0123456789")
)


def read_settings(path: Path) -> Settings:
    text = _SYNTACTIC_SPACES.sub(lambda match: " " * len(match[0]), read_yaml_text(path))
    document = parse_yaml(text, path, _SettingsLoader)
    if not isinstance(document, dict | None):
        raise UnlearnError(f"{path} must hold `key: value` lines.")
    try:
        return _expand_keys(convert_value(document or {}))  # The conversion copies aliased nodes.
    except UnlearnError as error:
        raise UnlearnError(f"{path}: {error}") from error


def parse_overrides(overrides: Overrides) -> Settings:
    items = [overrides] if isinstance(overrides, Mapping) else overrides
    mappings = (_parse_argument(item) if isinstance(item, str) else convert_value(item) for item in items)
    return reduce(merge_settings, map(_expand_keys, mappings), {})


def parse_value(key: str, text: str) -> Any:
    """Keeps a scalar as a string for the schema to convert, so `forget=no` and `output=007` are unchanged."""
    if text[0] + text[-1] in ("[]", "{}"):
        return parse_yaml(text, f"The value of {key}", yaml.CBaseLoader if key in _TEXT_KEYS else _SettingsLoader)
    return None if text == "null" else text


def convert_value(value: Any, depth: int = 0) -> Any:
    """Converts a Python value to JSON's types. Paths and NumPy scalars become text, which the schema parses."""
    if depth > MAX_DEPTH:
        raise make_depth_error("A setting")
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return {key: convert_value(item, depth + 1) for key, item in value.items()}
    if isinstance(value, Iterable) and not isinstance(value, str):
        return [convert_value(item, depth + 1) for item in (sorted(value) if isinstance(value, set) else value)]
    return str(value)


def merge_settings(base: Settings, update: Settings) -> Settings:
    merged = dict(base)
    for key, value in update.items():
        are_both_sections = isinstance(value, dict) and isinstance(base.get(key), dict)
        merged[key] = merge_settings(base[key], value) if are_both_sections else value
    return merged


def nest_value(names: Sequence[str], value: Any) -> Settings:
    return {names[0]: nest_value(names[1:], value) if names[1:] else value}


def _parse_argument(argument: str) -> Settings:
    key, equals, text = argument.partition("=")
    if not (key and equals and text):
        raise UnlearnError(f"Expected key=value, got {argument!r}.")
    return {key: parse_value(key, text)}


def _expand_keys(mapping: Mapping[Any, Any], parents: tuple[str, ...] = ()) -> Settings:
    """Nests dotted keys. The keys inside an option's value, such as module names, are data and keep their dots."""
    settings: Settings = {}
    for key, value in mapping.items():
        names = str(key).split(".")
        if len(path := (*parents, *names)) > MAX_DEPTH:
            raise make_depth_error(f"The key {str(key)[:40]!r}")
        if isinstance(value, dict) and len(path) < (3 if path[0] in _NAMED_SECTIONS else 2):
            value = _expand_keys(value, path)
        else:
            value = _normalize_leaf(path, value)
        _insert_settings(settings, nest_value(names, value), parents)
    return settings


def _normalize_leaf(path: tuple[str, ...], value: Any) -> Any:
    key = ".".join(path)
    if value == "" and path[0] not in ("options", *_NAMED_SECTIONS):  # As a path, it would be the working directory.
        raise UnlearnError(f"The value of {key!r} is empty.")
    if key in _SWITCH_KEYS:  # `tune=true` is the section with no key changed, and `tune=false` is no section.
        with suppress(ValidationError):
            return {} if _BOOLEAN.validate_python(value) else None
    return str(value) if key in _TEXT_KEYS and isinstance(value, int | float) else value


def _insert_settings(settings: Settings, addition: Settings, parents: tuple[str, ...]) -> None:
    """Within one file or mapping no spelling has priority, so two values for a key are an error."""
    for key, value in addition.items():
        existing = settings.setdefault(key, value)
        if existing is value:
            continue
        if isinstance(existing, dict) and isinstance(value, dict):
            _insert_settings(existing, value, (*parents, key))
        elif existing != value:
            raise UnlearnError(
                f"The key {'.'.join((*parents, key))!r} has conflicting values in its dotted and nested spellings. "
                "Keep one."
            )
