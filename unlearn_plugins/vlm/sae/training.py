"""Trains an SAE on all processes, and resumes an interrupted training from its checkpoint."""

import itertools
import math
import time
from typing import Any

import torch

from unlearn_plugins.core.method import Job
from unlearn_plugins.storage.integrity import validate_torch_checkpoint
from unlearn_plugins.utils.atomic_writing import write_file_atomically
from unlearn_plugins.utils.errors import UnlearnError
from unlearn_plugins.utils.progress import make_progress_bar
from unlearn_plugins.utils.text_files import validate_version
from unlearn_plugins.vlm.sae.autoencoder import SparseAutoencoder
from unlearn_plugins.vlm.sae.buffer import ActivationBuffer
from unlearn_plugins.vlm.sae.corpus import Corpus
from unlearn_plugins.vlm.sae.directory import SaeDirectory
from unlearn_plugins.vlm.sae.hook_point import HookPoint
from unlearn_plugins.vlm.sae.optimizer import SaeOptimizer
from unlearn_plugins.vlm.sae.quality import measure_quality
from unlearn_plugins.vlm.sae.store import save_sae

_CHECKPOINT_FORMAT = 1


def train_sae(job: Job, corpus: Corpus, directory: SaeDirectory, identity: str) -> None:
    started, ranks, cache = time.perf_counter(), job.model.ranks, job.model.cache
    settings, activations = job.recipe.sae, job.model.activations
    assert settings is not None and activations is not None
    if settings.batch_size < ranks.count:
        raise UnlearnError(f"sae.batch_size={settings.batch_size} is less than the process count, {ranks.count}.")
    checkpoint = ranks.run_on_main(lambda: read_checkpoint(directory, identity))
    buffer = ActivationBuffer(corpus, activations, settings, ranks, cache.capacity / 2 if cache else 0)
    buffer.position = checkpoint["position"] if checkpoint else buffer.position
    initial_step = checkpoint["optimiser"]["steps"] if checkpoint else 0
    with make_progress_bar("Training the SAE" if ranks.is_main else None, settings.steps, "step", initial_step) as bar:
        batches = iter(buffer)
        first_batch = next(batches).to(activations.block.network.device, torch.float32)
        sae = SparseAutoencoder(first_batch.shape[1], first_batch.shape[1] * settings.expansion).to(first_batch.device)
        sae.initialise(first_batch, torch.Generator().manual_seed(settings.seed))
        optimizer, saved_at = SaeOptimizer(sae, settings, ranks), time.monotonic()
        if checkpoint:
            optimizer.load_state_dict(checkpoint.pop("optimiser"))
        for batch in itertools.islice(itertools.chain([first_batch], batches), settings.steps - optimizer.steps):
            if not math.isfinite(loss := optimizer.step(batch)):
                raise UnlearnError(f"The SAE diverged at step {optimizer.steps}. Lower sae.learning_rate.")
            bar.set_postfix(loss=f"{loss:.3g}", refresh=False)
            bar.update()
            is_due = ranks.broadcast(time.monotonic() - saved_at >= job.recipe.train.checkpoint_seconds)
            if is_due and optimizer.steps < settings.steps:
                ranks.run_on_main(lambda: _write_checkpoint(directory, identity, buffer, optimizer))
                saved_at = time.monotonic()
    seconds = round(time.perf_counter() - started, 1)
    with ranks.synchronize_errors():
        if ranks.is_main:
            hook_point = HookPoint.from_block(activations.block)
            quality = {
                **measure_quality(job.for_single_process(), sae.requires_grad_(False)),
                "dead": optimizer.compute_dead_fraction(),
            }
            stored_settings = settings.model_dump(exclude={"path"})
            save_sae(directory, sae, hook_point, {"settings": stored_settings, "seconds": seconds, "quality": quality})


def _write_checkpoint(
    directory: SaeDirectory, identity: str, buffer: ActivationBuffer, optimizer: SaeOptimizer
) -> None:
    state = {"position": buffer.position, "optimiser": optimizer.state_dict()}
    with write_file_atomically(directory.checkpoint_file) as file:
        torch.save({"format": _CHECKPOINT_FORMAT, "identity": identity, **state}, file)


def read_checkpoint(directory: SaeDirectory, identity: str) -> dict[str, Any] | None:
    if not directory.checkpoint_file.exists():
        return None
    validate_torch_checkpoint(directory.checkpoint_file)
    checkpoint = torch.load(directory.checkpoint_file, map_location="cpu", weights_only=True)
    validate_version(checkpoint, directory.checkpoint_file, _CHECKPOINT_FORMAT)
    if checkpoint["identity"] != identity:
        raise UnlearnError(
            f"{directory.path} holds a partially trained SAE with another model, other images or other settings. "
            "Choose another sae.path, or delete it."
        )
    return checkpoint
