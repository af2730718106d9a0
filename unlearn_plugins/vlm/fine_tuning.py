"""Supervised fine-tuning of a vision-language model: a fresh adapter on merged weights, or the weights themselves."""

import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from accelerate.utils import release_memory
from torch import Tensor
from transformers import set_seed

from unlearn_plugins.config.schema import FineTune, Lora
from unlearn_plugins.core.backend import FineTuningJob
from unlearn_plugins.core.method import Job
from unlearn_plugins.datasets.questions import Example
from unlearn_plugins.datasets.split import Split
from unlearn_plugins.runtime.model_cache import copy_with_shared_weights
from unlearn_plugins.utils.errors import DivergenceError, UnlearnError
from unlearn_plugins.utils.hashing import compute_fingerprint, file_digest
from unlearn_plugins.vlm.adapter import attach_adapter
from unlearn_plugins.vlm.full_fine_tuning import FullTrainer, has_full_weights, load_full_weights
from unlearn_plugins.vlm.merging import merge_adapter, merge_lora_layers
from unlearn_plugins.vlm.model import VisionLanguageModel
from unlearn_plugins.vlm.schedule import TrainingSample
from unlearn_plugins.vlm.scoring import Scores
from unlearn_plugins.vlm.trainer import LoraTrainer, Objective, train_adapter

_DEFAULT_MICRO_BATCH_SIZE = 4
_FULL_CHECKPOINT_INTERVAL_FACTOR = 15  # With AdamW's state, such a checkpoint takes 12 bytes per weight.


def merge_fine_tuning(network: Any, directory: Path) -> Any:
    """Return `network` with the adapter or the weights in `directory`."""
    if has_full_weights(directory):
        return load_full_weights(network, directory)
    return merge_adapter(network, directory, network.dtype)


def validate_vision_training(model: VisionLanguageModel, key: str) -> None:
    """Raise if the vision modules of `model` are unknown. `key` is the setting that asks to train them."""
    if model.family is None:
        raise UnlearnError(f"{key}=true needs a model family for {model.network.config.model_type}.")


def compute_supervised_loss(scores: Mapping[str, Scores]) -> Tensor:
    """Return the mean over items of their answers' cross-entropy."""
    return torch.stack([item.cross_entropy.mean() for item in scores.values()]).mean()


@dataclass(frozen=True, kw_only=True)
class _SupervisedObjective(Objective):
    random_state: Tensor

    def group_examples(self, samples: list[TrainingSample]) -> dict[str, list[Example]]:
        """Group by item, since items may have different numbers of examples."""
        return {str(index): list(sample.values()) for index, sample in enumerate(samples)}

    def seed_adapter(self, seed: int) -> None:
        torch.set_rng_state(self.random_state)


class AdapterFineTuner:
    """Trains to each stop and yields a new copy, since ZeRO-3 needs equal decoding steps on all ranks."""

    def __init__(self, load_model: Callable[[], VisionLanguageModel], job: FineTuningJob) -> None:
        self._load_model, self._job = load_model, job
        self._steps = [
            [{str(index): example for index, example in enumerate(item)} for item in batch] for batch in job.batches
        ]
        self._initial_model: VisionLanguageModel | None = None
        self._settings = job.stage or FineTune(
            rank=job.rank, weight_decay=job.weight_decay, projector=job.trains_vision, vision_tower=job.trains_vision
        )
        self._trains_vision = self._settings.projector or self._settings.vision_tower

    def train(self, stops: Iterable[int]) -> Iterator[VisionLanguageModel]:
        for stop in stops:
            if stop:
                self._train_until(stop)
            yield self._load_trained_model() if stop else self._copy_initial_model()

    def _copy_initial_model(self) -> VisionLanguageModel:
        release_memory()  # Earlier copies are in reference cycles.
        with self._job.hardware.ranks.synchronize_errors():
            if (model := self._initial_model) is None:
                set_seed(self._job.seed)
                model = self._load_model()
                if self._trains_vision:
                    stage_key = "fine_tune.projector" if self._settings.projector else "fine_tune.vision_tower"
                    validate_vision_training(model, stage_key if self._job.stage else "trains_vision")
                    # Replaying a cached block's output would skip the blocks that train.
                    model = replace(model, activations=None).with_state(is_unaffected=None)
                merge_lora_layers(model.network, model.network.dtype)
                self._random_state = torch.get_rng_state()
            # A cached copy would hold all weights on every rank, or share the weights that train.
            if self._job.hardware.is_partitioned or self._settings.full:
                return model
            self._initial_model = model
            return replace(model, network=copy_with_shared_weights(model.network))

    def _load_trained_model(self) -> VisionLanguageModel:
        model = self._copy_initial_model()
        with self._job.hardware.ranks.synchronize_errors():
            self._job.hardware.ranks.wait_for_path(self._job.output_directory)
            load_weights = load_full_weights if self._settings.full else attach_adapter
            load_weights(model.network, self._job.output_directory).eval()
            if self._trains_vision:  # No cached features apply, even to images that an SAE edit skips.
                digests = list(map(file_digest, sorted(self._job.output_directory.glob("*.safetensors"))))
                model = model.edited(model.network, compute_fingerprint(model.state.vision_edit, *digests))
        return model.with_state(is_fine_tuned=True)

    def _train_until(self, stop: int) -> None:
        job, settings, model = self._job, self._settings, self._copy_initial_model()
        interval_factor = _FULL_CHECKPOINT_INTERVAL_FACTOR if settings.full else 1
        train = job.recipe.train.model_copy(
            update={
                "learning_rate": job.learning_rate,
                "scheduler": settings.scheduler,
                "warmup": settings.warmup,
                "weight_decay": settings.weight_decay,
                "checkpoint_seconds": job.recipe.train.checkpoint_seconds * interval_factor,
                "max_grad_norm": job.max_grad_norm,
                "micro_batch_size": job.recipe.train.micro_batch_size or _DEFAULT_MICRO_BATCH_SIZE,
                "report_to": [],
            }
        )
        lora = Lora(
            alpha=settings.alpha or 2 * settings.rank,
            **settings.model_dump(include={"rank", "dropout", "projector", "vision_tower"}),
        )
        training_job = Job(
            recipe=job.recipe.model_copy(update={"train": train, "lora": lora, "seed": job.seed}),
            model=model,
            hardware=job.hardware,
            train=Split((), [], [], []),
            artifact=job.output_directory,
            checkpoints=job.checkpoints,
            on_step=lambda *_: None,
            directory=job.checkpoints,
            evaluate=lambda *_: [],
            stop_at=stop,
        )
        job.hardware.ranks.run_on_main(lambda: shutil.rmtree(job.output_directory, ignore_errors=True))
        try:
            train_adapter(
                _SupervisedObjective(compute_supervised_loss, random_state=self._random_state),
                training_job,
                self._steps,
                FullTrainer if settings.full else LoraTrainer,
            )
        except DivergenceError as error:
            raise DivergenceError(
                f"Fine-tuning diverged before step {stop + 1}. Lower {job.learning_rate_key}."
            ) from error
