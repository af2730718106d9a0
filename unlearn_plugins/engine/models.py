"""Hands out copies of a run's base model, with or without its artifact."""

from collections.abc import Callable, Hashable
from dataclasses import replace
from pathlib import Path
from typing import Any

from accelerate.utils import release_memory

from unlearn_plugins.config.schema import Recipe
from unlearn_plugins.core.backend import Backend
from unlearn_plugins.runtime.hardware import Hardware
from unlearn_plugins.runtime.model_cache import ModelCache
from unlearn_plugins.storage.integrity import compute_digests
from unlearn_plugins.storage.run_directory import RunDirectory
from unlearn_plugins.utils.hashing import compute_fingerprint


class ModelLoader:
    """After a fine-tuning stage, the base model is the fine-tuned one."""

    def __init__(self, backend: Backend) -> None:
        self.backend, self._cache = backend, ModelCache()
        self._revisions: dict[str, str | None] = {}
        self.pretrained_fingerprint = ""
        """Of the last model that was loaded, before any fine-tuning."""

    def load_base_model(self, recipe: Recipe, hardware: Hardware, run: RunDirectory) -> Any:
        return self.backend.copy_model(
            self._cache.get_model(*self._prepare_loading(recipe, hardware, run)), recipe, hardware
        )

    def load_original(self, recipe: Recipe, hardware: Hardware, run: RunDirectory) -> Any:
        """For a single use: it is not cached, checksummed or copied."""
        _, load = self._prepare_loading(recipe, hardware, run)
        return load()

    def load_pretrained(self, recipe: Recipe, hardware: Hardware) -> Any:
        """Without any fine-tuning, and not cached. The cached model is released, so that only one is in memory."""
        self.release_model()
        release_memory()
        return self.backend.load_model(recipe, hardware, self._revisions.get(recipe.model))

    def merge_weights(self, model: Any, directory: Path, fingerprint: str | None = None) -> Any:
        """Returns `model` with the fine-tuned weights in `directory`. Pass their `fingerprint` if it is known."""
        fingerprint = fingerprint or compute_fingerprint(compute_digests(directory))
        network = self.backend.merge_fine_tuning(model.network, directory)
        return replace(model, network=network, weights=compute_fingerprint(model.weights, fingerprint))

    def _prepare_loading(
        self, recipe: Recipe, hardware: Hardware, run: RunDirectory
    ) -> tuple[Hashable, Callable[[], Any]]:
        """A started `run` pins the Hub revision. Otherwise the first load pins it, for the rest of a sweep."""
        revision = run.read_inputs()["revision"] if run.inputs_file.exists() else None
        if revision and revision != self._revisions.get(recipe.model):
            self._revisions[recipe.model] = revision
            self.release_model()
        fine_tuning = compute_fingerprint(compute_digests(run.fine_tuning)) if run.fine_tuning.exists() else None
        key = recipe.get_loading_key(), hardware.dtype, fine_tuning
        return key, lambda: self._load(recipe, hardware, run.fine_tuning, fine_tuning)

    def release_model(self) -> None:
        self._cache.release_model()

    def _load(self, recipe: Recipe, hardware: Hardware, directory: Path, fine_tuning: str | None) -> Any:
        model = self.backend.load_model(recipe, hardware, self._revisions.get(recipe.model))
        self._revisions[recipe.model], self.pretrained_fingerprint = model.revision, model.weights
        return model if fine_tuning is None else self.merge_weights(model, directory, fine_tuning)
