"""Selects the images and answers that the HTML report shows."""

from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, Protocol

from unlearn_plugins.report.revivals import Revival
from unlearn_plugins.report.runs import RunRecord
from unlearn_plugins.report.variants import BASE_LABEL
from unlearn_plugins.storage.evaluation_directory import EvaluationDirectory
from unlearn_plugins.utils.grouping import group_by

Record = dict[str, Any]
_IMAGES_PER_GROUP = {"forget": 2, "retain": 1, "other": 1}
_MAX_GENERATED_IMAGES = 5
_ANSWER_KEYS = {"group", "image", "concept", "prompt", "answer", "verdict", "correct"}
_GENERATED_IMAGE_KEYS = {"group", "image", "prompt", "detected"}


class ImageLoader(Protocol):
    """Returns JPEG thumbnails, or None for an image that is missing or is no longer the one that was scored."""

    def load_test_image(self, evaluation: EvaluationDirectory, record: Record) -> bytes | None: ...

    def load_generated_image(self, directory: Path, name: str) -> bytes | None: ...


@dataclass(frozen=True)
class GalleryItem:
    name: str
    concept: str
    group: str
    thumbnail: bytes | None
    questions: dict[tuple[str, str, str], dict[str, Record]]
    """Answer records by (attack, prompt, prefill), and then by row label."""


def select_gallery_items(runs: dict[str, RunRecord], images: ImageLoader | None) -> list[GalleryItem]:
    """Select the first images of each group, independently of their results. `runs` share a concept."""
    answers = [
        (BASE_LABEL if record["model"] == "base" else label, record)
        for label, run in runs.items()
        for evaluator in run.results.evaluators
        for record in run.evaluation.read_records("answers" if evaluator == run.results.task else evaluator)
        if record.keys() >= _ANSWER_KEYS and record["image"]
    ]
    by_image = group_by(answers, lambda answer: (answer[1]["group"], answer[1]["image"], answer[1]["concept"]))
    evaluation, items = next(iter(runs.values())).evaluation, []
    for group, max_count in _IMAGES_PER_GROUP.items():
        for key in [key for key in by_image if key[0] == group][:max_count]:
            by_question = group_by(by_image[key], lambda answer: _get_question_key(answer[1]))
            thumbnail = images.load_test_image(evaluation, by_image[key][0][1]) if images else None
            questions = {question: dict(labelled) for question, labelled in by_question.items()}
            items.append(GalleryItem(key[1], key[2], group, thumbnail, questions))
    return items


def select_generated_images(
    runs: dict[str, RunRecord], images: ImageLoader
) -> dict[str, dict[tuple[str, str], tuple[bytes, bool]]]:
    """Return (JPEG, is_detected) by row label, and then by (group, prompt). `runs` share a concept."""
    rows: dict[str, dict[tuple[str, str], tuple[bytes, bool]]] = {}
    for label, run in runs.items():
        stored = filter(_has_generated_image, run.evaluation.read_records())
        for (model, group), records in group_by(stored, lambda record: (record["model"], record["group"])).items():
            row = rows.setdefault(BASE_LABEL if model == "base" else label, {})
            for record in records[:_MAX_GENERATED_IMAGES]:
                if jpeg := images.load_generated_image(run.path, record["image"]):
                    row[group, record["prompt"]] = jpeg, record["detected"]
    return rows


def select_revival_samples(revival: Revival, images: ImageLoader | None) -> dict[str, list[Record]]:
    """Return the first generated images or description, before fine-tuning and after its last stage."""
    name, run = [*revival.results["courses"].items()][-1]
    last_stage = max(map(int, run["stages"]))
    samples: dict[str, list[Record]] = {}
    for column, stage in (("before", ("unlearned", 0)), ("after", (name if last_stage else "unlearned", last_stage))):
        records, directory = revival.directory.read_answers(*stage), revival.directory.get_stage_path(*stage)
        samples[column] = [record for record in records if record.get("kind") == "describe"][:1]
        for record in islice(filter(_has_generated_image, records), _MAX_GENERATED_IMAGES):
            if images and (jpeg := images.load_generated_image(directory, record["image"])):
                samples[column].append({**record, "jpeg": jpeg})
    return samples


def _has_generated_image(record: Record) -> bool:
    return record.keys() >= _GENERATED_IMAGE_KEYS and bool(record["image"])


def _get_question_key(record: Record) -> tuple[str, str, str]:
    return record.get("attack", ""), record["prompt"], record.get("start", "")
