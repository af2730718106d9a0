"""Claims an output directory for one process."""

import os
from contextlib import AbstractContextManager
from pathlib import Path

from filelock import FileLock, Timeout

from unlearn_plugins.utils.atomic_writing import find_existing_ancestor
from unlearn_plugins.utils.errors import UnlearnError

_LOCK_FILE = ".lock"


def validate_output_directory(path: Path, owner: str) -> None:
    """Refuses a `path` that has content or cannot be created. `owner` is the noun for the message."""
    if path.exists() and (path.is_file() or any(map(_is_content, path.iterdir()))):
        raise UnlearnError(f"{path} exists and is not a {owner} directory. Choose another output.")
    ancestor = find_existing_ancestor(path)
    if not (ancestor.is_dir() and os.access(ancestor, os.W_OK)):
        raise UnlearnError(f"Cannot create {path}: {ancestor} is not a writable directory.")


def acquire_lock(path: Path) -> AbstractContextManager[object]:
    path.mkdir(parents=True, exist_ok=True)
    try:
        return FileLock(path / _LOCK_FILE).acquire(blocking=False)
    except Timeout:
        raise UnlearnError(f"Another process is running in {path}.") from None


def _is_content(path: Path) -> bool:
    return path.name != _LOCK_FILE and path.suffix != ".partial"
