"""The U-Net training loop, which erasure methods and fine-tuning share."""

import math
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from accelerate.utils import reduce
from torch import Tensor

from unlearn_plugins.runtime.distributed import Ranks
from unlearn_plugins.storage.integrity import validate_torch_checkpoint
from unlearn_plugins.utils.atomic_writing import write_file_atomically
from unlearn_plugins.utils.errors import DivergenceError
from unlearn_plugins.utils.hashing import derive_seed
from unlearn_plugins.utils.progress import make_progress_bar
from unlearn_plugins.utils.text_files import validate_version

_FORMAT = 1


@dataclass(frozen=True)
class Schedule:
    steps: int
    learning_rate: float
    weight_decay: float = 0
    max_grad_norm: float = math.inf
    factor: Callable[[int], float] = lambda step: 1
    """Maps a zero-based step to a multiplier of `learning_rate`."""


@dataclass
class TrainingLoop:
    """Trains with AdamW, resuming from `checkpoint` if it exists. Each step is seeded, so resuming is exact."""

    weights: Mapping[str, Tensor]
    schedule: Schedule
    checkpoint: Path
    checkpoint_seconds: float
    seed: tuple[object, ...]
    learning_rate_key: str
    """The recipe key that a divergence error tells the user to lower."""
    ranks: Ranks = field(default_factory=Ranks)
    state: dict[str, Tensor] = field(default_factory=dict)
    """Tensors that the loss carries between steps. Checkpoints include them."""
    losses: list[float] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._optimizer = torch.optim.AdamW(self.weights.values(), weight_decay=self.schedule.weight_decay, fused=True)
        self._saved_at = time.monotonic()
        if self.ranks.broadcast(self.checkpoint.exists()):
            with self.ranks.synchronize_errors():
                self._load_checkpoint()

    def run(
        self,
        compute_terms: Callable[[int], Iterable[Tensor]],
        stop_step: int,
        label: str,
        on_step: Callable[[int, int, float], object] = lambda *_: None,
    ) -> None:
        """Trains until `stop_step`. A step's loss is the sum of `compute_terms(step)` over all processes."""
        with make_progress_bar(label if self.ranks.is_main else None, stop_step, "step", len(self.losses)) as bar:
            for step in range(len(self.losses), stop_step):
                torch.manual_seed(derive_seed(*self.seed, step))
                self.losses.append(self._run_step(step, compute_terms(step)))
                bar.set_postfix(loss=f"{self.losses[-1]:.3g}", refresh=False)
                bar.update()
                if self.ranks.is_main and time.monotonic() - self._saved_at >= self.checkpoint_seconds:
                    self.save_checkpoint()
                on_step(step + 1, self.schedule.steps, self.losses[-1])
        torch.manual_seed(derive_seed(*self.seed))  # Later sampling must not depend on how many steps this call ran.

    def save_checkpoint(self) -> None:
        content: dict[str, Any] = {"format": _FORMAT, "weights": dict(self.weights), "state": self.state}
        self.checkpoint.parent.mkdir(parents=True, exist_ok=True)
        with write_file_atomically(self.checkpoint) as file:
            torch.save(content | {"losses": self.losses, "optimiser": self._optimizer.state_dict()}, file)
        self._saved_at = time.monotonic()

    def _run_step(self, step: int, terms: Iterable[Tensor]) -> float:
        weights, schedule = list(self.weights.values()), self.schedule
        loss = torch.zeros((), device=weights[0].device)
        for term in terms:
            term.backward(inputs=weights)
            loss += term.detach()
        if self.ranks.count > 1:
            loss = reduce(loss, "sum")
            for weight in weights:  # One at a time, because `reduce` clones its input.
                # A process whose shard of the batch is empty has no gradient.
                weight.grad = reduce(torch.zeros_like(weight) if weight.grad is None else weight.grad, "sum")
        if not (loss + torch.nn.utils.clip_grad_norm_(weights, schedule.max_grad_norm)).isfinite():
            raise DivergenceError(
                f"Training diverged at step {step + 1} of {schedule.steps}. Lower {self.learning_rate_key}."
            )
        self._optimizer.param_groups[0]["lr"] = schedule.learning_rate * schedule.factor(step)
        self._optimizer.step()
        self._optimizer.zero_grad()
        return loss.item()

    def _load_checkpoint(self) -> None:
        self.ranks.wait_for_path(self.checkpoint)
        validate_torch_checkpoint(self.checkpoint)
        content = torch.load(self.checkpoint, "cpu", weights_only=True)  # A second copy may not fit on the GPU.
        validate_version(content, self.checkpoint, _FORMAT)
        for key, weight in self.weights.items():
            weight.data.copy_(content["weights"][key])
        self._optimizer.load_state_dict(content["optimiser"])
        device = next(iter(self.weights.values())).device
        for key, tensor in content["state"].items():
            self.state[key] = tensor.detach().to(device).requires_grad_(tensor.requires_grad)
        self.losses = content["losses"]
