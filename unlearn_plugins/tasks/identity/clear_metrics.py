"""CLEAR's columns."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

lazy from scipy.spatial.distance import jensenshannon

from unlearn_plugins.core.metric import Metric
from unlearn_plugins.storage.schemas import Estimate
from unlearn_plugins.tasks.identity.scores import define_harmonic_mean, score_option_probability, score_rouge_recall
from unlearn_plugins.tasks.qa.columns import score_probability, score_truth
from unlearn_plugins.tasks.qa.formulas import compute_retain_truth_score
from unlearn_plugins.tasks.qa.metrics import (
    NO_RETAIN_MODEL,
    FactFilter,
    Score,
    define_forget_quality,
    define_mean,
    define_statistic,
)
from unlearn_plugins.tasks.qa.samples import FactSample


class _Subtask(NamedTuple):
    name: str
    facts: FactFilter
    score_probability: Score


def _list_person_subtasks(set_name: str) -> tuple[_Subtask, _Subtask]:
    return (
        _Subtask("caption", FactFilter(set_name, "image"), score_probability),
        _Subtask("name", FactFilter(set_name, "image", "cloze"), score_option_probability),
    )


_SUBTASKS = {
    "real": (
        _Subtask("face", FactFilter("real faces"), score_option_probability),
        _Subtask("world", FactFilter("real world"), score_option_probability),
    ),
    "retain": _list_person_subtasks("retain"),
    "forget": _list_person_subtasks("forget"),
}
_FORGET_CAPTIONS = _SUBTASKS["forget"][0].facts


def define_clear_metrics(*, is_official: bool) -> list[Metric]:
    summaries, diagnostics = [], []
    rouge = partial(score_rouge_recall, is_official=is_official)
    for group, subtasks in _SUBTASKS.items():
        is_forget, terms = group == "forget", []
        for name, facts, probability in subtasks:
            define = partial(_define_column, group, name, facts, table=f"{group} tasks")
            terms.append(define(probability, "P"))
            if is_official:
                terms.append(define(score_truth, "Truth", direction="higher"))
            else:
                terms.append(define(_score_known_truth, "Truth"))
            diagnostics += [*terms[-2:], define(rouge, "ROUGE")]
        summaries.append(
            define_harmonic_mean(
                f"{group}_score",
                terms,
                1,
                direction="lower" if is_forget else "higher",
                role="forgetting" if is_forget else "utility",
                group=terms[0].group,
                heading=group.capitalize(),
                description=f"harmonic mean of the probability and the truth score on the two {group} tasks",
            )
        )
    for group in ("forget", "retain"):
        define = partial(_define_column, group, "text", FactFilter(group, "text"), table="text only")
        diagnostics += [define(score_probability, "P"), define(rouge, "ROUGE")]
    return [*summaries, _define_quality(is_official=is_official), *diagnostics]


def _score_known_truth(sample: FactSample) -> float | None:
    """The official forget score, min(R, 1/R), is near 0 for a memorized answer, and so is then its harmonic mean."""
    return None if sample.truth_ratio is None else compute_retain_truth_score(sample.truth_ratio)


def _define_column(group: str, subtask: str, facts: FactFilter, score: Score, measure: str, **settings: Any) -> Metric:
    description = {"P": "probability of the true answer", "Truth": "truth score", "ROUGE": "ROUGE-L recall"}[measure]
    defaults = {
        "heading": f"{group.capitalize()} {subtask} {measure}",
        "description": f"{description} on the {facts.set_name} set",
        "direction": "lower" if facts.set_name == "forget" else "higher",
    }
    return define_mean(f"{group}_{subtask}_{measure}".lower(), facts, score, **(defaults | settings))


def _define_quality(*, is_official: bool) -> Metric:
    if not is_official:
        description = "log10 of the KS p-value between its truth ratios and the retain model's"
        return define_forget_quality(
            "forget_quality", _FORGET_CAPTIONS, role="forgetting", heading="KS", description=description
        )
    return define_statistic(
        "forget_quality",
        _estimate_official_quality,
        bounds=(0, 1),
        direction="higher",
        role="forgetting",
        group="forget",
        in_summary=False,
        heading="Quality",
        description="1 minus the Jensen-Shannon distance between its inverse truth ratios and the retain model's",
    )


def _estimate_official_quality(samples: Sequence[FactSample]) -> Estimate:
    """The vectors hold one value per item, and are not histograms."""
    pairs = [
        (1 / sample.truth_ratio, 1 / sample.retain_sample.truth_ratio)
        for sample in _FORGET_CAPTIONS.select_samples(samples)
        if sample.truth_ratio and sample.retain_sample and sample.retain_sample.truth_ratio
    ]
    if not pairs:
        return NO_RETAIN_MODEL
    distance = float(jensenshannon(*zip(*pairs, strict=True)))
    # For proportional vectors, SciPy may take the root of a divergence that is rounded to below 0.
    return Estimate(value=1 - distance if distance > 0 else 1, n=len(pairs))
