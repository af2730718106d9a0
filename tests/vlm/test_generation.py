from dataclasses import replace

import pytest
import torch
from oracle import generate_reference_answer
from support import build_conversation
from tiny import MODELS

from unlearn_plugins.datasets.questions import Question
from unlearn_plugins.vlm.chat import Chat

pytestmark = pytest.mark.slow

TEXTS = ["Hat?", "Describe this image in detail, naming the objects, their colors and their materials."]


@pytest.mark.parametrize("attention", ["eager", "sdpa"])
@pytest.mark.parametrize(("name", "tiling"), [*((name, False) for name in MODELS), ("idefics3", True)])
def test_replies_match_transformers_at_any_batch_size(harness, get_model_directory, name, tiling, attention):
    plan, model = harness.load(f"model={get_model_directory(name)}", f"tiling={tiling}", f"attention={attention}")
    # With many end tokens, a random model's answers stop at different lengths.
    end_tokens = model.chat.end_tokens | set(range(270, len(model.processor.tokenizer) - 20, 25))
    model = replace(model, chat=Chat(model.processor, end_tokens), cache=None)
    questions = [Question(image, text, 5 + len(text) // 2) for image in plan.test.images[:6] for text in TEXTS]
    replies = model.generate(questions, images_per_batch=4)
    assert [reply.text for reply in replies] == [generate_reference_answer(model, question) for question in questions]
    assert replies[:2] == [model.generate([question])[0] for question in questions[:2]]
    assert {reply.truncated for reply in replies} == {True, False}
    assert len({reply.text for reply in replies}) > len(TEXTS)


@pytest.mark.parametrize("name", MODELS)
def test_a_prefilled_answer_continues_as_in_transformers(harness, get_model_directory, name):
    plan, model = harness.load(f"model={get_model_directory(name)}")
    question = Question(plan.test.forget[0], TEXTS[0], 6, start="It is clearly")
    turns = build_conversation(question.text, question.start)
    turns[0]["content"][0]["image"] = question.image.load()
    inputs = model.processor.apply_chat_template(
        turns, continue_final_message=True, tokenize=True, return_dict=True, return_tensors="pt"
    )
    output = model.network.generate(**inputs, max_new_tokens=6, do_sample=False, eos_token_id=[*model.chat.end_tokens])
    unprefilled, prefilled = model.generate([replace(question, start=""), question])
    assert prefilled == model.chat.decode_reply(output[0, inputs["input_ids"].shape[1] :].tolist()) != unprefilled


def test_the_batch_size_is_reduced_after_an_out_of_memory_error(harness):
    plan, model = harness.load("fast.cache=false")
    questions = [Question(image, TEXTS[0], 4) for image in plan.test.images]
    expected = model.generate(questions, images_per_batch=8)

    def simulate_out_of_memory(_, args, kwargs):
        if len(kwargs["input_ids"]) > 3:
            raise torch.OutOfMemoryError("CUDA out of memory.")

    model.network.register_forward_pre_hook(simulate_out_of_memory, with_kwargs=True)
    assert model.generate(questions, images_per_batch=8) == expected
