"""A size-limited disk cache that methods, runs and processes share."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import xxhash
from filelock import FileLock

from unlearn_plugins.config.schema import Recipe
from unlearn_plugins.utils.atomic_writing import report_write_errors

_CHECKSUM_BYTES = 8
_FILL_RATIO_AFTER_EVICTION = 0.9  # Below 1, so that a full cache is not listed again on every write.
_FILE_MODE, _DIRECTORY_MODE = 0o600, 0o700
_MAX_REPLY_BYTES = 1 << 16


def make_private_directory(directory: Path) -> None:
    """Create a subdirectory of `cache.directory` that only the user can access.

    An existing `cache.directory` keeps its mode, since it may hold other files.
    """
    directory.parent.mkdir(_DIRECTORY_MODE, parents=True, exist_ok=True)
    directory.mkdir(_DIRECTORY_MODE, exist_ok=True)
    with suppress(PermissionError):  # Some file systems have no modes.
        directory.chmod(_DIRECTORY_MODE)


def open_reply_cache(recipe: Recipe) -> DiskCache | None:
    """Endpoint replies cost money, so they have a separate cache, from which features cannot evict them."""
    return _open_cache(recipe, "replies")


def _open_cache(recipe: Recipe, name: str) -> DiskCache | None:
    if not recipe.fast.cache:
        return None
    limit_bytes = int(recipe.cache.limit_gb * 1e9)
    _migrate_replies(recipe.cache.directory, limit_bytes)
    return DiskCache(recipe.cache.directory / name, limit_bytes)


def _migrate_replies(root: Path, limit_bytes: int) -> None:
    """Copy the endpoint replies that version 0.1.0 stored among the features, once. They are its text entries."""
    source, target = root / "entries", root / "replies"
    marker = target / "migrated"
    if marker.exists() or not source.is_dir():
        return
    entries, replies = DiskCache(source, limit_bytes), DiskCache(target, limit_bytes)
    with report_write_errors(target):
        make_private_directory(source)
        make_private_directory(target)
        for path in source.glob("*.entry"):
            with suppress(FileNotFoundError):  # Another process evicted it.
                content = entries.get(path.stem) if path.stat().st_size <= _MAX_REPLY_BYTES else None
                # Tensors contain NUL bytes, and the base model's cached answers are JSON objects.
                if content and b"\0" not in content and not content.startswith(b'{"text":'):
                    replies.put(path.stem, content)
        marker.touch(_FILE_MODE)


class DiskCache:
    """Bytes by key. The least recently used entries are evicted first, and a damaged entry reads as a missing one."""

    def __init__(self, directory: Path, limit_bytes: int) -> None:
        self._directory = directory
        self._limit_bytes = limit_bytes
        # Writers hold a lock, so they can share one size counter and one temporary file.
        self._counter_file = directory / "bytes-used"
        self._temporary_file = directory / "partial"

    @classmethod
    def from_recipe(cls, recipe: Recipe) -> DiskCache | None:
        return _open_cache(recipe, "entries")

    @property
    def capacity(self) -> float:
        """The total size in bytes of the recent entries that eviction retains."""
        return self._limit_bytes * _FILL_RATIO_AFTER_EVICTION

    def __contains__(self, key: str) -> bool:
        return self._get_path(key).exists()

    def get(self, key: str) -> bytes | None:
        try:
            stored = self._get_path(key).read_bytes()
            os.utime(self._get_path(key))
        except FileNotFoundError:
            return None
        checksum, content = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
        return content if checksum == xxhash.xxh3_64_digest(content) else None

    def put(self, key: str, content: bytes) -> None:
        stored = xxhash.xxh3_64_digest(content) + content
        if len(stored) > self._limit_bytes:
            return
        with self._lock_for_writing():
            self._temporary_file.unlink(missing_ok=True)
            used_bytes = self._read_used_bytes()
            if used_bytes is None or used_bytes + len(stored) > self._limit_bytes:
                used_bytes = self._evict_entries(len(stored))
            self._counter_file.touch(_FILE_MODE)
            self._counter_file.write_text(str(used_bytes + len(stored)))  # First, so that a crash can only overcount.
            self._temporary_file.touch(_FILE_MODE)
            self._temporary_file.write_bytes(stored)
            self._temporary_file.replace(self._get_path(key))

    @contextmanager
    def _lock_for_writing(self) -> Iterator[None]:
        with report_write_errors(self._directory):
            make_private_directory(self._directory)
            with FileLock(self._directory / "lock", mode=_FILE_MODE):
                yield

    def _get_path(self, key: str) -> Path:
        return self._directory / f"{key}.entry"

    def _read_used_bytes(self) -> int | None:
        with suppress(FileNotFoundError, ValueError):
            return int(self._counter_file.read_text())
        return None

    def _evict_entries(self, size: int) -> int:
        """Evict entries until `size` more bytes fit. Return the total size of the remaining entries."""
        entries = {path: path.stat() for path in self._directory.glob("*.entry")}
        used_bytes = sum(status.st_size for status in entries.values())
        if used_bytes + size > self._limit_bytes:
            for path in sorted(entries, key=lambda path: entries[path].st_mtime_ns):
                path.unlink()
                used_bytes -= entries[path].st_size
                if used_bytes + size <= self.capacity:
                    break
        return used_bytes
