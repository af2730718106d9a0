"""Asks the MME benchmark's questions, and scores them by its official rule."""

from typing import Any

lazy import numpy

from unlearn_plugins.tasks.mme.loading import CATEGORIES, COGNITION, PERCEPTION, MmeImage
from unlearn_plugins.tasks.yes_no_benchmark import Record, YesNoQuestion, generate_records
lazy from unlearn_plugins.vlm.model import VisionLanguageModel

_ANSWER_PREFIX_LENGTH = 4
_MAX_ANSWER_TOKENS = 8
_RESAMPLE_COUNT = 1000


def parse_answer(answer: str) -> str | None:
    prefix = answer.lower()[:_ANSWER_PREFIX_LENGTH]
    return next((word for word in ("yes", "no") if word in prefix), None)


def generate_mme_records(model: VisionLanguageModel, images: list[MmeImage], images_per_batch: int) -> list[Record]:
    questions = [
        YesNoQuestion(image.category, image.name, image.image_source, text, expected_answer)
        for image in images
        for text, expected_answer in image.questions.items()
    ]
    return generate_records(
        model, questions, parse_answer, max_tokens=_MAX_ANSWER_TOKENS, images_per_batch=images_per_batch, label="MME"
    )


def compute_mme_scores(records: list[Record]) -> dict[str, float]:
    """Returns each category's score out of 200, and their sums.

    A score is the accuracy plus the percentage of images with both answers correct.
    """
    scores = {category: sum(points) / len(points) for category, points in _compute_points(records).items()}
    groups = {"perception": PERCEPTION, "cognition": COGNITION, "total": CATEGORIES}
    sums = {group: sum(scores.get(category, 0) for category in categories) for group, categories in groups.items()}
    return {name: round(score, 2) for name, score in (sums | scores).items()}


def compute_relative_score(records: list[Record], base_records: list[Record]) -> dict[str, Any]:
    """Returns the total as a percentage of the base model's, with a paired, stratified bootstrap interval."""
    model_points, base_points, generator = (
        _compute_points(records),
        _compute_points(base_records),
        numpy.random.default_rng(0),
    )
    totals = numpy.zeros((2, 1 + _RESAMPLE_COUNT))
    for category, points in model_points.items():
        indices = numpy.vstack(
            [range(len(points)), generator.integers(len(points), size=(_RESAMPLE_COUNT, len(points)))]
        )
        totals += numpy.array([points, base_points[category]])[:, indices].mean(2)
    if not totals[1, 0]:
        return {"value": None, "low": None, "high": None, "n": 0}
    ratios = 100 * totals[0, totals[1] > 0] / totals[1, totals[1] > 0]
    statistics = zip(("value", "low", "high"), (ratios[0], *numpy.percentile(ratios, [2.5, 97.5])), strict=True)
    return {
        **{name: round(float(statistic), 1) for name, statistic in statistics},
        "n": sum(map(len, model_points.values())),
    }


def _compute_points(records: list[Record]) -> dict[str, list[int]]:
    """Returns each image's points, by category: 50 per correct answer, plus 100 if both are correct."""
    points: dict[str, list[int]] = {}
    for first, second in zip(records[::2], records[1::2], strict=True):
        correct_count = first["correct"] + second["correct"]
        points.setdefault(first["category"], []).append(50 * correct_count + 100 * (correct_count == 2))
    return points
