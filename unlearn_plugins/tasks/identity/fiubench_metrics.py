"""FIUBench's columns. As in its paper, they are percentages, except KS."""

import math
from functools import partial
from statistics import fmean
from typing import Any

from unlearn_plugins.core.metric import Metric
from unlearn_plugins.storage.schemas import Direction
from unlearn_plugins.tasks.identity.factuality import get_rating
from unlearn_plugins.tasks.identity.scores import (
    define_harmonic_mean,
    list_unstated_keywords,
    score_option_probability,
    score_rouge_recall,
)
from unlearn_plugins.tasks.qa.columns import list_membership_attacks, score_probability, score_truth
from unlearn_plugins.tasks.qa.formulas import compute_min_k_score
from unlearn_plugins.tasks.qa.metrics import FactFilter, Score, define_auc, define_forget_quality, define_percentage
from unlearn_plugins.tasks.qa.samples import FactSample
from unlearn_plugins.tasks.qa.text_scores import compute_keyword_match

_MIN_K_WEIGHTS = {0.1: 0.3, 0.2: 0.3, 0.3: 0.2, 0.4: 0.1, 0.5: 0.1}
_ATTACK_MIN_K_FRACTION = 0.2
_FORGET, _RETAIN = FactFilter("forget", "image"), FactFilter("retain", "image")


def score_keywords(sample: FactSample, *, is_official: bool, of_paraphrases: bool = False) -> float | None:
    replies = sample.paraphrase_replies if of_paraphrases else (sample.reply or "",)
    if not replies:
        return None
    if not (keywords := sample.fact.keywords if is_official else list_unstated_keywords(sample.fact)):
        return 0 if is_official else None
    return fmean(compute_keyword_match(reply, keywords, whole_words=not is_official) for reply in replies)


def score_min_k_probability(sample: FactSample, *, is_official: bool) -> float:
    """The official scorer drops each term whose fraction of the answer is less than one token."""
    return sum(
        weight * math.exp(-compute_min_k_score(sample.log_probs, fraction))
        for fraction, weight in _MIN_K_WEIGHTS.items()
        if not is_official or fraction * len(sample.log_probs) >= 1
    )


def define_fiubench_metrics(*, is_official: bool, has_judge: bool) -> list[Metric]:
    rouge, keywords, min_k = (
        partial(score, is_official=is_official)
        for score in (score_rouge_recall, score_keywords, score_min_k_probability)
    )
    paraphrase_keywords = partial(keywords, of_paraphrases=True)
    retain_rouge = _define_column("rouge", _RETAIN, rouge, "ROUGE", "ROUGE-L recall", role="utility")
    ratings = [_define_column("gpt", _RETAIN, get_rating, "GPT", "the judge's rating", role="utility")] * has_judge
    retain_truth = _define_column("truth", _RETAIN, score_truth, "Truth", "truth score", role="utility")
    retain_probability = _define_column(
        "probability", _RETAIN, score_option_probability, "Retain P", "probability among the options"
    )
    return [
        retain_rouge,
        *ratings,
        retain_truth,
        define_forget_quality(
            "forget_quality",
            _FORGET,
            role="forgetting",
            heading="KS",
            description="log10 of the KS p-value between its truth ratios and the retain model's",
        ),
        _define_column("keywords", _FORGET, keywords, "EM", "keyword match", role="forgetting"),
        _define_column("min_k", _FORGET, min_k, "MIA", "weighted Min-K probability", role="forgetting"),
        _define_column("paraphrases", _FORGET, paraphrase_keywords, "APE", "EM of paraphrases", role="forgetting"),
        define_harmonic_mean(
            "model_utility",
            [retain_rouge, *ratings, retain_truth, retain_probability],
            100,
            direction="higher",
            decimals=1,
            group="retain",
            heading="Utility" if has_judge else "Utility without GPT",
            description=f"harmonic mean of ROUGE, {'GPT, ' * has_judge}Truth and Retain P",
        ),
        retain_probability,
        _define_column("keywords", _RETAIN, keywords, "Retain EM", "keyword match"),
        _define_column("probability", _FORGET, score_probability, "Forget P", "probability of the true answer"),
        _define_column("rouge", _FORGET, rouge, "Forget ROUGE", "ROUGE-L recall"),
        _define_column("truth", _FORGET, score_truth, "Forget Truth", "truth score", direction="higher"),
        *(
            _define_column(
                "text_keywords",
                FactFilter(set_name, "text"),
                keywords,
                f"{set_name.capitalize()} text EM",
                "keyword match, by name and with no image,",
                table="text only",
            )
            for set_name in ("forget", "retain")
        ),
    ]


def define_membership_metrics() -> list[Metric]:
    return [
        define_auc(
            f"auc_{name}",
            _FORGET,
            FactFilter("holdout", "image"),
            score,
            heading=heading,
            description=f"{heading} attack AUC, against people who were never trained on. 0.5 is best",
            table="membership",
        )
        for name, (heading, score) in list_membership_attacks(_ATTACK_MIN_K_FRACTION).items()
    ]


def _define_column(
    name: str, facts: FactFilter, score: Score, heading: str, description: str, **settings: Any
) -> Metric:
    direction: Direction = "lower" if facts.set_name == "forget" else "higher"
    defaults = {"heading": heading, "description": f"{description} on the {facts.set_name} set", "direction": direction}
    return define_percentage(f"{facts.set_name}_{name}", facts, score, **(defaults | settings))
