"""Keeps a method's expensive tensors among its checkpoints."""

from collections.abc import Callable

from safetensors.torch import save_file
from torch import Tensor

from unlearn_plugins.core.method import Job
from unlearn_plugins.runtime.checkpoint_loading import read_tensors
from unlearn_plugins.utils.atomic_writing import write_file_atomically


def load_or_compute_tensors(job: Job, name: str, compute: Callable[[], dict[str, Tensor]]) -> dict[str, Tensor]:
    """Return the main rank's result of `compute`, on the CPU. A resumed fit reads it from `job.checkpoints`.

    Every rank must call it. Every rank runs `compute`, which may therefore make collective calls.
    """
    path, ranks = job.checkpoints / f"{name}.safetensors", job.hardware.ranks
    if not ranks.run_on_main(path.exists):
        tensors = compute()
        with ranks.synchronize_errors():
            if ranks.is_main:
                path.parent.mkdir(parents=True, exist_ok=True)
                with write_file_atomically(path) as temporary_path:
                    save_file(tensors, temporary_path)
    with ranks.synchronize_errors():
        ranks.wait_for_path(path)
        return read_tensors(path)
