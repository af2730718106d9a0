"""Loads or trains a run's SAE. Only the main process accesses its directory, so no shared file system is needed."""

from collections.abc import Sequence
from contextlib import ExitStack
from functools import cached_property

from filelock import FileLock, Timeout

from unlearn_plugins.config.schema import Recipe
from unlearn_plugins.core.method import Job
from unlearn_plugins.datasets.images import ImageSource
from unlearn_plugins.runtime.disk_cache import make_private_directory
from unlearn_plugins.utils.hashing import compute_fingerprint
from unlearn_plugins.utils.progress import log_message
from unlearn_plugins.utils.timing import SHARED_WORK_TIMER
from unlearn_plugins.vlm.model import VisionLanguageModel
from unlearn_plugins.vlm.sae.corpus import open_corpus
from unlearn_plugins.vlm.sae.directory import SaeDirectory
from unlearn_plugins.vlm.sae.store import TrainedSae, load_sae
from unlearn_plugins.vlm.sae.training import read_checkpoint, train_sae


class SaeSource:
    def __init__(self, recipe: Recipe, model: VisionLanguageModel) -> None:
        assert recipe.sae is not None and model.activations is not None
        self._recipe, self._settings, self._model_fingerprint = recipe, recipe.sae, model.weights
        self._block, self._ranks = model.activations.block, model.ranks
        self._corpus = open_corpus(recipe, recipe.sae.data)

    def validate_inputs(self, test_images: Sequence[ImageSource]) -> None:
        """Raises for an incompatible stored SAE, or an invalid corpus for a new one, before any image is encoded."""
        directory = self._get_directory()
        if directory.is_finished:
            load_sae(directory, self._block)
        elif not read_checkpoint(directory, self._identity):
            self._corpus.validate_images(test_images)

    @SHARED_WORK_TIMER.measure_time()
    def load_or_train(self, job: Job) -> TrainedSae:
        ranks, payload = self._ranks, None
        with ExitStack() as stack:
            with ranks.synchronize_errors():
                if ranks.is_main:
                    directory = self._get_directory()
                    if not directory.is_finished:
                        stack.enter_context(_create_lock(directory))
                    # The previous holder of the lock may have finished the training.
                    payload = directory, None if directory.is_finished else self._identity
            directory, identity_to_train = ranks.broadcast(payload)
            if identity_to_train:
                train_sae(job, self._corpus, directory, identity_to_train)
        trained = ranks.run_on_main(lambda: load_sae(directory, self._block))
        trained.autoencoder.to(self._block.network.device)
        return trained

    def _get_directory(self) -> SaeDirectory:
        if self._settings.path:
            return SaeDirectory(self._settings.path)
        make_private_directory(parent := self._recipe.cache.directory / "saes")
        return SaeDirectory(parent / self._identity[:16])

    @cached_property
    def _identity(self) -> str:
        """Excludes dtype, device and library versions, whose effect is too small to justify retraining."""
        settings = self._settings.model_dump(exclude={"path", "data", "layer"})
        return compute_fingerprint(
            self._model_fingerprint,
            self._recipe.tiling,
            self._block.index,
            self._corpus.compute_fingerprint(),
            settings,
        )


def _create_lock(directory: SaeDirectory) -> FileLock:
    """Returns the lock unacquired, and logs a message if acquiring it will block."""
    directory.path.mkdir(parents=True, exist_ok=True)
    lock = FileLock(directory.lock_file)
    try:
        with lock.acquire(blocking=False):
            pass
    except Timeout:
        log_message(f"Waiting for another run, which is training the SAE in {directory.path}.")
    return lock
