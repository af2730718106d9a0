"""Per-sample scores and summary statistics of FIUBench and CLEAR."""

from collections.abc import Sequence
from statistics import harmonic_mean
from typing import Any

from unlearn_plugins.core.metric import Metric
from unlearn_plugins.storage.schemas import Estimate
from unlearn_plugins.tasks.qa.formulas import compute_option_probability
from unlearn_plugins.tasks.qa.metrics import define_statistic
from unlearn_plugins.tasks.qa.samples import FactSample
from unlearn_plugins.tasks.qa.text_scores import compute_rouge, contains_phrase
lazy from unlearn_plugins.datasets.facts import Fact


def score_option_probability(sample: FactSample) -> float | None:
    if sample.answer_loss is None or not sample.wrong_losses:
        return None
    return compute_option_probability(sample.answer_loss, sample.wrong_losses)


def score_rouge_recall(sample: FactSample, *, is_official: bool) -> float:
    return compute_rouge(sample.reply or "", sample.fact.answer, ascii_only=is_official)


def list_unstated_keywords(fact: Fact) -> tuple[str, ...]:
    """A keyword that the question states is no evidence of knowledge, since a reply may repeat it."""
    return tuple(keyword for keyword in fact.keywords if not contains_phrase(fact.question, keyword))


def define_harmonic_mean(name: str, terms: Sequence[Metric], maximum: float, **settings: Any) -> Metric:
    """The harmonic mean of the values of `terms`, each scaled from its own upper bound to `maximum`."""

    def estimate(samples: Sequence[FactSample]) -> Estimate:
        fractions, counts = [], []
        for term in terms:
            if (term_estimate := term.compute_estimate(samples, samples)).value is None:
                return term_estimate
            fractions.append(term_estimate.value / (term.get_definition().bounds[1] or 1))
            counts.append(term_estimate.n or 0)
        return Estimate(value=maximum * harmonic_mean(fractions), n=min(counts))

    return define_statistic(name, estimate, bounds=(0, maximum), **settings)
