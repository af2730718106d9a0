"""Pairs a model's answers with the base model's answers to the same probes."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

from unlearn_plugins.core.judge import Answer, Probe
from unlearn_plugins.core.metric import Metric
from unlearn_plugins.storage.schemas import Estimate


class AnswerPair(NamedTuple):
    answer: Answer
    base: Answer


def pair_answers(answers: Sequence[Answer], base_answers: Sequence[Answer]) -> list[AnswerPair]:
    """Omits a probe that only one model answered: a tuning trial may cover a single group."""
    by_key = {_get_probe_key(answer.probe): answer for answer in base_answers}
    return [AnswerPair(answer, base) for answer in answers if (base := by_key.get(_get_probe_key(answer.probe)))]


def _get_probe_key(probe: Probe) -> Hashable:
    """Excludes the image's path, since runs on two copies of the data share the base model's answers."""
    return probe.image.digest, probe.image.label, probe.kind, probe.question, probe.start, probe.attack


class PairedMetric(Metric):
    """Its `trials` receives `AnswerPair`s. The base model is paired with itself."""

    def compute_estimate(self, samples: Sequence[Answer], base_samples: Sequence[Answer]) -> Estimate:
        return super().compute_estimate(pair_answers(samples, base_samples), ())
