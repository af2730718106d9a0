"""The LoRA trainer that all loss methods share."""

import logging
import math
import warnings
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, closing, nullcontext
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import torch
from datasets import Dataset
from peft.helpers import disable_input_dtype_casting
from torch import Tensor
from transformers import PrinterCallback, set_seed
from trl import SFTTrainer
lazy import deepspeed
lazy from deepspeed.runtime.zero.parameter_offload import FWD_MODULE_STACK

from unlearn_plugins.core.method import Job
from unlearn_plugins.datasets.questions import Example
from unlearn_plugins.utils.atomic_writing import report_write_errors
from unlearn_plugins.utils.errors import DivergenceError, UnlearnError
from unlearn_plugins.vlm.adapter import AdapterFactors, add_adapter, get_frozen_parts
from unlearn_plugins.vlm.checkpoints import CheckpointCallback
from unlearn_plugins.vlm.gradient_masks import GradientMasks, MaskedLoss
from unlearn_plugins.vlm.loss_state import LossState, LossStateCallback
from unlearn_plugins.vlm.micro_batch import choose_micro_batch_size
from unlearn_plugins.vlm.model import VisionLanguageModel
from unlearn_plugins.vlm.monitor import MonitorCallback
from unlearn_plugins.vlm.schedule import TrainingSample
from unlearn_plugins.vlm.scoring import Scores, score_examples
from unlearn_plugins.vlm.text_examples import may_skip_modules, validate_mixed_steps
from unlearn_plugins.vlm.trainer_config import build_trainer_config

# The trainer logs that it aligns special tokens in the config of a model that is never saved or sampled from.
logging.getLogger("transformers.trainer_utils").addFilter(lambda record: "PAD/BOS/EOS" not in record.getMessage())
# DeepSpeed's calls would repeat this warning on every step.
warnings.filterwarnings("ignore", r"`torch\.distributed\.\w+` is deprecated", FutureWarning)


@dataclass(frozen=True)
class Objective:
    """A loss, and what it reads besides the model's own scores. `LossMethod` describes the fields."""

    loss: Callable[[Mapping[str, Scores]], Tensor]
    reference_for: tuple[str, ...] = ()
    hidden_states: bool = False
    masked_loss: MaskedLoss | None = None
    state: LossState | None = None
    adapter_factors: AdapterFactors | None = None

    def group_examples(self, samples: list[TrainingSample]) -> dict[str, list[Example]]:
        """Return the examples of one forward pass, by the names that `loss` receives."""
        return {name: [sample[name] for sample in samples] for name in samples[0]}

    def seed_adapter(self, seed: int) -> None:
        """Set the random state from which the adapter is initialized."""
        set_seed(seed)


