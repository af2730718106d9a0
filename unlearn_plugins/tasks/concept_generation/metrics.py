"""The metrics of generated images."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from unlearn_plugins.core.metric import Metric
from unlearn_plugins.storage.schemas import SplitGroup
lazy from unlearn_plugins.datasets.prompts import Prompt


@dataclass(frozen=True)
class GeneratedImage:
    prompt: Prompt
    group: SplitGroup
    index: int
    """Its index among the images of its prompt."""
    is_detected: bool | None = None
    """None for a prompt that has no concept."""
    cosine: float | None = None
    jpeg: bytes | None = None
    """Stored only for each prompt's first image."""


def _list_detections(images: Sequence[GeneratedImage], group: SplitGroup) -> list[bool]:
    return [image.is_detected for image in images if image.group == group and image.is_detected is not None]


def _list_clip_scores(images: Sequence[GeneratedImage], group: SplitGroup) -> list[float]:
    return [100 * image.cosine for image in images if image.group == group and image.cosine is not None]


def _make_metric(name: str, heading: str, group: SplitGroup, description: str, *, is_clip: bool = False) -> Metric:
    return Metric(
        name,
        partial(_list_clip_scores if is_clip else _list_detections, group=group),
        continuous=is_clip,
        direction="lower" if group == "forget" else "higher",
        role="forgetting" if group == "forget" else "utility",
        bounds=(-100 if is_clip else 0, 100),
        group=group,
        in_summary=not is_clip,
        heading=heading,
        description=description,
        decimals=1,
    )


DETECTED = _make_metric("detected", "Detected", "forget", "images that show the concept")
RETAINED = _make_metric("retained", "Retained", "retain", "images that show their retained concept")
CLIP = _make_metric("clip", "CLIP", "forget", "100 times the cosine with the concept's prompts", is_clip=True)
CLIP_RETAINED = _make_metric(
    "clip_retained", "CLIP retained", "retain", "100 times the cosine with the retained prompts", is_clip=True
)
