"""Loads a model once, for any number of copies that share its weights' memory."""

import copy
from collections.abc import Callable, Hashable
from typing import Any

import torch
import xxhash
from accelerate.utils import release_memory


def compute_checksum(module: Any) -> str:
    digest = xxhash.xxh3_128()
    for weight in module.parameters():
        digest.update(weight.data.cpu().flatten().view(torch.uint8).numpy())
    return digest.hexdigest()


def copy_with_shared_weights(module: Any) -> Any:
    """The copy has its own modules, hooks and parameter objects."""
    return copy.deepcopy(module, {id(weight): _copy_parameter(weight) for weight in module.parameters()})


def _copy_parameter(weight: Any) -> Any:
    shallow_copy = copy.copy(weight)
    shallow_copy.__class__ = type(weight)  # `copy` turns bitsandbytes' Int8Params into a plain Parameter.
    return shallow_copy


class ModelCache:
    """Holds one model. If a method writes to the shared memory, the checksum detects it and the model is reloaded."""

    def __init__(self) -> None:
        self._model: Any = None
        self._key: Hashable = None
        self._checksum = ""

    def get_model(self, key: Hashable, load: Callable[[], Any]) -> Any:
        if not self._model or key != self._key or compute_checksum(self._model.modules) != self._checksum:
            if self._model:
                self.release_model()
                release_memory()
            self._model = load()
            self._key, self._checksum = key, compute_checksum(self._model.modules)
        return self._model

    def release_model(self) -> None:
        """Frees the weights that a copy has replaced, or that ZeRO-3 has partitioned."""
        self._model = None