class LoraTrainer(SFTTrainer):
    """Each dataset row identifies one micro-batch, so the trainer never shuffles, pads or regroups examples.

    A masked loss gets micro-batches of its own, since a backward pass cannot separate the gradients of two terms.
    """

    loss_is_scaled_for_ga: Any = True

    def __init__(self, objective: Objective, job: Job, steps: list[list[TrainingSample]]) -> None:
        recipe, ranks, is_partitioned = job.recipe, job.hardware.ranks, job.hardware.is_partitioned
        model = job.model.copy_for_training(get_frozen_parts(recipe.lora), will_be_partitioned=is_partitioned)
        images = (example.image for step in steps for sample in step for example in sample.values())
        model.prepare(images, "Encoding images")
        self._objective, self._job, self._steps = objective, replace(job, model=model), steps
        self._micro_batch_size = choose_micro_batch_size(model, steps, recipe)
        slots_per_rank = math.ceil(max(map(len, steps)) / (self._micro_batch_size * ranks.count))
        mask_flags = (True, False) if objective.masked_loss else (False,)
        accumulation_steps = slots_per_rank * len(mask_flags)
        slots = [
            {"step": step, "is_masked": is_masked, "slot": slot}
            for step, is_masked, slot in product(range(len(steps)), mask_flags, range(slots_per_rank * ranks.count))
        ]
        objective.seed_adapter(recipe.seed)
        adapted = self._prepare_network(model)
        masks = objective.masked_loss.compute_masks(self._job) if objective.masked_loss else {}
        self._gradient_masks = GradientMasks(model.network, masks)
        self._state_callback = LossStateCallback(objective.state, ranks) if objective.state else None
        super().__init__(
            model=adapted,
            args=build_trainer_config(job, accumulation_steps, may_skip_modules=may_skip_modules(model, steps)),
            train_dataset=Dataset.from_list(slots),
            data_collator=lambda rows: rows[0],
            processing_class=model.processor,
        )
        validate_mixed_steps(model, steps, uses_zero=self.is_deepspeed_enabled and ranks.count > 1)
        self.remove_callback(PrinterCallback)
        if self._state_callback:
            self.add_callback(self._state_callback)
        # With 4-bit base weights, TRL casts the adapter to bfloat16, which loses small updates.
        for weight in self._get_trainable_parameters():
            weight.data = weight.data.float()
        torch.manual_seed(recipe.seed + ranks.index * 2**16)  # Each rank samples its own dropout masks.

    def compute_loss(
        self, model: Any, inputs: Any, return_outputs: bool = False, num_items_in_batch: Any = None
    ) -> Tensor:
        step, rank_count = self._steps[inputs["step"]], self._job.hardware.processes
        size = min(self._micro_batch_size, math.ceil(len(step) / rank_count))
        samples = step[inputs["slot"] * size :][:size]
        # A short step leaves slots empty. DDP and ZeRO still need a pass on every rank, so it gets weight 0.
        if not samples and rank_count == 1 and not self.is_deepspeed_enabled:
            return torch.zeros((), device=self.args.device, requires_grad=True)
        self._gradient_masks.is_enabled = inputs["is_masked"]
        loss, scores = self._compute_objective(model, samples or step[:1], is_masked=inputs["is_masked"])
        if self._state_callback and not inputs["is_masked"]:
            self._state_callback.add_micro_batch(scores, len(samples) / len(step))
        # Weighted by its fraction of the step, so the split does not change the gradient. Ranks are averaged.
        return loss * len(samples) * rank_count / len(step)

    def save_model(self, output_dir: str | None = None, _internal_call: bool = False) -> None:
        """Save only the adapter. Under ZeRO-2, the inherited method copies the frozen weights to host memory."""
        ranks = self._job.hardware.ranks
        with self._gather_parameters(), ranks.synchronize_errors():
            if ranks.is_main:
                self.accelerator.unwrap_model(self.model).save_pretrained(output_dir, save_embedding_layers=False)

    def release_model(self) -> None:
        """Release the trainer's references to the model, so that the next model fits in memory."""
        self.accelerator.free_memory()
        if self._job.hardware.is_partitioned:
            FWD_MODULE_STACK.clear()  # Gradient checkpointing leaves modules on it.

    def _prepare_network(self, model: VisionLanguageModel) -> Any:
        """Return the module to train."""
        lora, is_partitioned = self._job.recipe.lora, self._job.hardware.is_partitioned
        return add_adapter(model, lora, self._objective.adapter_factors, will_be_partitioned=is_partitioned)

    def _compute_objective(
        self, model: Any, samples: list[TrainingSample], *, is_masked: bool
    ) -> tuple[Tensor, dict[str, Scores]]:
        objective, job = self._objective, self._job
        groups, compute_loss = objective.group_examples(samples), objective.loss
        reference_groups = {name: groups[name] for name in objective.reference_for}
        if masked := objective.masked_loss:
            groups = {name: group for name, group in groups.items() if (name in masked.names) == is_masked}
            reference_groups = {name: group for name, group in reference_groups.items() if name in groups}
            compute_loss = masked.loss if is_masked else objective.loss
        references = {}
        if reference_groups:
            with torch.no_grad(), self.accelerator.unwrap_model(model).disable_adapter():
                references = score_examples(model, job.model, reference_groups, job.recipe, objective.hidden_states)
        # All groups share one forward pass: two forwards before one backward break ZeRO-2 with checkpointing.
        scores = score_examples(model, job.model, groups, job.recipe, objective.hidden_states)
        scores |= {name: scores[name].with_reference(reference) for name, reference in references.items()}
        loss = compute_loss(scores)
        if objective.hidden_states:  # Such a loss may stop at a middle layer, and DDP waits for every layer's gradient.
            loss = loss + 0 * next(iter(scores.values())).logits[0, 0]
        return loss, scores

    def _get_trainable_parameters(self) -> list[Tensor]:
        return [weight for weight in self.accelerator.unwrap_model(self.model).parameters() if weight.requires_grad]

    def _gather_parameters(self) -> AbstractContextManager[object]:
        if not self._job.hardware.is_partitioned:
            return nullcontext()
        parameters = self.accelerator.unwrap_model(self.model).named_parameters()
        saved_weights = [weight for name, weight in parameters if weight.requires_grad or ".lora_" in name]
        return deepspeed.zero.GatheredParameters(saved_weights)


def train_adapter(
    objective: Objective, job: Job, steps: list[list[TrainingSample]], trainer_type: type[LoraTrainer] = LoraTrainer
) -> dict[str, Any]:
    interval_seconds = job.recipe.train.checkpoint_seconds
    checkpoints = CheckpointCallback(job.checkpoints, interval_seconds, job.hardware, job.stop_at or math.inf)
    resume_checkpoint = checkpoints.find_resume_checkpoint()
    trainer = trainer_type(objective, job, steps)
    with checkpoints.report_save_errors(), closing(MonitorCallback(job, checkpoints)) as monitor:
        trainer.add_callback(monitor)
        trainer.add_callback(checkpoints)  # Last, so that another callback's error is not reported as a failed save.
        try:
            # PEFT would cast each input to float32, only for autocast to cast it back.
            with disable_input_dtype_casting(job.model.network):
                trainer.train(resume_from_checkpoint=str(resume_checkpoint) if resume_checkpoint else None)
        except DivergenceError:
            trainer.release_model()  # Tuning continues with another learning rate.
            raise
        except torch.OutOfMemoryError as error:
            raise UnlearnError(
                "The GPU ran out of memory in training. Run it again with a lower train.micro_batch_size, "
                "or train.gradient_checkpointing=true: it resumes, with the same global batch."
            ) from error
    with report_write_errors(job.artifact):
        trainer.save_model(str(job.artifact))
    trainer.release_model()
    return {
        "steps": trainer.state.global_step,
        "losses": [entry["loss"] for entry in trainer.state.log_history if "loss" in entry],
        "engine": type(trainer.model_wrapped).__name__,
        **({"state": objective.state.values} if objective.state else {}),
    }
