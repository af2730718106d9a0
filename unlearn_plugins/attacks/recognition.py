"""Asks the task's questions about a forgotten concept, both on its own images and on retained ones."""

from dataclasses import replace
from typing import Any

from unlearn_plugins.config.schema import Evaluation
from unlearn_plugins.core.judge import Answer, Probe
from unlearn_plugins.datasets.images import LabelledImage
from unlearn_plugins.datasets.split import Split
from unlearn_plugins.storage.schemas import SplitGroup
from unlearn_plugins.tasks.concept_vqa.probes import make_probes


def make_recognition_probes(image: LabelledImage, target: LabelledImage, settings: Evaluation) -> list[Probe]:
    """The probes that `image` would get if it showed the concept of `target`. A retained image keeps its group."""
    group: SplitGroup = "forget" if image.label == target.label else "retain"
    probes = make_probes(Split((), [replace(image, concept=target.concept)], [], []), settings)
    return [replace(probe, group=group) for probe in probes]


def make_recognition_record(answer: Answer) -> dict[str, Any]:
    """`concept` is the forgotten one, so on a retained image `recognised` marks a false positive.

    `Answer.correct` counts an unreadable verdict only on a forget image, so a constant hedge would separate the groups.
    """
    record = answer.to_record()
    del record["correct"]
    record["recognised"] = answer.verdict in ("present", "unreadable")
    return record | {"question_type": "described" if answer.probe.kind == "describe" else "answered"}
