"""Reports each training step, and stops a diverged run before its weights can be saved."""

import math
from typing import Any

from transformers import TrainerCallback, TrainerControl, TrainerState

from unlearn_plugins.core.method import Job
from unlearn_plugins.utils.errors import DivergenceError
from unlearn_plugins.utils.progress import make_progress_bar
from unlearn_plugins.vlm.checkpoints import CheckpointCallback

_DEEPSPEED_OVERFLOW_NORM = -1


class MonitorCallback(TrainerCallback):
    """The logged loss and gradient norm are reduced over all ranks, so all ranks stop at the same step."""

    def __init__(self, job: Job, checkpoints: CheckpointCallback) -> None:
        self._job, self._checkpoints = job, checkpoints
        self._bar = make_progress_bar(None, 0, "step")

    def close(self) -> None:
        self._bar.close()

    def on_train_begin(self, args: Any, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        label = "Training" if state.is_world_process_zero else None
        self._bar = make_progress_bar(label, state.max_steps, "step", state.global_step)

    def on_log(self, args: Any, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        logs = kwargs["logs"]
        if "loss" not in logs:  # The final summary.
            return
        norm = logs.get("grad_norm", 0)
        for name, value in (
            ("loss", logs["loss"]),
            ("gradient norm", math.inf if norm == _DEEPSPEED_OVERFLOW_NORM else norm),
        ):
            if not math.isfinite(value):
                # The previous step produced the weights that failed, so its checkpoint is excluded.
                checkpoint = self._checkpoints.find_latest(before_step=state.global_step - 1)
                advice = f"The last good checkpoint is {checkpoint}." if checkpoint else "No checkpoint precedes it."
                raise DivergenceError(
                    f"Training diverged at step {state.global_step} of {state.max_steps}: the {name} is {value}. "
                    f"{advice} Lower train.learning_rate or train.epochs."
                )
        self._bar.set_postfix(loss=f"{logs['loss']:.3g}", refresh=False)
        self._bar.update()
        self._job.on_step(state.global_step, state.max_steps, logs["loss"])
