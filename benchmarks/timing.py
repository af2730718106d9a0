"""Times functions and commands. It imports torch lazily, since a child's peak memory starts from its parent's."""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryFile

lazy import torch

UNLEARN_COMMAND = [sys.executable, "-m", "unlearn_plugins"]


@dataclass(frozen=True)
class CommandUsage:
    wall_seconds: float
    cpu_seconds: float
    peak_memory_mb: float


def measure_seconds(function: Callable[[], object], repeat_count: int = 5) -> float:
    """Return the median wall time of `function`, including its pending GPU work."""
    durations = []
    for _ in range(repeat_count):
        started = time.perf_counter()
        function()
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        durations.append(time.perf_counter() - started)
    return statistics.median(durations)


def measure_command(*command: str | Path) -> CommandUsage:
    """Exit with the output of `command` if it fails."""
    started = time.perf_counter()
    with TemporaryFile("w+") as output:
        _, status, usage = os.wait4(subprocess.Popen(command, stdout=output, stderr=output).pid, 0)
        if status:
            output.seek(0)
            raise SystemExit(f"{output.read()}\nThe command failed: {' '.join(map(str, command))}")
    return CommandUsage(time.perf_counter() - started, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)


def print_command_usage(label: str, *command: str | Path) -> None:
    usage = measure_command(*command)
    print(f"{label:40} {usage.wall_seconds:6.1f} s {usage.peak_memory_mb:6.0f} MB", flush=True)


def format_speedup(baseline_seconds: float, engine_seconds: float) -> str:
    return f"{baseline_seconds:.4g} / {engine_seconds:.3g} = **{baseline_seconds / engine_seconds:.1f}x**"
