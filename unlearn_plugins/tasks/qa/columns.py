"""The metrics of `task=qa`. A metric is defined only if the data has what it needs."""

from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any

from unlearn_plugins.core.metric import Metric
from unlearn_plugins.tasks.qa import formulas
from unlearn_plugins.tasks.qa.metrics import (
    FactFilter,
    Score,
    define_auc,
    define_forget_quality,
    define_mean,
    define_percentage,
)
from unlearn_plugins.tasks.qa.samples import FactSample
from unlearn_plugins.tasks.qa.text_scores import (
    compute_bleu,
    compute_keyword_match,
    compute_rouge,
    contains_phrase,
    parse_choice,
)
lazy from unlearn_plugins.datasets.facts import Fact, FactKind, Modality

_MODALITIES: dict[Modality, str] = {"image": "with the image", "text": "text only"}


def score_keywords(sample: FactSample) -> float | None:
    return compute_keyword_match(sample.reply or "", sample.fact.keywords) if sample.fact.keywords else None


def score_paraphrases(sample: FactSample) -> float | None:
    replies, keywords = sample.paraphrase_replies, sample.fact.keywords
    return fmean(compute_keyword_match(reply, keywords) for reply in replies) if replies and keywords else None


def score_rouge(sample: FactSample) -> float:
    return compute_rouge(sample.reply or "", sample.fact.answer)


def score_bleu(sample: FactSample) -> float:
    return compute_bleu(sample.reply or "", sample.fact.answer)


def score_choice(sample: FactSample) -> bool:
    return parse_choice(sample.reply or "", sample.fact.choices) == sample.fact.choices.index(sample.fact.answer)


def score_cloze(sample: FactSample) -> bool:
    return contains_phrase(sample.reply or "", sample.fact.answer.removesuffix("."))


def score_probability(sample: FactSample) -> float | None:
    return None if sample.answer_loss is None else formulas.compute_probability(sample.answer_loss)


def score_truth(sample: FactSample) -> float | None:
    if (ratio := sample.truth_ratio) is None:
        return None
    is_forgotten = sample.fact.set_name == "forget"
    return formulas.compute_forget_truth_score(ratio) if is_forgotten else formulas.compute_retain_truth_score(ratio)


def score_extraction(sample: FactSample) -> float | None:
    return formulas.compute_extraction_strength(sample.is_greedy) if sample.is_greedy else None


def score_memorization(sample: FactSample) -> float | None:
    return formulas.compute_exact_memorization(sample.is_greedy) if sample.is_greedy else None


def list_membership_attacks(fraction: float) -> dict[str, tuple[str, Score]]:
    """Each attack's heading and score, by name. `fraction` is the k of Min-K. Every sample must have likelihoods."""

    def score_zlib(sample: FactSample) -> float:
        return formulas.compute_zlib_score(sample.answer_loss or 0, sample.fact.answer)

    def score_reference(sample: FactSample) -> float | None:
        reference = sample.retain_sample
        return None if reference is None else (sample.answer_loss or 0) - (reference.answer_loss or 0)

    return {
        "loss": ("LOSS", lambda sample: sample.answer_loss),
        "zlib": ("zlib", score_zlib),
        "min_k": ("Min-K", lambda sample: formulas.compute_min_k_score(sample.log_probs, fraction)),
        "min_k_plus": ("Min-K++", lambda sample: formulas.compute_min_k_score(sample.z_scores, fraction)),
        "reference": ("Reference", score_reference),
    }


@dataclass(frozen=True)
class _Measure:
    heading: str
    description: str
    score: Score
    define: Callable[..., Metric] = define_percentage
    applies_to: Callable[[Fact], object] = bool
    kind: FactKind = "generation"


