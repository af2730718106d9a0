"""The constraints that text-only examples put on training."""

import sys
from dataclasses import replace

from unlearn_plugins.datasets.questions import Example
from unlearn_plugins.utils.errors import UnlearnError
from unlearn_plugins.vlm.features import FrozenParts
from unlearn_plugins.vlm.model import VisionLanguageModel
from unlearn_plugins.vlm.plain import build_plain_batch
from unlearn_plugins.vlm.schedule import TrainingSample


def runs_same_modules(model: VisionLanguageModel) -> bool:
    """Whether a text-only batch runs every module that a batch with images runs."""
    return bool(model.family and model.family.image_fusion == "tokens") and model.frozen_parts is FrozenParts.ALL


def may_skip_modules(model: VisionLanguageModel, steps: list[list[TrainingSample]]) -> bool:
    """Whether a micro-batch may have no image, and therefore skip modules that other micro-batches run."""
    return not runs_same_modules(model) and any(False in _get_image_flags(step) for step in steps)


def can_mix_examples(model: VisionLanguageModel, example: Example) -> bool:
    """Whether `example`, which has an image, can be trained in one batch with a text-only example."""
    try:
        if model.family:
            model.features.validate_mixed_rows()
        else:
            build_plain_batch(model, [example, replace(example, image=None)], sys.maxsize)
    except UnlearnError:
        return False
    return True


def validate_mixed_steps(model: VisionLanguageModel, steps: list[list[TrainingSample]], *, uses_zero: bool) -> None:
    """Raise before training if a step mixes image and text-only examples, and the setup cannot run that."""
    if not any(len(_get_image_flags(step)) > 1 for step in steps):
        return
    if model.family:
        model.features.validate_mixed_rows()
    if uses_zero and may_skip_modules(model, steps):
        raise UnlearnError(
            f"ZeRO cannot train {model.network.config.model_type} on steps that mix image and text-only examples: "
            "a rank with a text-only micro-batch would skip modules that the other ranks wait for. Use DDP."
        )


def _get_image_flags(step: list[TrainingSample]) -> set[bool]:
    return {example.image is not None for sample in step for example in sample.values()}
