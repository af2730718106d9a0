"""Saves checkpoints at a time interval, and resumes only from complete ones."""

import math
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from transformers import TrainerCallback, TrainerControl, TrainerState

from unlearn_plugins.runtime.hardware import Hardware
from unlearn_plugins.storage.documents import read_document, write_document
from unlearn_plugins.storage.integrity import compute_digests, validate_digests, validate_tensor_files
from unlearn_plugins.utils.atomic_writing import flush_directory, is_io_error, make_write_error, write_bytes_atomically
from unlearn_plugins.utils.errors import UnlearnError

_COMPLETION_MARKER = "complete"  # The trainer's saves are not atomic, so this file is written last.
_DIGESTS_FILE = "digests.json"
_MAX_CHECKPOINT_COUNT = 2  # The newest checkpoint may hold the weights that diverge in the next step.


class CheckpointCallback(TrainerCallback):
    def __init__(self, directory: Path, interval_seconds: float, hardware: Hardware, stop_at: float = math.inf) -> None:
        """After step `stop_at`, training saves a checkpoint and stops, so that a later call can resume it."""
        self._stop_at = stop_at
        self._directory, self._interval_seconds, self._ranks = directory, interval_seconds, hardware.ranks
        # DeepSpeed's optimizer state is partitioned for one ZeRO stage and one world size.
        self._launch = "no DeepSpeed" if hardware.zero_stage is None else hardware.launch_description
        self._saved_at = time.monotonic()
        self._is_saving = False

    def find_resume_checkpoint(self) -> Path | None:
        with self._ranks.synchronize_errors():
            self._delete_stale_checkpoints()
        latest = self._ranks.broadcast(self.find_latest(self._stop_at))  # A resumed trainer always takes a step.
        if latest and (launch := (latest / _COMPLETION_MARKER).read_text()) != self._launch:
            raise UnlearnError(
                f"{latest} was saved with {launch}, and cannot resume with {self._launch}. "
                f"Launch as before, or delete {self._directory} to train from the start."
            )
        if latest:
            self._ranks.run_on_main(lambda: _validate_checkpoint(latest))
        return latest

    def find_latest(self, before_step: float = math.inf) -> Path | None:
        return next((path for path in self._list_complete() if _parse_step(path) < before_step), None)

    @contextmanager
    def report_save_errors(self) -> Iterator[None]:
        """Convert an I/O error during a save into an `UnlearnError` that names the checkpoint to resume from."""
        try:
            yield
        except Exception as error:
            if not (self._is_saving and is_io_error(error)):
                raise
            latest = self.find_latest()
            advice = f"Run it again to resume from {latest}." if latest else "No checkpoint precedes it."
            failure = UnlearnError(f"{make_write_error(self._directory, error)} {advice}")
            self._delete_stale_checkpoints()
            raise failure from error

    def on_step_end(self, args: Any, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        # The main rank decides, because the ranks' clocks differ.
        is_due = self._ranks.broadcast(time.monotonic() - self._saved_at >= self._interval_seconds)
        should_stop = state.global_step == self._stop_at
        control.should_save = (is_due or should_stop) and state.global_step < state.max_steps
        control.should_training_stop |= should_stop

    def on_log(self, args: Any, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        """Every step is logged, and the last callback's `on_log` runs immediately before any save."""
        self._is_saving = control.should_save

    def on_save(self, args: Any, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        checkpoint = self._directory / f"checkpoint-{state.global_step}"
        with self._ranks.synchronize_errors():
            flush_directory(checkpoint)
        with self._ranks.synchronize_errors():
            if self._ranks.is_main:
                for name in (_COMPLETION_MARKER, _DIGESTS_FILE):  # A run that resumes at a stop saves it again.
                    (checkpoint / name).unlink(missing_ok=True)
                write_document(checkpoint / _DIGESTS_FILE, {"digests": compute_digests(checkpoint)})
                write_bytes_atomically(checkpoint / _COMPLETION_MARKER, self._launch.encode())
            self._delete_stale_checkpoints()
        self._saved_at, self._is_saving = time.monotonic(), False

    def _list_complete(self) -> list[Path]:
        """List the complete checkpoints, newest first."""
        markers = self._directory.glob(f"checkpoint-*/{_COMPLETION_MARKER}")
        return sorted((marker.parent for marker in markers), key=_parse_step, reverse=True)

    def _delete_stale_checkpoints(self) -> None:
        if self._ranks.is_main:
            for path in set(self._directory.glob("checkpoint-*")) - set(self._list_complete()[:_MAX_CHECKPOINT_COUNT]):
                # The marker goes first, so that a partly deleted checkpoint does not count as complete.
                (path / _COMPLETION_MARKER).unlink(missing_ok=True)
                shutil.rmtree(path, ignore_errors=True)


def _validate_checkpoint(checkpoint: Path) -> None:
    advice = f"Delete {checkpoint} to resume from an earlier step."
    if (checkpoint / _DIGESTS_FILE).exists():
        validate_digests(checkpoint, read_document(checkpoint / _DIGESTS_FILE)["digests"], advice)
    else:
        validate_tensor_files(checkpoint, advice)


def _parse_step(checkpoint: Path) -> int:
    return int(checkpoint.name.removeprefix("checkpoint-"))
