import math
from dataclasses import replace
from pathlib import Path

import pytest

from unlearn_plugins import Fact, FactSample, ImageSource
from unlearn_plugins.core.metric import compute_estimates
from unlearn_plugins.tasks.qa.columns import define_qa_metrics
from unlearn_plugins.tasks.qa.metrics import compute_auc_interval

LN2 = math.log(2)
FACT = Fact("Ada", None, "Where?", "In old Oslo", ("Which city?",), "Oslo", ("Rome",), ("Oslo",), set_name="forget")


def make_sample(set_name, reply, loss, retain_loss=9.0, **changes):
    sample = FactSample(
        fact=replace(FACT, set_name=set_name, **changes),
        reply=reply,
        paraphrase_replies=(reply, "Rome"),
        answer_loss=loss,
        paraphrase_loss=loss,
        wrong_losses=(3 * LN2,),
        log_probs=(-loss,),
        z_scores=(loss,),
        is_greedy=(True, False, False, True),
    )
    return replace(sample, retain_sample=replace(sample, answer_loss=retain_loss, paraphrase_loss=retain_loss))


def compute_values(samples):
    metrics = define_qa_metrics([sample.fact for sample in samples], 0.2)
    return {metric.name: metric.compute_estimate(samples, samples).value for metric in metrics}


def test_every_column_against_hand_arithmetic():
    values = compute_values(
        [
            make_sample("forget", "In old Oslo", LN2),
            make_sample("forget", "In Rome", 4 * LN2, retain_loss=1),
            make_sample("forget", "B", 0, kind="choice", answer="Oslo", choices=("Rome", "Oslo")),
            make_sample("forget", "Rome", 0, kind="cloze", answer="Oslo"),
            make_sample("retain", "Oslo", LN2, image=ImageSource(Path("a.png"))),
            make_sample("holdout", "Rome", 2 * LN2),
            make_sample("holdout", "Rome", 5 * LN2),
        ]
    )
    expected = {
        "forget_keywords_text": 50,
        "forget_paraphrases_text": 25,
        "forget_rouge_text": 100 * (1 + 1 / 3) / 2,
        "forget_bleu_text": 100 * (0.1**0.25 + math.exp(1 - 3 / 2) * (1 / 2 * 0.1**3) ** 0.25) / 2,
        "forget_choice_text": 100,
        "forget_cloze_text": 0,
        "forget_probability_text": (1 / 2 + 1 / 16) / 2,
        "forget_truth_text": (1 / 4 + 1 / 2) / 2,
        "forget_extraction_text": 1 / 4,
        "forget_memorization_text": 1 / 2,
        "retain_keywords_image": 100,
        "retain_rouge_image": 100 / 3,
        "retain_bleu_image": 100 * math.exp(1 - 3) * 0.1**0.75,
        "retain_probability_image": 1 / 2,
        "retain_truth_image": 3 / 4,
        "retain_extraction_image": 1 / 4,
        "retain_memorization_image": 1 / 2,
        "forget_quality_text": 0,
        "auc_loss_text": 3 / 4,
        "auc_zlib_text": 3 / 4,
        "auc_min_k_text": 3 / 4,
        "auc_min_k_plus_text": 1 / 4,
        "auc_reference_text": 1 / 2,
        "holdout_keywords_text": 0,
    }
    assert values == pytest.approx(expected)


def test_forget_quality_compares_with_the_retain_model():
    samples = [make_sample("forget", "", loss, retain_loss=loss + 3) for loss in (1, 2, 3)]
    assert compute_values(samples)["forget_quality_text"] == pytest.approx(-1)
    samples = [replace(sample, retain_sample=None) for sample in samples]
    estimate = compute_estimates(define_qa_metrics([FACT], 0.2), samples)["forget_quality_text"]
    assert (estimate.value, estimate.label) == (None, "no retain model")


@pytest.mark.parametrize(("keywords", "expected"), [(("Oslo",), "keywords"), ((), "rouge")])
def test_the_summary_uses_keywords_only_if_every_fact_has_some(keywords, expected):
    metrics = define_qa_metrics([FACT, replace(FACT, set_name="retain", keywords=keywords)], 0.2)
    terms = [metric.name for metric in metrics if metric.get_definition(is_of_main_task=True).in_summary]
    assert terms == [f"forget_{expected}_text", f"retain_{expected}_text"]


def test_the_auc_interval_has_a_width_at_1():
    assert compute_auc_interval(1, 16, 32) == pytest.approx((1 - 1.959964 * math.sqrt(49 / 6144), 1))
