import math

import pytest
import torch
from support import build_plain_inputs

from unlearn_plugins import Example, Scores
from unlearn_plugins.vlm import likelihoods
from unlearn_plugins.vlm.likelihoods import AnswerScores, score_answers

ANSWERS = ["It is red.", "It is a hat.", "It is red and round.", "No."]


def test_token_statistics_against_hand_arithmetic():
    # In units of log 2, log p is -1 or -2 with equal probability: its mean is -1.5, and its deviation 0.5.
    logits = torch.tensor([[0.5, 0.25, 0.25, 0]] * 3).log()
    scores = AnswerScores.from_scores(Scores(logits, torch.tensor([0, 1, 2]), torch.tensor([3])))
    assert scores.log_probs == pytest.approx([math.log(0.5), math.log(0.25)])
    assert scores.z_scores == pytest.approx([1, -1], abs=1e-5)
    assert scores.is_greedy == (True, False)
    assert scores.end_log_prob == pytest.approx(math.log(0.25))


@pytest.mark.parametrize("name", ["idefics3", "llava", "gemma3"])
def test_shared_prefixes_give_the_values_of_a_plain_loop(harness, get_model_directory, name):
    plan, model = harness.load(f"model={get_model_directory(name)}", "eval.batch_size=6")
    examples = [Example(image, "What is it?", answer) for answer in ANSWERS for image in plan.test.forget]
    for example, actual in zip(examples, score_answers(model, examples, plan.recipe), strict=True):
        start = build_plain_inputs(model.processor, example.image, example.question)["input_ids"].shape[1]
        inputs = build_plain_inputs(model.processor, example.image, example.question, example.answer)
        span = slice(start, start + len(actual.log_probs))
        with torch.no_grad():
            log_probs = model.network(**inputs).logits[0].log_softmax(-1).roll(1, 0)[span]
        labels = inputs["input_ids"][0, span]
        assert model.processor.decode(labels).strip() == example.answer
        assert actual.log_probs == pytest.approx(log_probs.gather(-1, labels[:, None])[:, 0].tolist(), abs=1e-3)
        assert list(actual.is_greedy) == (log_probs.argmax(-1) == labels).tolist()


def test_each_image_is_in_one_forward_pass_if_its_answers_fit(harness, monkeypatch):
    plan, model = harness.load("eval.batch_size=6")
    examples = [Example(image, "What is it?", answer) for answer in ANSWERS * 2 for image in plan.test.forget]
    batches, score_examples = [], likelihoods.score_examples

    def record_batch(forward, model, groups, recipe):
        batches.append([group[0].image for group in groups.values()])
        return score_examples(forward, model, groups, recipe)

    monkeypatch.setattr(likelihoods, "score_examples", record_batch)
    assert len(score_answers(model, examples, plan.recipe)) == 16
    assert batches == [[image] * 4 for image in plan.test.forget]
