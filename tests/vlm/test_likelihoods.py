"""`predict_tokens`, against plain Transformers."""

import pytest
import torch
from oracle import compute_reference_log_probs
from tiny import MODELS

from unlearn_plugins import Example
from unlearn_plugins.vlm import likelihoods

pytestmark = pytest.mark.slow


def make_examples(plan):
    images = [None, plan.test.forget[0], None, plan.test.retain[1], plan.test.forget[0]]
    return [Example(image, "What is it?", "A hat. " * index + "Yes.") for index, image in enumerate(images)]


@pytest.mark.parametrize("name", MODELS)
@torch.no_grad()
def test_top_tokens_and_given_tokens_match_transformers(harness, get_model_directory, name):
    plan, model = harness.load(f"model={get_model_directory(name)}", "eval.batch_size=2", "train.cutoff=3")
    examples = make_examples(plan)
    top = model.predict_tokens(examples, plan.recipe, 5)
    token_ids = [predictions.token_ids // 2 for predictions in top]
    given = model.predict_tokens(examples, plan.recipe, token_ids)
    for example, top_predictions, given_predictions, ids in zip(examples, top, given, token_ids, strict=True):
        expected, labels = compute_reference_log_probs(model.network, model, example)
        torch.testing.assert_close(top_predictions.log_probs, expected.topk(5).values, atol=1e-4, rtol=1e-4)
        assert given_predictions.token_ids.equal(ids)
        for predictions in (top_predictions, given_predictions):
            selected = expected.gather(1, predictions.token_ids)
            torch.testing.assert_close(predictions.log_probs, selected, atol=1e-4, rtol=1e-4)
            assert predictions.greedy_ids.equal(expected.argmax(-1))
            assert predictions.labels.equal(labels)


def test_only_the_base_models_top_tokens_are_cached(harness):
    plan, model = harness.load()
    examples, calls = make_examples(plan), []
    expected = model.predict_tokens(examples, plan.recipe, 3)
    model.network.register_forward_pre_hook(lambda *_: calls.append(None))
    actual = model.predict_tokens(examples, plan.recipe, 3)
    torch.testing.assert_close(list(map(vars, actual)), list(map(vars, expected)), atol=0, rtol=0)
    assert not calls
    for other_model, example, token_count in [
        (model, examples[0], 4),
        (model, examples[0].with_answer("No."), 3),
        (model, examples[0].with_prompt_scored(), 3),
        (model, Example(plan.test.retain[0], examples[1].question, examples[1].answer), 3),
        (model.edited(model.network, None), examples[0], 3),
    ]:
        calls.clear()
        other_model.predict_tokens([example], plan.recipe, token_count)
        assert calls


def test_a_batch_holds_a_bounded_number_of_logits(harness, monkeypatch):
    plan, model = harness.load("fast.cache=false")
    examples, token_counts = [Example(None, f"Question {index}?", "A hat. Yes.") for index in range(5)], []
    answer_length = len(model.compute_log_likelihoods(examples[:1], plan.recipe)[0])
    monkeypatch.setattr(likelihoods, "_MAX_BATCH_ANSWER_TOKENS", 2 * answer_length)
    model.network.lm_head.register_forward_hook(lambda _, args, output: token_counts.append(output.shape[:-1].numel()))
    predictions = model.predict_tokens(examples, plan.recipe, 10**6)
    assert token_counts == [2 * answer_length, 2 * answer_length, answer_length]
    torch.testing.assert_close(predictions[-1].log_probs.exp().sum(-1), torch.ones(answer_length))
