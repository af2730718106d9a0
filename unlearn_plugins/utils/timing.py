"""Times the work whose results are cached, so that it is excluded from the timing of a sweep's first method."""

import time
from collections.abc import Iterator
from contextlib import contextmanager


class Stopwatch:
    def __init__(self) -> None:
        self.seconds = 0.0

    @contextmanager
    def measure_time(self) -> Iterator[None]:
        """Adds the block's duration to `seconds`. Nested blocks are counted once."""
        initial_seconds, start_time = self.seconds, time.perf_counter()
        yield
        self.seconds = initial_seconds + time.perf_counter() - start_time


SHARED_WORK_TIMER = Stopwatch()
