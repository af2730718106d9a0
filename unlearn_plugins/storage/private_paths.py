"""Keeps this machine's paths and server addresses out of the files that a user ships."""

import json
import os
import re
from pathlib import Path, PureWindowsPath
from typing import Any

from unlearn_plugins.config.schema import HUB_NAME
from unlearn_plugins.utils.atomic_writing import write_json

REDACTED = "(private)"
_CONFIG_PATTERNS = ("*config.json", "model_index.json")  # Not vocabularies, whose tokens may resemble paths.
_ABSOLUTE_PATH = re.compile(r"(?:/[^/\n]+/|[A-Za-z]:[\\/]|\\\\)[^\n]+")
_EMBEDDED_LOCATION = re.compile(r"://|(?<![\w<])(?:~\w*|\.{1,2})?/\w|[A-Za-z]:\\|\\\\\w")


def get_public_name(source: str) -> str:
    """A Hub name unchanged, and otherwise the last component of the path."""
    return source if HUB_NAME.fullmatch(source) else PureWindowsPath(source).name  # It parses both separators.


def remove_config_paths(directory: Path) -> None:
    """Shortens each local path in the JSON configs under `directory` to its last component."""
    for path in (path for pattern in _CONFIG_PATTERNS for path in directory.rglob(pattern)):
        config = json.loads(path.read_bytes())
        if (public_config := _shorten_paths(config)) != config:
            write_json(path, public_config)


def redact_locations(value: Any) -> Any:
    """Replaces each string inside the JSON `value` that is, or contains, a path or a URL. Hub names are kept."""
    if isinstance(value, dict):
        return {redact_locations(key): redact_locations(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(redact_locations, value))
    return REDACTED if isinstance(value, str) and _contains_location(value) else value


def _contains_location(text: str) -> bool:
    if HUB_NAME.fullmatch(text):
        return os.path.exists(text)  # noqa: PTH110
    is_relative_path = len(text.split()) == 1 and len(PureWindowsPath(text).parts) > 1
    return is_relative_path or bool(_EMBEDDED_LOCATION.search(text))


def _shorten_paths(value: Any, key: str = "") -> Any:
    if isinstance(value, dict):
        return {name: _shorten_paths(item, name) for name, item in value.items()}
    if isinstance(value, list):
        return [_shorten_paths(item, key) for item in value]
    is_path = isinstance(value, str) and (key.endswith("name_or_path") or _ABSOLUTE_PATH.fullmatch(value))
    return get_public_name(value) if is_path else value
