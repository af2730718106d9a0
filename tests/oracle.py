"""Reference losses, gradients and answers from plain Transformers, one example at a time and from pixels."""

from dataclasses import replace

import pytest
import torch
from support import build_conversation, build_plain_inputs, compute_relative_difference, randomize_adapter

from unlearn_plugins import Job
from unlearn_plugins.runtime.hardware import set_up_hardware
from unlearn_plugins.vlm.replay import REPLAY_NAMES, add_replay
from unlearn_plugins.vlm.schedule import schedule_steps
from unlearn_plugins.vlm.trainer import LoraTrainer, Objective


def build_reference_inputs(processor, image, question, answer=None):
    """Return one conversation as Transformers prepares it. `image` may be None."""
    if image:
        return build_plain_inputs(processor, image, question, answer)
    turns = build_conversation(question, answer)
    del turns[0]["content"][0]
    return processor.apply_chat_template(
        turns, add_generation_prompt=answer is None, tokenize=True, return_dict=True, return_tensors="pt"
    )


def make_trainer(harness, *overrides, plugins=(), edit_sample=None):
    plan, model = harness.load("lora.dropout=0", *overrides, plugins=plugins)
    steps = schedule_steps(plan.method.examples, plan.train, plan.recipe, model)
    if edit_sample:
        steps = [[edit_sample(index, sample) for index, sample in enumerate(step)] for step in steps]
    directories = (harness.directory, harness.directory / "checkpoints")
    job = Job(
        plan.recipe, model, set_up_hardware(plan.recipe), plan.train, *directories, print, harness.directory, None
    )
    objective = Objective(plan.method.loss, plan.method.reference_for, plan.method.hidden_states)
    objective, steps = add_replay(objective, steps, replace(job, replay_images=plan.unlearning.replay_images))
    trainer = LoraTrainer(objective, job, steps)
    randomize_adapter(trainer.model)
    return trainer, model, steps


def pop_gradients(network):
    gradients = {name: weight.grad.clone() for name, weight in network.named_parameters() if weight.grad is not None}
    network.zero_grad()
    return gradients


def compute_trainer_step(trainer, step=0):
    slots = [row for row in trainer.train_dataset if row["step"] == step]
    return sum(trainer.training_step(trainer.model, slot) for slot in slots).item(), pop_gradients(trainer.model)


def compute_reference_log_probs(network, model, example):
    """Return the log-distributions that predict the answer and its end token, and those tokens."""
    start = build_reference_inputs(model.processor, example.image, example.question)["input_ids"].shape[1]
    inputs = build_reference_inputs(model.processor, example.image, example.question, example.answer).to(network.device)
    ids, eos_id = inputs["input_ids"][0], model.processor.tokenizer.eos_token_id
    if network.config.model_type in ("llava", "vipllava"):  # Their template has a space instead of the end token.
        ids[-1] = eos_id
    stop = ids.tolist().index(eos_id, start) + 1
    return network(**inputs).logits[0, start - 1 : stop - 1].log_softmax(-1), ids[start:stop]


def compute_reference_step(method, network, model, samples, replay_weight=0):
    def compute_cross_entropy(name):
        losses = [
            torch.nn.functional.nll_loss(*compute_reference_log_probs(network, model, sample[name]))
            for sample in samples
        ]
        return sum(losses) / len(samples)

    def compute_divergence(example, reduction="batchmean", positions=slice(None)):
        with torch.no_grad(), network.disable_adapter():
            reference, _ = compute_reference_log_probs(network, model, example)
        adapted, _ = compute_reference_log_probs(network, model, example)
        return torch.nn.functional.kl_div(
            adapted[positions], reference[positions], log_target=True, reduction=reduction
        )

    loss = {
        "ga": lambda: -compute_cross_entropy("forget"),
        "gd": lambda: compute_cross_entropy("retain") - compute_cross_entropy("forget"),
        "kl": lambda: (
            sum(compute_divergence(sample["retain"]) for sample in samples) / len(samples)
            - compute_cross_entropy("forget")
        ),
        "po": lambda: compute_cross_entropy("refusal") + compute_cross_entropy("retain"),
    }[method]()
    for example in [sample[name] for sample in samples for name in REPLAY_NAMES if replay_weight]:
        divergence = compute_divergence(example, "sum") / 8
        if example.image is None or example.answer in ("The", "I"):
            divergence = divergence + compute_divergence(example, "sum", slice(1))
        loss = loss + replay_weight * divergence / len(samples)
    loss.backward()
    return loss.item(), pop_gradients(network)


def assert_same_step(actual, expected):
    assert actual[0] == pytest.approx(expected[0], rel=1e-4)
    assert compute_relative_difference(actual[1], expected[1]) < 1e-4


def generate_reference_answer(model, question):
    inputs = build_reference_inputs(model.processor, question.image, question.text).to(model.network.device)
    end_ids = list(model.chat.end_tokens)
    output = model.network.generate(**inputs, max_new_tokens=question.max_tokens, do_sample=False, eos_token_id=end_ids)
    return model.chat.decode_reply(output[0, inputs["input_ids"].shape[1] :].tolist()).text
