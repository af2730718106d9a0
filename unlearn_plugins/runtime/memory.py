"""Allocator and garbage collector settings, and peak memory measurement."""

import ctypes
import gc
import platform
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
lazy import resource

import psutil
import torch
from accelerate.utils import release_memory

from unlearn_plugins.utils.errors import UnlearnError

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # From malloc.h.
_RESET_PEAK = "5"  # From proc(5).


def reuse_freed_memory() -> None:
    """Stop glibc from unmapping large freed blocks, which makes the next allocation page-fault."""
    if platform.libc_ver()[0] == "glibc":
        for threshold in (_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD):
            ctypes.CDLL(None).mallopt(threshold, 2**30)


@contextmanager
def freeze_gc() -> Iterator[None]:
    """Exclude existing objects from the garbage collection that follows each release of a model.

    Enter it after the libraries are imported.
    """
    is_outermost = gc.get_freeze_count() == 0
    if is_outermost:
        gc.freeze()
    try:
        yield
    finally:
        if is_outermost:
            gc.unfreeze()


@contextmanager
def explain_out_of_memory(activity: str, advice: str) -> Iterator[None]:
    """Converts `torch.OutOfMemoryError` to an `UnlearnError`. It is also a decorator."""
    try:
        yield
    except torch.OutOfMemoryError as error:
        raise UnlearnError(f"The GPU ran out of memory while {activity}. {advice}") from error


def get_peak_memory_gb() -> dict[str, float]:
    if sys.platform == "win32":
        host_bytes = psutil.Process().memory_info().peak_wset
    else:
        host_bytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    gpu = {"gpu": torch.cuda.max_memory_allocated()} if torch.cuda.is_initialized() else {}
    return {device: round(size / 1e9, 2) for device, size in {"host": host_bytes, **gpu}.items()}


def reset_peak_memory() -> None:
    """Make each run of a sweep report its own peak. The peak of host memory can be reset only on Linux."""
    release_memory()
    if torch.cuda.is_initialized():
        torch.cuda.reset_peak_memory_stats()
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
    with suppress(OSError):
        Path("/proc/self/clear_refs").write_text(_RESET_PEAK)
