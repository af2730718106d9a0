"""The trainer's loss and gradient against plain Transformers, one example at a time and from pixels."""

import pytest
import torch
from oracle import assert_same_step, compute_reference_step, compute_trainer_step, make_trainer
from support import METHODS

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("attention", ["eager", "sdpa"])
@pytest.mark.parametrize("method", METHODS)
def test_the_fast_path_matches_plain_transformers(harness, method, attention):
    trainer, model, steps = make_trainer(harness, f"recipe={method}", f"attention={attention}")
    lengths = {
        len(model.chat.encode_example([], example, 512).scored_indices)
        for sample in steps[0]
        for example in sample.values()
    }
    assert len(lengths) > 1
    assert_same_step(compute_trainer_step(trainer), compute_reference_step(method, trainer.model, model, steps[0]))


@pytest.mark.parametrize("attention", ["eager", "sdpa"])
@pytest.mark.parametrize("method", METHODS)
def test_gradients_match_with_every_optimization_disabled(harness, method, attention):
    overrides = ["fast.cache=false", "fast.packing=false", "fast.answer_logits=false"]
    trainer, model, steps = make_trainer(harness, f"recipe={method}", f"attention={attention}", *overrides)
    assert_same_step(compute_trainer_step(trainer), compute_reference_step(method, trainer.model, model, steps[0]))
    assert not (harness.directory / "cache").exists()


@pytest.mark.parametrize("step", [0, 1], ids=["full step", "short last step"])
@pytest.mark.parametrize("micro_batch", [1, 3, 5])
@pytest.mark.parametrize("method", ["kl", "po"])
def test_the_accumulation_split_does_not_change_the_gradient(harness, method, micro_batch, step):
    split, _, _ = make_trainer(harness, f"recipe={method}", f"train.micro_batch_size={micro_batch}")
    unsplit, _, _ = make_trainer(harness, f"recipe={method}", "train.micro_batch_size=8")
    assert_same_step(compute_trainer_step(split, step), compute_trainer_step(unsplit, step))


def test_forget_and_retain_share_one_small_forward(harness):
    trainer, model, steps = make_trainer(harness, "recipe=kl")
    calls, logit_counts = [], []
    trainer.model.register_forward_pre_hook(
        lambda _, args, kwargs: calls.append((torch.is_grad_enabled(), kwargs["input_ids"].numel())), with_kwargs=True
    )
    model.network.lm_head.register_forward_hook(lambda _, args, output: logit_counts.append(len(output)))
    compute_trainer_step(trainer)
    examples = [example for sample in steps[0] for example in sample.values()]
    sequences = [model.chat.encode_example(model.features[example.image].tokens, example, 512) for example in examples]
    assert [with_gradient for with_gradient, _ in calls] == [False, True]
    assert calls[1][1] < sum(len(sequence.ids) for sequence in sequences) / 2
    assert logit_counts[1] <= sum(len(sequence.scored_indices) for sequence in sequences)