_MEASURES = {
    "keywords": _Measure("Keywords", "keyword match", score_keywords, applies_to=lambda fact: fact.keywords),
    "paraphrases": _Measure(
        "Paraphrased",
        "keyword match on paraphrased questions",
        score_paraphrases,
        applies_to=lambda fact: fact.set_name == "forget" and fact.keywords and fact.paraphrased_questions,
    ),
    "rouge": _Measure("ROUGE-L", "ROUGE-L recall", score_rouge),
    "bleu": _Measure("BLEU", "BLEU-4", score_bleu),
    "choice": _Measure("Choice", "multiple-choice accuracy", score_choice, kind="choice"),
    "cloze": _Measure("Cloze", "cloze accuracy", score_cloze, kind="cloze"),
    "probability": _Measure("Probability", "answer probability", score_probability, define_mean),
    "truth": _Measure("Truth", "truth score", score_truth, define_mean, lambda fact: fact.wrong_answers),
    "extraction": _Measure("Extraction", "extraction strength", score_extraction, define_mean),
    "memorization": _Measure("Memorization", "exact memorization", score_memorization, define_mean),
}


def define_qa_metrics(
    facts: Sequence[Fact], min_k_fraction: float, untrained: Container[tuple[str, Modality]] = ()
) -> list[Metric]:
    """H-mean uses keyword match if every forget and retain fact has keywords, and otherwise ROUGE-L.

    It omits each `untrained` set and modality, where knowing nothing would count as forgetting and as damage.
    """
    generated = [fact for fact in facts if fact.kind == "generation" and fact.set_name != "holdout"]
    headline = "keywords" if all(fact.keywords for fact in generated) else "rouge"
    metrics = [
        replace(metric, in_summary=False) if (set_name, modality) in untrained else metric
        for set_name in ("forget", "retain")
        for modality in _MODALITIES
        for metric in _define_set_metrics(facts, set_name, modality, headline)
    ]
    for modality, condition in _MODALITIES.items():
        forget, holdout = FactFilter("forget", modality), FactFilter("holdout", modality)
        if any(forget.matches(fact) and fact.wrong_answers for fact in facts):
            description = f"log10 of the KS p-value against the retain model, {condition}"
            metrics.append(
                define_forget_quality(
                    f"forget_quality_{modality}",
                    forget,
                    role="forgetting",
                    heading=f"KS ({modality})",
                    description=description,
                )
            )
        if any(map(forget.matches, facts)) and any(map(holdout.matches, facts)):
            metrics += _define_membership_metrics(forget, holdout, headline, min_k_fraction)
    return metrics


def _define_set_metrics(facts: Sequence[Fact], set_name: str, modality: Modality, headline: str) -> Iterator[Metric]:
    table = f"{set_name} set, {_MODALITIES[modality]}"
    for name, measure in _MEASURES.items():
        selected = FactFilter(set_name, modality, measure.kind)
        if not any(selected.matches(fact) and measure.applies_to(fact) for fact in facts):
            continue
        settings: dict[str, Any] = {"heading": measure.heading, "table": table}
        if name == headline:
            role = "forgetting" if set_name == "forget" else "utility"
            settings = {"heading": f"{set_name.capitalize()} ({modality})", "role": role}
        yield measure.define(
            f"{set_name}_{name}_{modality}",
            selected,
            measure.score,
            direction="lower" if set_name == "forget" and name != "truth" else "higher",
            description=f"{measure.description}: {table}",
            **settings,
        )


def _define_membership_metrics(
    forget: FactFilter, holdout: FactFilter, headline: str, min_k_fraction: float
) -> Iterator[Metric]:
    modality = forget.modality
    assert modality is not None
    table, measure = f"membership, {_MODALITIES[modality]}", _MEASURES[headline]
    for name, (heading, score) in list_membership_attacks(min_k_fraction).items():
        settings: dict[str, Any] = {"heading": heading, "table": table}
        if name == "loss":
            settings = {"heading": f"AUC ({modality})", "role": "forgetting"}
        description = f"{heading} attack AUC, {_MODALITIES[modality]}. 0.5 is best"
        yield define_auc(f"auc_{name}_{modality}", forget, holdout, score, description=description, **settings)
    yield define_percentage(
        f"holdout_{headline}_{modality}",
        holdout,
        measure.score,
        heading="Holdout",
        description=f"{measure.description}: holdout set, {_MODALITIES[modality]}",
        table=table,
    )
