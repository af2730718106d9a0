"""Reads text and JSON files, within limits on size and depth."""

import json
import math
import re
from importlib.resources import files
from pathlib import Path
from typing import Any

lazy from charset_normalizer import CharsetMatch, from_bytes

from unlearn_plugins.utils.errors import UnlearnError

_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_MAX_CP1252_CHAOS = 0.3  # Nearly any bytes are valid cp1252. Above this ratio they are probably another code page.
_NON_ASCII_RUN = re.compile(r"[^\x00-\x7f]+")
_MIN_MOJIBAKE_CHARACTERS = 4
_MAX_LIST_BYTES = 10_000_000
_MAX_JSON_DEPTH = 100


def data_file(name: str) -> Path:
    """Returns the path of a file in the package's `data` directory."""
    return Path(str(files("unlearn_plugins.data"))) / name


def read_text(path: Path, max_bytes: int | None = None) -> str:
    """Decodes a user's UTF-8, UTF-16 or Windows-1252 file, with universal newlines."""
    with path.open("rb") as file:
        content = file.read(-1 if max_bytes is None else max_bytes + 1)
    if max_bytes is not None and len(content) > max_bytes:
        raise UnlearnError(f"{path} is larger than the limit of {max_bytes / 1e6:g} MB.")
    # The library's own ranking can prefer cp1252 for valid UTF-8, so it keeps every match and _ENCODINGS ranks them.
    matches = from_bytes(content, cp_isolation=_ENCODINGS, threshold=math.inf, preemptive_behaviour=False)
    match = min(matches, key=lambda candidate: _ENCODINGS.index(candidate.encoding), default=None)
    if match is None or (match.encoding == "cp1252" and _is_mojibake(match)) or "\0" in str(match):
        raise UnlearnError(f"{path} is not UTF-8 text, and its encoding cannot be identified. Save it as UTF-8.")
    return str(match).replace("\r\n", "\n").replace("\r", "\n")


def _is_mojibake(match: CharsetMatch) -> bool:
    """ASCII paths dilute `chaos`. Western words have few adjacent non-ASCII characters, and other scripts have many."""
    runs = _NON_ASCII_RUN.findall(str(match))
    mojibake_length = sum(len(run) for run in runs if len(run) >= _MIN_MOJIBAKE_CHARACTERS and len(set(run)) > 1)
    return match.chaos > _MAX_CP1252_CHAOS or 2 * mojibake_length > sum(map(len, runs))


def read_stored_json(path: Path) -> Any:
    """Reads a file that this package wrote, so without the slower checks of `parse_json`."""
    try:
        return json.loads(path.read_text(encoding="utf-8-sig"))
    except (RecursionError, ValueError) as error:
        raise UnlearnError(f"{path} is damaged: {error}.") from error


def read_lines(path: Path) -> list[str]:
    """Returns the non-blank lines of a text file. Raises if there are none."""
    lines = [" ".join(line.split()) for line in read_text(path, _MAX_LIST_BYTES).splitlines() if line.strip()]
    if not lines:
        raise UnlearnError(f"{path} is empty. It needs one entry per line.")
    return lines


def read_json(path: Path) -> Any:
    """Reads a user's JSON file. Stored files go through `read_versioned`."""
    return parse_json(read_text(path), path)


def parse_json(text: str, source: Path | str) -> Any:
    """Rejects conflicting duplicate keys and deep nesting. `source` names the file or line in error messages."""
    try:
        value = json.loads(text, object_pairs_hook=_build_object)
    except RecursionError:
        pass
    except ValueError as error:
        raise UnlearnError(f"{source} is damaged: {error}.") from error
    else:
        if not _exceeds_depth(value, _MAX_JSON_DEPTH):
            return value
    raise UnlearnError(f"{source} is nested deeper than the limit of {_MAX_JSON_DEPTH} levels.")


def _build_object(items: list[tuple[str, Any]]) -> dict[str, Any]:
    """Rejects a key with two different values, of which `json` would silently keep the last."""
    if len(record := dict(items)) < len(items):
        for key, value in items:
            if record[key] != value:
                raise ValueError(f"an object has the key {key[:60]!r} twice, with different values")
    return record


def _exceeds_depth(value: Any, max_depth: int) -> bool:
    containers: list[Any] = [[value]]
    for _ in range(max_depth + 1):
        containers = [
            child
            for container in containers
            for child in (container.values() if isinstance(container, dict) else container)
            if isinstance(child, (dict, list))
        ]
        if not containers:
            return False
    return True


def read_versioned(path: Path, version: int) -> dict[str, Any]:
    """Reads a stored JSON object, and raises unless its `format` key equals `version`."""
    return validate_version(read_stored_json(path), path, version)


def validate_version(stored: Any, path: Path, version: int) -> dict[str, Any]:
    stored_version = stored.get("format") if isinstance(stored, dict) else None
    if stored_version != version:
        raise UnlearnError(
            f"{path} has format {stored_version!r}, and this version of unlearn-plugins reads {version}."
        )
    return stored
