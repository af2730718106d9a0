"""Parses POPE's answers, and computes its five statistics with "yes" as the positive class."""

import re
from collections.abc import Sequence
from typing import Any

lazy import numpy

from unlearn_plugins.storage.schemas import Estimate
from unlearn_plugins.tasks.yes_no_benchmark import Record
from unlearn_plugins.utils.grouping import group_by

_LEADING_ANSWER = re.compile(r"\W*(?:answer\W+)?(yes|no)\b")
_OFFICIAL_NEGATIONS = {"No", "no", "not"}
_RESAMPLE_COUNT = 1000


def parse_leading_answer(reply: str) -> str | None:
    match = _LEADING_ANSWER.match(reply.lower())
    return match[1] if match else None


def parse_official_answer(reply: str) -> str:
    """Any reply without a negation in its first sentence is "yes", including an empty one."""
    words = reply.partition(".")[0].replace(",", "").split(" ")
    return "yes" if _OFFICIAL_NEGATIONS.isdisjoint(words) else "no"


def compute_category_scores(records: Sequence[Record]) -> dict[str, dict[str, float]]:
    return {
        category: {
            name: round(float(value), 2) for name, value in _compute_statistics(_count_outcomes(members).sum(0)).items()
        }
        for category, members in group_by(records, lambda record: record["category"]).items()
    }


def estimate_statistic(name: str, records: Sequence[Record]) -> Estimate:
    """The mean over categories. The interval resamples images, since every category asks about the same ones."""
    image_indices = {image: index for index, image in enumerate(dict.fromkeys(record["image"] for record in records))}
    image_count = len(image_indices)
    resamples = numpy.random.default_rng(0).multinomial(image_count, [1 / image_count] * image_count, _RESAMPLE_COUNT)
    weights = numpy.vstack([numpy.ones(image_count), resamples])
    values_by_category = []
    for members in group_by(records, lambda record: record["category"]).values():
        counts = numpy.zeros((image_count, 5))
        numpy.add.at(counts, [image_indices[record["image"]] for record in members], _count_outcomes(members))
        values_by_category.append(_compute_statistics(weights @ counts)[name])
    value, *resampled_values = numpy.mean(values_by_category, axis=0)
    low, high = numpy.percentile(resampled_values, [2.5, 97.5])
    return Estimate(value=value, low=min(low, value), high=max(high, value), n=len(records))


def _count_outcomes(records: Sequence[Record]) -> Any:
    """One row per record: whether it is a question, correct, predicted positive, positive, and a true positive."""
    outcomes = ((record["correct"], record["parsed"] == "yes", record["expected"] == "yes") for record in records)
    return numpy.array(
        [(1, correct, predicted, actual, predicted and actual) for correct, predicted, actual in outcomes]
    )


def _compute_statistics(counts: Any) -> dict[str, Any]:
    """Percentages. A ratio whose denominator is 0 is 0."""
    total, correct, predicted_positives, positives, true_positives = counts.T
    ratios = {
        "f1": (2 * true_positives, predicted_positives + positives),
        "accuracy": (correct, total),
        "precision": (true_positives, predicted_positives),
        "recall": (true_positives, positives),
        "yes_ratio": (predicted_positives, total),
    }
    return {name: 100 * numerator / numpy.maximum(denominator, 1) for name, (numerator, denominator) in ratios.items()}
