"""Updates a loss's state after each optimizer step, equally on all ranks, and keeps it in checkpoints."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from transformers import TrainerCallback, TrainerControl, TrainerState

from unlearn_plugins.runtime.distributed import Ranks
from unlearn_plugins.vlm.scoring import Scores

_CHECKPOINT_KEY = "loss_state"


@dataclass(frozen=True)
class LossState:
    """`LossMethod` describes the fields, as `state`, `compute_statistics` and `compute_next_state`."""

    values: dict[str, float]
    """The dictionary that the loss reads. It is updated in place."""
    compute_statistics: Callable[[Mapping[str, Scores]], Mapping[str, Tensor]]
    compute_next: Callable[[Mapping[str, float], float], Mapping[str, float]]


class LossStateCallback(TrainerCallback):
    def __init__(self, loss_state: LossState, ranks: Ranks) -> None:
        self._loss_state, self._ranks = loss_state, ranks
        self._weighted_statistics: list[tuple[str, float]] = []

    @torch.no_grad()
    def add_micro_batch(self, scores: Mapping[str, Scores], step_fraction: float) -> None:
        statistics = self._loss_state.compute_statistics(scores)
        self._weighted_statistics += [(name, step_fraction * float(value)) for name, value in statistics.items()]

    def on_train_begin(self, args: Any, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        stored: Any = state.stateful_callbacks  # The trainer saves it in trainer_state.json, and reads it to resume.
        self._loss_state.values.update(stored.get(_CHECKPOINT_KEY, {}))
        stored[_CHECKPOINT_KEY] = self._loss_state.values

    def on_step_end(self, args: Any, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        means: defaultdict[str, float] = defaultdict(float)
        for rank_statistics in self._ranks.gather(self._weighted_statistics):
            for name, value in rank_statistics:
                means[name] += value
        self._weighted_statistics = []
        self._loss_state.values.update(self._loss_state.compute_next(dict(means), state.global_step / state.max_steps))
