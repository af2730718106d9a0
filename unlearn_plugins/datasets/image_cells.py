"""Resolves a table's image cells: paths, lists of paths, base64 and embedded bytes."""

import base64
import os
import re
import unicodedata
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from unlearn_plugins.datasets.cells import is_missing, parse_list
from unlearn_plugins.datasets.conversations import find_inline_images
from unlearn_plugins.utils.errors import UnlearnError
from unlearn_plugins.utils.grouping import group_by

ImageReference = str | Callable[[], bytes]
"""A path, or a function that returns the image file's bytes."""

_DATA_URI_PREFIX = re.compile(r"data:[\w/+.-]*;base64,")
_BASE64_START = re.compile(r"[A-Za-z0-9+/]{64}")


def get_image_sources(cells: dict[str, Any]) -> list[ImageReference]:
    """Returns the distinct images of one row, whose `cells` are keyed by role."""
    if not (items := parse_list(cells.get("image")) or parse_list(cells.get("images"))):
        try:
            items = find_inline_images(cells)
        except UnlearnError:
            if "image" not in cells:  # Otherwise it is a text-only row, whose messages are never used.
                raise
    values = [value for value in map(_unwrap_image, items) if not is_missing(value)]
    return [_parse_source(value) for value in dict.fromkeys(values)]


def _unwrap_image(item: Any) -> Any:
    if isinstance(item, dict):
        keys = [key for key in ("bytes", "path", "url") if key in item]
        item = next((item[key] for key in keys if item[key]), None) if keys else item
    if not (item is None or callable(item) or type(item) in (str, bytes, int)):
        raise UnlearnError(f"the image must be a path or base64 data, and is {str(item)[:60]}.")
    return item


def _parse_source(value: Any) -> ImageReference:
    if callable(value):
        return value
    if isinstance(value, bytes):
        return partial(bytes, value)
    text = str(value).strip()
    if prefix := _DATA_URI_PREFIX.match(text):
        return partial(base64.b64decode, text[prefix.end() :])
    if "." not in text and _BASE64_START.match(text) and _has_image_signature(text):
        return partial(base64.b64decode, text)
    if text.startswith("file://"):
        return unquote(text.removeprefix("file://"))
    if "://" in text:
        raise UnlearnError(f"{text[:300]} is a URL. Download the images, and list their paths.")
    return text.replace("\\", "/").removeprefix("./")


def _has_image_signature(text: str) -> bool:
    """A long path with no extension is valid base64 too."""
    start = base64.b64decode(text[:16])
    signatures = (b"\xff\xd8", b"\x89PNG", b"GIF8", b"RIFF", b"BM", b"II*", b"MM\0")
    return start.startswith(signatures) or start[4:8] == b"ftyp" or len(text) > 4096


class PathResolver:
    """Resolves a table's paths to files in `directory`, or in its subdirectory `prefix`."""

    def __init__(self, directory: Path, prefix: str) -> None:
        self._directory, self._prefix = directory, prefix
        self._list_directory = cache(_list_directory)

    def resolve_path(self, name: str) -> str:
        """Returns the path in the file system's spelling, relative to `directory` unless `name` is absolute."""
        path = name if name.startswith("/") else self._prefix + name
        if self._is_file(path):
            return path
        # ms-swift's paths are relative to the working directory, as "data/a.jpg" is in data/train.json.
        parts = (self._directory / self._prefix).parts
        prefixes = ("/".join(parts[index:]) + "/" for index in range(1, len(parts)))
        shortened = [self._prefix + name.removeprefix(prefix) for prefix in prefixes if name.startswith(prefix)]
        for candidate in (path, *shortened):
            if self._is_file(spelling := self._match_spelling(candidate)):
                return spelling
        hint = "" if name.startswith("/") else f" Paths are relative to {self._directory / self._prefix}."
        raise UnlearnError(f"the file {name[:300]} does not exist.{hint}")

    def _is_file(self, path: str) -> bool:
        return os.path.isfile(os.path.join(self._directory, path))  # noqa: PTH113, PTH118 (pathlib is 5 times slower)

    def _match_spelling(self, path: str) -> str:
        """Windows and macOS ignore letter case, and macOS decomposes accents."""
        matched = ""
        for part in path.split("/"):
            names = self._list_directory(self._directory / matched).get(fold_path(part), [])
            matched += f"{names[0] if len(names) == 1 else part}/"
            if not names and part not in ("", ".", ".."):
                return path
        return matched.removesuffix("/")


def fold_path(path: str) -> str:
    return unicodedata.normalize("NFC", path).casefold()


def _list_directory(directory: Path) -> dict[str, list[str]]:
    try:
        return group_by((path.name for path in directory.iterdir()), fold_path)
    except OSError:
        return {}
