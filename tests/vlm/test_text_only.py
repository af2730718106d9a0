"""Questions and examples without an image, against plain Transformers."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from threading import Barrier

import pytest
import torch
from oracle import (
    assert_same_step,
    build_reference_inputs,
    compute_reference_log_probs,
    compute_reference_step,
    compute_trainer_step,
    generate_reference_answer,
    make_trainer,
)
from tiny import MODELS

from unlearn_plugins import Example, UnlearnError
from unlearn_plugins.datasets.questions import Question
from unlearn_plugins.runtime.distributed import Ranks
from unlearn_plugins.vlm.chat import Chat
from unlearn_plugins.vlm.scoring import score_examples
from unlearn_plugins.vlm.text_examples import may_skip_modules, validate_mixed_steps

pytestmark = pytest.mark.slow

TEXTS = ["Hat?", "Name the color of a ripe banana.", "What are shoes made of?"]


def make_examples(plan):
    images = [None, plan.test.forget[0], None, plan.test.retain[1], plan.test.forget[0], None]
    return [Example(image, TEXTS[index % 3], "A hat. " * index + "Yes.") for index, image in enumerate(images)]


@torch.no_grad()
def compute_expected_log_probs(model, examples):
    predictions = (compute_reference_log_probs(model.network, model, example) for example in examples)
    return [log_probs.gather(1, labels[:, None])[:, 0] for log_probs, labels in predictions]


def remove_some_images(index, sample):
    return sample | {"retain": replace(sample["retain"], image=None)} if index % 2 else sample


@pytest.mark.parametrize("name", MODELS)
def test_replies_match_transformers(harness, get_model_directory, name):
    plan, model = harness.load(f"model={get_model_directory(name)}")
    # Extra end tokens make the rows finish at different steps.
    end_tokens = model.chat.end_tokens | set(range(270, len(model.processor.tokenizer) - 20, 25))
    model = replace(model, chat=Chat(model.processor, end_tokens), cache=None)
    questions = [Question(image, text, len(text) // 3 + 2) for text in TEXTS for image in (None, plan.test.forget[0])]
    expected = [generate_reference_answer(model, question) for question in questions]
    assert [reply.text for reply in model.generate(questions, 4)] == expected
    assert [reply.text for reply in model.generate(questions[::2])] == expected[::2]
    assert len(set(expected[::2])) == len(TEXTS)


@pytest.mark.parametrize("name", MODELS)
def test_log_likelihoods_and_scores_match_transformers(harness, get_model_directory, name):
    plan, model = harness.load(f"model={get_model_directory(name)}", "eval.batch_size=2")
    examples = make_examples(plan)
    expected = compute_expected_log_probs(model, examples)
    actual = model.compute_log_likelihoods(examples, plan.recipe)
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=1e-4)
    assert not any(tensor.requires_grad for tensor in actual)
    scores = model.score({"mixed": examples}, plan.recipe)["mixed"]
    torch.testing.assert_close(scores.token_log_probs, torch.cat(expected), atol=1e-4, rtol=1e-4)


def test_log_likelihoods_ignore_the_training_cutoff(harness):
    plan, model = harness.load("train.cutoff=3")
    examples = make_examples(plan)
    actual = model.compute_log_likelihoods(examples, plan.recipe)
    torch.testing.assert_close(actual, compute_expected_log_probs(model, examples), atol=1e-4, rtol=1e-4)
    assert model.compute_log_likelihoods([], plan.recipe) == []


def test_only_the_base_models_text_replies_are_cached(harness):
    _, model = harness.load()
    questions, calls = [Question(None, TEXTS[0], 2)], []
    expected = model.generate(questions)
    model.network.register_forward_pre_hook(lambda *_: calls.append(None))
    assert model.generate(questions) == expected
    assert not calls
    model.edited(model.network, None).generate(questions)
    assert calls


@pytest.mark.parametrize(
    ("name", "override"),
    [
        *((name, "seed=0") for name in MODELS),
        ("mllama", "train.micro_batch_size=1"),
        ("idefics3", "lora.projector=true"),
        ("qwen", "lora.vision_tower=true"),
    ],
)
def test_gradients_of_a_mixed_step_match_transformers(harness, get_model_directory, name, override):
    overrides = ["recipe=kl", f"model={get_model_directory(name)}", "train.batch_size=4", override]
    trainer, model, steps = make_trainer(harness, *overrides, edit_sample=remove_some_images)
    assert_same_step(compute_trainer_step(trainer), compute_reference_step("kl", trainer.model, model, steps[0]))


def test_cross_attention_rejects_mixed_steps_when_the_projector_trains(harness, get_model_directory):
    overrides = ["recipe=gd", f"model={get_model_directory('mllama')}", "lora.projector=true"]
    with pytest.raises(UnlearnError, match="mllama cannot mix image and text-only examples"):
        make_trainer(harness, *overrides, edit_sample=remove_some_images)


def test_cross_attention_rejects_hidden_states_of_a_text_only_batch(harness, get_model_directory):
    plan, model = harness.load(f"model={get_model_directory('mllama')}")
    with pytest.raises(UnlearnError, match="skips its cross-attention layers"):
        score_examples(model.network, model, {"text": make_examples(plan)[:1]}, plan.recipe, hidden_states=True)


def test_zero_rejects_mixed_steps_only_if_a_rank_may_skip_modules(harness, get_model_directory):
    plan, model = harness.load()
    steps = [[{"forget": example} for example in make_examples(plan)]]
    validate_mixed_steps(model, steps, uses_zero=True)
    assert not may_skip_modules(model, steps)
    _, model = harness.load(f"model={get_model_directory('mllama')}")
    with pytest.raises(UnlearnError, match="ZeRO cannot train mllama"):
        validate_mixed_steps(model, steps, uses_zero=True)


@pytest.mark.parametrize("name", ["idefics3", "gemma3"])
def test_scoring_a_text_only_prompt_labels_every_token_after_the_first(harness, get_model_directory, name):
    plan, model = harness.load(f"model={get_model_directory(name)}")
    example = Example(None, "Hat?", "Yes.", score_prompt=True)
    # The template ends with a newline, which follows the end token.
    expected = build_reference_inputs(model.processor, None, "Hat?", "Yes.")["input_ids"][0, 1:-1]
    assert model.score({"text": [example]}, plan.recipe)["text"].labels.equal(expected)


def test_ranks_share_the_work_and_all_get_every_result(harness):
    barrier, values = Barrier(2, timeout=120), {}

    class ThreadRanks(Ranks):
        def gather(self, value):
            values[self.index] = value
            barrier.wait()
            gathered = [values[0], values[1]]
            barrier.wait()
            return gathered

    plan, model = harness.load("fast.cache=false")
    examples = make_examples(plan)
    questions = [Question(example.image, example.question, 3) for example in examples]

    def evaluate_model(model):
        row_counts = []
        with model.network.lm_head.register_forward_hook(lambda _, args, output: row_counts.append(len(output))):
            likelihoods = model.compute_log_likelihoods(examples, plan.recipe)
        return likelihoods, model.generate(questions), sum(row_counts)

    expected_likelihoods, expected_replies, total_row_count = evaluate_model(model)
    models = [replace(harness.load("fast.cache=false")[1], ranks=ThreadRanks(index, 2)) for index in range(2)]
    with ThreadPoolExecutor(2) as executor:
        for likelihoods, replies, row_count in executor.map(evaluate_model, models):
            torch.testing.assert_close(likelihoods, expected_likelihoods, atol=1e-4, rtol=1e-4)
            assert replies == expected_replies
            assert 0 < row_count < total_row_count
