"""Collective operations and error propagation between the processes of one run."""

import atexit
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any

lazy import torch

from unlearn_plugins.utils.errors import UnlearnError

_SHARED_FILE_TIMEOUT_SECONDS = 90  # NFS may hide a new file from other nodes for a minute.
_FAILURE_BARRIER_TIMEOUT = timedelta(seconds=60)


@dataclass(frozen=True)
class Ranks:
    """This process's rank and the world size. All ranks must call the collective methods in the same order."""

    index: int = 0
    count: int = 1

    @property
    def is_main(self) -> bool:
        return self.index == 0

    def shard_items[Item](self, items: Sequence[Item]) -> Sequence[Item]:
        """Return this rank's shard of `items`. It may be empty: no item is padded or repeated."""
        return items[self.index :: self.count]

    def gather[Item](self, value: Item) -> list[Item]:
        """Return every rank's `value`, in rank order."""
        values: list[Any] = [value] * self.count
        if self.count > 1:
            torch.distributed.all_gather_object(values, value)
        return values

    def broadcast(self, value: object) -> Any:
        """Return the main rank's `value`. Unlike `gather`, it allocates only one copy."""
        values = [value]
        if self.count > 1:
            torch.distributed.broadcast_object_list(values)
        return values[0]

    @contextmanager
    def synchronize_errors(self) -> Iterator[None]:
        """Wait for all ranks to finish a block without collective calls. If any rank raises, all ranks raise."""
        try:
            yield
        except Exception as error:
            self.gather(str(error) or repr(error))
            raise
        if failure := next(filter(None, self.gather("")), None):
            raise UnlearnError(failure)

    def run_on_main[Item](self, function: Callable[[], Item]) -> Item:
        """Call `function` on the main rank, and propagate its result or exception to all ranks."""
        result = None
        with self.synchronize_errors():
            if self.is_main:
                result = function()
        return self.broadcast(result)

    @contextmanager
    def destroy_group_on_success(self) -> Iterator[None]:
        """Register `destroy_process_group` to run at exit, but only if the block succeeds.

        Under NCCL it blocks until all ranks call it, so a failed rank would never exit.
        """
        atexit.unregister(torch.distributed.destroy_process_group)
        yield
        if self.count > 1:
            atexit.register(torch.distributed.destroy_process_group)

    def wait_for_path(self, path: Path) -> None:
        """Block until `path`, which the main rank has written, is visible to this rank."""
        deadline = time.monotonic() + _SHARED_FILE_TIMEOUT_SECONDS
        while not path.exists():
            if time.monotonic() > deadline:
                raise UnlearnError(f"Process {self.index} cannot see {path}. Choose an output that all nodes share.")
            time.sleep(1)


class FailureBarrier:
    """After a failure, detects whether every rank has raised, or some are blocked in a collective call."""

    def __init__(self, ranks: Ranks) -> None:
        self._group: Any = (
            torch.distributed.new_group(backend="gloo", timeout=_FAILURE_BARRIER_TIMEOUT) if ranks.count > 1 else None
        )

    def wait_for_ranks(self) -> bool:
        """Return whether all ranks reached the barrier before its timeout."""
        try:
            if self._group is not None:
                torch.distributed.barrier(self._group)
        except RuntimeError:
            return False
        return True
