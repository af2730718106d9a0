"""Converts a recipe into TRL's `SFTConfig`."""

from trl import SFTConfig

from unlearn_plugins.core.method import Job


class _SingleDeviceConfig(SFTConfig):
    @property
    def n_gpu(self) -> int:
        """With several GPUs visible to one process, the trainer would scatter packed rows with DataParallel."""
        return min(1, super().n_gpu)


def build_trainer_config(job: Job, accumulation_steps: int, *, may_skip_modules: bool) -> SFTConfig:
    recipe, train = job.recipe, job.recipe.train
    return _SingleDeviceConfig(
        output_dir=str(job.checkpoints),
        run_name=job.directory.name,
        seed=recipe.seed,
        use_cpu=job.hardware.is_cpu_without_deepspeed,
        bf16=job.hardware.dtype == "bfloat16",
        learning_rate=train.learning_rate,
        lr_scheduler_type=train.scheduler,
        warmup_steps=train.warmup,
        weight_decay=train.weight_decay,
        max_grad_norm=train.max_grad_norm,
        activation_checkpointing=train.gradient_checkpointing,
        # LLaVA never reads its tower's last layer, and an unknown model may skip experts.
        ddp_find_unused_parameters=may_skip_modules or recipe.lora.vision_tower or job.model.family is None,
        ddp_broadcast_buffers=False,
        # The schedule already holds every epoch, in order.
        num_train_epochs=1,
        per_device_train_batch_size=1,
        gradient_accumulation_steps=accumulation_steps,
        train_sampling_strategy="sequential",
        dataset_kwargs={"skip_prepare_dataset": True},
        remove_unused_columns=False,
        dataloader_pin_memory=False,
        logging_steps=1,
        logging_nan_inf_filter=False,
        save_strategy="no",  # `CheckpointCallback` requests saves, and deletes old checkpoints.
        disable_tqdm=True,
        report_to=train.report_to or "none",
    )
