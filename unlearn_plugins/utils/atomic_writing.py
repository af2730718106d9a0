"""Writes files and directories atomically, and reports I/O errors."""

import json
import os
import re
import shutil
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

from unlearn_plugins.utils.errors import UnlearnError

_SYSTEM_ENTRIES = ("lost+found", ".DS_Store", "Thumbs.db", "desktop.ini", "System Volume Information", "$RECYCLE.BIN")
_STAGING_PREFIX = ".unlearn-staging-"
# safetensors and tokenizers quote Rust's I/O error. torch raises RuntimeError with one of the other messages.
_IO_ERROR_MESSAGE = re.compile(
    r"\(os error \d+\)|iostream error|PytorchStreamWriter failed|unexpected pos \d+|open file failed with strerror"
    r"|File .* cannot be opened|Parent directory .* does not exist"
)


def validate_empty_directory(directory: Path) -> None:
    """Raises unless `directory` is absent or empty. Ignores system files and a killed process's staging directory."""
    if directory.exists() and (not directory.is_dir() or any(map(_is_user_entry, directory.iterdir()))):
        raise UnlearnError(f"{directory} exists and is not an empty directory. Choose another path.")


def _is_user_entry(path: Path) -> bool:
    return path.name not in _SYSTEM_ENTRIES and not path.name.startswith(_STAGING_PREFIX)


def find_existing_ancestor(path: Path) -> Path:
    return next(ancestor for ancestor in (path, *path.parents) if ancestor.exists())


def write_bytes_atomically(path: Path, content: bytes) -> None:
    with write_file_atomically(path) as temporary_path:
        temporary_path.write_bytes(content)


@contextmanager
def write_file_atomically(path: Path) -> Iterator[Path]:
    """Yields a temporary path, which replaces `path` on success. Readers never see a partial file."""
    temporary_path = path.with_name(f".{path.name}.{uuid.uuid4().hex}.partial")
    try:
        with report_write_errors(path):
            yield temporary_path
            _sync_file(temporary_path)
            temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


@contextmanager
def report_write_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if not is_io_error(error):
            raise
        raise make_write_error(path, error) from error


def is_io_error(error: Exception) -> bool:
    if isinstance(error, UnlearnError):
        return False
    return isinstance(error, OSError) or bool(_IO_ERROR_MESSAGE.search(str(error)))


def make_write_error(path: Path, error: Exception) -> UnlearnError:
    """Includes the free disk space, since library errors often omit the file and the cause."""
    free_bytes = shutil.disk_usage(find_existing_ancestor(path)).free
    return UnlearnError(f"Cannot write {path}, on a disk with {free_bytes / 1e6:,.0f} MB free ({error}).")


def flush_directory(directory: Path) -> None:
    """Calls `fsync` on every file under `directory`, and applies the umask's mode, since safetensors writes 0600."""
    for path in directory.rglob("*"):
        if path.is_file(follow_symlinks=False):
            with suppress(OSError):  # FAT and some network file systems have no modes.
                path.chmod(directory.stat().st_mode & 0o666)  # mkdir applied the umask. os.umask is not thread-safe.
            _sync_file(path)


@contextmanager
def write_directory_atomically(target: Path) -> Iterator[Path]:
    """Yields a staging path at which to create a directory. It becomes `target` only on success.

    An existing empty `target` is filled, not replaced: rename fails on a mount point and on Windows, and would leave a
    shell in a deleted working directory.
    """
    with report_write_errors(target):
        target_exists = target.is_dir()
        target.parent.mkdir(parents=True, exist_ok=True)
        staging = Path(
            mkdtemp(prefix=_STAGING_PREFIX, suffix=".partial", dir=target if target_exists else target.parent)
        )
        try:
            yield (content := staging / "content")
            flush_directory(content)
            if target_exists:
                validate_empty_directory(target)
                _move_entries(content, target)
            else:
                content.replace(target)
        finally:
            shutil.rmtree(staging, ignore_errors=True)


def _move_entries(source: Path, target: Path) -> None:
    with ExitStack() as rollback:
        for path in sorted(source.iterdir()):
            rollback.callback(path.rename(target / path.name).rename, path)
        rollback.pop_all()


def _sync_file(path: Path) -> None:
    with path.open("r+b") as file:
        os.fsync(file.fileno())


def write_json(path: Path, value: Any) -> None:
    write_bytes_atomically(path, json.dumps(value, indent=2, allow_nan=False).encode() + b"\n")
