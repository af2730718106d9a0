"""Trains the fine-tuned model that a run starts from, and the retain model that it is compared with."""

import os
import shutil
from collections.abc import Sequence
from functools import partial
from itertools import batched
from pathlib import Path
from random import Random
from typing import Any

from accelerate.utils import release_memory

from unlearn_plugins.config.schema import Recipe
from unlearn_plugins.core.backend import FineTuningJob
from unlearn_plugins.datasets.questions import Example
from unlearn_plugins.engine.fine_tuning_inputs import compute_fine_tuning_fingerprint, get_retain_recipe
from unlearn_plugins.engine.plan import Plan
from unlearn_plugins.engine.session import Session
from unlearn_plugins.runtime.disk_cache import make_private_directory
from unlearn_plugins.storage.documents import read_document, write_document
from unlearn_plugins.storage.integrity import compute_digests, validate_digests
from unlearn_plugins.utils.atomic_writing import write_directory_atomically
from unlearn_plugins.utils.errors import UnlearnError
from unlearn_plugins.utils.hashing import compute_fingerprint, file_digest
from unlearn_plugins.utils.progress import log_message

_DIGESTS_FILE = "digests.json"
_PROCESSOR_PATTERNS = ("chat_template.*", "tokenizer*", "*processor_config.json")


def run_fine_tuning_stage(session: Session[Plan]) -> None:
    """Fills the run's `fine_tuning` directory, from the cache if an earlier run had the same stage."""
    plan = session.plan
    assert plan.unlearning is not None
    examples = plan.unlearning.fine_tuning_examples
    key = _compute_key(session, plan.recipe, examples, session.loader.pretrained_fingerprint)
    _store_weights(session, plan.recipe, examples, key, plan.directory.fine_tuning, "Fine-tuning the model")


def load_retain_model(session: Session[Plan]) -> Any:
    """Every process must call it. Unless it is a checkpoint, it is trained once, and stored with the run."""
    plan, ranks, recipe = session.plan, session.ranks, get_retain_recipe(session.plan.recipe)
    with ranks.synchronize_errors():
        model = session.loader.load_pretrained(recipe, session.hardware)
    if recipe.retain_model.checkpoint:
        return model
    examples = plan.task.get_retain_model_examples()
    key = _compute_key(session, recipe, examples, model.weights)
    if not ranks.broadcast((target := plan.directory.retain_models / key).exists()):
        model = None
        _store_weights(session, recipe, examples, key, target, "Training the retain model")
    with ranks.synchronize_errors():
        _validate_weights(target)
        return session.loader.merge_weights(model or session.loader.load_pretrained(recipe, session.hardware), target)


def _compute_key(
    session: Session[Plan], recipe: Recipe, examples: Sequence[Example], pretrained_fingerprint: str
) -> str:
    # The weights and the resolved dtype replace these keys, and the others do not change the result.
    loading = recipe.model_copy(update=dict.fromkeys(("model", "dtype", "device", "attention"))).get_loading_key()
    numerics = session.hardware.dtype, loading, recipe.train.cutoff
    stage = compute_fine_tuning_fingerprint(examples, recipe)
    return compute_fingerprint(stage, pretrained_fingerprint, numerics, *_compute_processor_digests(recipe))


def _compute_processor_digests(recipe: Recipe) -> list[str]:
    """The weights' fingerprint covers neither a local chat template nor the tokenizer and image settings."""
    directory = Path(recipe.processor or recipe.model)
    paths = (path for pattern in _PROCESSOR_PATTERNS for path in sorted(directory.glob(pattern)))
    return [file_digest(path) for path in paths if path.is_file()]


def _store_weights(
    session: Session[Plan], recipe: Recipe, examples: Sequence[Example], key: str, target: Path, label: str
) -> None:
    backend, ranks, cached = session.plan.backend, session.ranks, recipe.cache.directory / "fine-tuned" / key

    def load_model() -> Any:
        return backend.prepare_for_fine_tuning(session.loader.load_pretrained(recipe, session.hardware))

    if ranks.broadcast(recipe.fast.cache and cached.exists()):
        ranks.run_on_main(partial(_copy_weights, cached, target))
    else:
        job = _create_job(session, recipe, examples, key)
        ranks.run_on_main(partial(log_message, f"{label}: {len(job.batches):,} steps on {len(examples):,} examples."))
        next(backend.fine_tune(load_model, job, [len(job.batches)]))
        release_memory()  # The trained model is in reference cycles.
        ranks.run_on_main(partial(_publish_weights, job, target, cached if recipe.fast.cache else None))
    with ranks.synchronize_errors():
        ranks.wait_for_path(target)


def _create_job(session: Session[Plan], recipe: Recipe, examples: Sequence[Example], key: str) -> FineTuningJob:
    settings, items = recipe.fine_tune, [[example] for example in examples]
    epochs = (Random(f"{settings.seed}/{epoch}").sample(items, len(items)) for epoch in range(settings.epochs))
    return FineTuningJob(
        recipe=recipe,
        hardware=session.hardware,
        batches=[batch for epoch in epochs for batch in batched(epoch, settings.batch_size, strict=False)],
        learning_rate=settings.learning_rate,
        checkpoints=session.plan.directory.checkpoints / f"fine-tuning-{key}",
        seed=settings.seed,
        rank=settings.rank,
        stage=settings,
        learning_rate_key="fine_tune.learning_rate",
    )


def _publish_weights(job: FineTuningJob, target: Path, cached: Path | None) -> None:
    write_document(job.output_directory / _DIGESTS_FILE, {"digests": compute_digests(job.output_directory)})
    if cached and not cached.exists():
        make_private_directory(cached.parent)
        try:
            _copy_weights(job.output_directory, cached)
        except UnlearnError:
            if not cached.exists():
                raise
    # A concurrent run may have cached its weights first. Runs share a table only if their weights are identical.
    _copy_weights(cached or job.output_directory, target)
    job.remove_checkpoints()


def _validate_weights(directory: Path) -> None:
    digests = read_document(directory / _DIGESTS_FILE)["digests"]
    validate_digests(directory, digests, f"Delete {directory} to fine-tune again.")


def _copy_weights(source: Path, target: Path) -> None:
    _validate_weights(source)
    with write_directory_atomically(target) as staging:
        shutil.copytree(source, staging, dirs_exist_ok=True, copy_function=_link_or_copy_file)


def _link_or_copy_file(source: str, target: str) -> None:
    """Full fine-tuning stores a whole language model, which every run of a sweep would otherwise duplicate."""
    try:
        os.link(source, target)
    except OSError:  # Another file system, or one without hard links.
        shutil.copy2(source, target)
