"""Sampling at a temperature, conversations, and the cache keys of both."""

from dataclasses import replace

import pytest
import torch
from support import build_conversation
from tiny import MODELS

from unlearn_plugins.datasets.questions import Question
from unlearn_plugins.utils.hashing import compute_fingerprint
from unlearn_plugins.vlm.chat import Chat
from unlearn_plugins.vlm.sampling import TokenSampler


@pytest.mark.parametrize(
    ("temperature", "expected"), [(0, [1, 0, 0]), (1, [4 / 7, 2 / 7, 1 / 7]), (0.5, [16 / 21, 4 / 21, 1 / 21])]
)
def test_tokens_follow_the_softmax_at_the_temperature(temperature, expected):
    count = 4000
    sampler = TokenSampler([Question(None, "?", 1, temperature=temperature, seed=seed) for seed in range(count)])
    tokens = sampler.add_noise(torch.tensor([4.0, 2.0, 1.0]).log().expand(count, 3), range(count)).argmax(1)
    assert (tokens.bincount(minlength=3) / count).tolist() == pytest.approx(expected, abs=0.025)


@pytest.mark.slow
def test_a_sample_depends_on_neither_its_batch_nor_the_path(harness):
    plan, model = harness.load("fast.cache=false")
    # With many end tokens, rows finish at different steps.
    model = replace(model, chat=Chat(model.processor, model.chat.end_tokens | set(range(270, 650, 8))))
    questions = [
        Question(image, "Hat?", 10, temperature=temperature, seed=seed)
        for image in plan.test.images[:2]
        for temperature, seed in [(0, 0), (1, 0), (1, 1), (2, 2)]
    ]
    replies = model.generate(questions, 2)
    assert replies == [model.generate([question])[0] for question in questions]
    assert replies == replace(model, family=None).generate(questions, 2)
    assert len(set(replies[:4])) == 4 and {reply.truncated for reply in replies} == {True, False}


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
def test_a_conversation_continues_as_in_transformers(harness, get_model_directory, name):
    plan, model = harness.load(f"model={get_model_directory(name)}")
    question = Question(plan.test.forget[0], "Hat?", 6, history=(("What is it?", "A picture."),))
    turns = build_conversation(*question.history[0])
    turns[0]["content"][0]["image"] = question.image.load()
    turns.append({"role": "user", "content": [{"type": "text", "text": question.text}]})
    inputs = model.processor.apply_chat_template(
        turns, add_generation_prompt=True, tokenize=True, return_dict=True, return_tensors="pt"
    )
    output = model.network.generate(**inputs, max_new_tokens=6, do_sample=False, eos_token_id=[*model.chat.end_tokens])
    single_turn, continued = model.generate([replace(question, history=()), question])
    assert continued == model.chat.decode_reply(output[0, inputs["input_ids"].shape[1] :].tolist()) != single_turn


@pytest.mark.slow
def test_cache_keys_and_control_tokens(harness):
    plan, model = harness.load()
    question, chat = Question(image := plan.test.forget[0], "Hat?", 6), model.chat
    parts = [model._get_encoder_key(image), image.digest, chat.encode_conversation("Hat?"), sorted(chat.end_tokens), 6]
    assert model._compute_reply_key(replace(question, seed=1)) == compute_fingerprint("reply", *parts)
    changes = [{}, {"temperature": 1}, {"temperature": 2}, {"temperature": 1, "seed": 1}, {"history": (("A", "B"),)}]
    assert len({model._compute_reply_key(replace(question, **change)) for change in changes}) == len(changes)
    assert chat.encode_prompt(replace(question, history=(("<image>", "<image>"),))).count(chat.placeholder_id) == 1
