"""Limits how long idle OpenMP threads busy-wait."""

import os

# libgomp's default is 300,000 iterations, several milliseconds. When two processes share the cores, a thread spins
# for that long after every operation while the thread that it waits for has no core. 3,000 still spans the gap
# between consecutive operations, which OMP_WAIT_POLICY=PASSIVE would not.
_SPIN_COUNT = 3000


def limit_openmp_spinning() -> None:
    """Call it before torch is imported: libgomp reads the environment once, when it loads."""
    if "OMP_WAIT_POLICY" not in os.environ:  # GOMP_SPINCOUNT would override the user's policy.
        os.environ.setdefault("GOMP_SPINCOUNT", str(_SPIN_COUNT))
