"""The base class of methods that change only the last MLP of the vision encoder."""

from pathlib import Path
from typing import Any

lazy import torch

from unlearn_plugins.core.method import Method
lazy from unlearn_plugins.vlm.adapter import load_adapter
lazy from unlearn_plugins.vlm.merging import merge_adapter


class VisionMlpMethod(Method):
    """`job.model.activations` is a `VisionMlp`, and `fit` ends by calling its `save_adapter`.

    The earlier layers must not change, since every image's state before that MLP is cached.
    """

    config_sections = ("train.cutoff",)

    @classmethod
    def apply(cls, network: Any, artifact: Path) -> Any:
        return load_adapter(network, artifact)

    @classmethod
    def merge(cls, network: Any, artifact: Path, dtype: torch.dtype) -> Any:
        return merge_adapter(network, artifact, dtype)
