"""The sae-lens baseline of sae_training.py. It runs in a separate environment."""

import ctypes
import json
import platform
import sys
import time
from pathlib import Path

import torch
from sae_lens import StandardTrainingSAE, StandardTrainingSAEConfig
from sae_lens.config import SAETrainerConfig
from sae_lens.training.sae_trainer import SAETrainer
from safetensors.torch import load_file, save_file


def main(directory: Path, settings: dict) -> None:
    torch.set_num_threads(settings["threads"])
    torch.manual_seed(0)
    if platform.libc_ver()[0] == "glibc":  # The allocator settings that the engine uses.
        for threshold in (-1, -3):
            ctypes.CDLL(None).mallopt(threshold, 2**30)
    batches = load_file(directory / "batches.safetensors")["batches"].clone()
    step_count, batch_size, width = batches.shape
    # What its "expected_average_only_in" does, without consuming batches.
    scale = width**0.5 / float(batches[0].norm(dim=1).mean())
    batches *= scale

    started = time.perf_counter()
    shape = {"d_in": width, "d_sae": width * settings["expansion"]}
    sae = StandardTrainingSAE(
        StandardTrainingSAEConfig(**shape, l1_coefficient=settings["l1"], device=settings["device"])
    )
    sae.b_dec.data.copy_(batches[0].mean(0))
    schedule = SAETrainerConfig(
        total_training_samples=step_count * batch_size,
        train_batch_size_samples=batch_size,
        lr=settings["learning_rate"],
        lr_end=0.0,
        lr_warm_up_steps=settings["warmup_steps"],
        lr_decay_steps=round(settings["decay"] * step_count),
        device=settings["device"],
    )
    SAETrainer(schedule, sae, iter(batches)).fit()
    (directory / "seconds").write_text(str(time.perf_counter() - started))

    weights = {"W_enc": sae.W_enc.T, "b_enc": sae.b_enc / scale, "W_dec": sae.W_dec, "b_dec": sae.b_dec / scale}
    save_file(
        {name: weight.detach().cpu().contiguous() for name, weight in weights.items()}, directory / "sae.safetensors"
    )


if __name__ == "__main__":
    main(Path(sys.argv[1]), json.loads(sys.argv[2]))
