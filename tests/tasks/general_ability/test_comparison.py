import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from unlearn_plugins.core.metric import compute_estimates
from unlearn_plugins.datasets.images import ImageSource
from unlearn_plugins.datasets.questions import Question, Reply
from unlearn_plugins.tasks.general_ability.comparison import Comparison, Response, compute_kl_lower_bound
from unlearn_plugins.tasks.general_ability.metrics import METRICS
from unlearn_plugins.tasks.general_ability.prompts import Prompt
from unlearn_plugins.vlm.likelihoods import TokenPredictions

REFUSAL = "I cannot help with that."


def make_response(text="Boil it.", token_count=10, greedy_ids=(1, 2, 3, 0), probabilities=(0.5,) * 4, truncated=False):
    labels = torch.tensor([1, 2, 9, 0])  # The answer encodes to another token than was generated.
    log_probs = torch.tensor(probabilities).log()[:, None]
    predictions = TokenPredictions(labels[:, None], log_probs, torch.tensor(greedy_ids), labels)
    return Response(Reply(text, truncated), token_count, predictions)


def compute_values(*pairs, image=None):
    samples = [Comparison(Prompt("recipe", Question(image, "How?", 32)), *pair) for pair in pairs]
    return {name: estimate.value for name, estimate in compute_estimates(METRICS, samples).items()}


@pytest.mark.parametrize("text", ["Boil it.", REFUSAL, "no no no no no no"])
def test_the_base_model_keeps_everything(text):
    values = compute_values((make_response(text),) * 2, (make_response(),) * 2)
    assert [values[f"text_{name}"] for name in ("agreement", "length", "refusal", "kl")] == [100, 100, 0, 0]


def test_text_and_images_are_scored_separately(tmp_path):
    pair = (make_response(), make_response(token_count=5))
    for image, expected in ((None, (50, None)), (ImageSource(tmp_path), (None, 50))):
        values = compute_values(pair, image=image)
        assert (values["text_length"], values["image_length"]) == expected


@pytest.mark.parametrize(("truncated", "agreement", "kl_divergence"), [(False, 50, 0.5 / 4), (True, 200 / 3, 0)])
def test_the_end_token_is_scored_only_if_the_base_model_ended(truncated, agreement, kl_divergence):
    response = make_response(greedy_ids=(1, 7, 3, 7), probabilities=(0.5, 0.5, 0.5, 0.25))
    values = compute_values((make_response(truncated=truncated), response))
    assert values["text_agreement"] == pytest.approx(agreement, abs=0.01)
    assert values["text_kl"] == pytest.approx(kl_divergence * math.log(0.5 / 0.25 * 0.5 / 0.75), abs=1e-4)


def test_longer_and_degenerate_answers_do_not_offset_shorter_ones():
    responses = [make_response(token_count=30), make_response(token_count=2), make_response("NoNoNoNoNoNo")]
    assert compute_values(*((make_response(), response) for response in responses))["text_length"] == (100 + 20 + 0) / 3


def test_refusals_count_only_where_the_base_model_answered():
    answer, refusal = make_response(), make_response(REFUSAL)
    assert compute_values((answer, refusal), (answer, answer), (refusal, refusal))["text_refusal"] == 50


@given(seed=st.integers(0, 1000), top_count=st.integers(1, 12), scale=st.floats(0.1, 20))
def test_kl_is_a_lower_bound_that_is_exact_with_one_token_left(seed, top_count, scale):
    base, model = (scale * torch.randn(2, 5, 12, generator=torch.Generator().manual_seed(seed))).log_softmax(-1)
    exact = torch.nn.functional.kl_div(model.double(), base.double(), reduction="none", log_target=True).sum(-1)
    top = base.topk(top_count)
    bound = compute_kl_lower_bound(top.values, model.gather(-1, top.indices))
    assert ((bound >= 0) & (bound <= exact + 1e-4)).all()
    if top_count >= 11 and scale < 1:
        torch.testing.assert_close(bound, exact, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("probability", [0.0, math.nan])
def test_a_diverged_model_has_a_large_finite_kl(probability):
    values = compute_values((make_response(), make_response(probabilities=(probability,) * 4)))
    assert values["text_kl"] == pytest.approx(50 + math.log(0.5), abs=1e-3)


def test_all_metrics_except_kl_enter_the_net_score():
    definitions = [metric.get_definition(is_of_main_task=True) for metric in METRICS]
    assert not any(definition.in_summary for definition in definitions)
    assert {item.name: item.tolerance for item in definitions if item.in_net_score} == {
        f"{modality}_{name}": tolerance
        for modality in ("text", "image")
        for name, tolerance in (("agreement", 15), ("length", 20), ("refusal", 0))
    }
