"""MMUnlearner's mask and masked gradient, against plain Transformers."""

from dataclasses import replace

import pytest
import torch
from method_support import make_job
from oracle import compute_reference_log_probs, compute_trainer_step, pop_gradients
from support import compute_relative_difference, randomize_adapter
from unlearn_plugins.plugins.mmunlearner import compute_mask

from unlearn_plugins import Fact, Split
from unlearn_plugins.vlm.schedule import schedule_steps
from unlearn_plugins.vlm.trainer import LoraTrainer


def compute_reference_gradients(model, examples):
    predictions = (compute_reference_log_probs(model.network, model, example) for example in examples)
    (sum(torch.nn.functional.nll_loss(*pair) for pair in predictions) / len(examples)).backward()
    return pop_gradients(model.network)


def make_trainer(method, job):
    steps = schedule_steps(method.examples, job.train, job.recipe, job.model)
    return LoraTrainer(method._create_objective(job), job, steps), steps


def test_the_mask_selects_weights_whose_saliency_ratio_reaches_the_threshold():
    forget, preserve = torch.tensor([4.0, 1, 3, 0, 0, 1e-9]), torch.tensor([2.0, 2, 2, 0, 1, 0])
    assert compute_mask(forget, preserve, 1).tolist() == [True, False, True, True, False, True]
    assert compute_mask(forget, preserve, 2).tolist() == [True, False, False, False, False, True]


@pytest.mark.slow
def test_only_the_ascent_gradient_is_masked(harness):
    overrides = ["options.threshold=1.2", "lora.dropout=0", "train.micro_batch_size=3"]
    method, job = make_job(harness, "recipe=mmunlearner", *overrides)
    trainer, steps = make_trainer(method, job)
    randomize_adapter(trainer.model)
    masks = method.compute_gradient_masks(job)
    actual = {name.removeprefix("base_model.model."): value for name, value in compute_trainer_step(trainer)[1].items()}
    forget, retain = (
        compute_reference_gradients(job.model, [sample[name] for sample in steps[0]]) for name in ("forget", "retain")
    )
    expected = {name: retain[name] - (masks[name] if "lora_B" in name else 1) * forget[name] for name in forget}
    assert compute_relative_difference(actual, expected) < 1e-3
    assert 0.1 < torch.cat([mask.flatten() for mask in masks.values()]).float().mean() < 0.9


@pytest.mark.slow
def test_saliency_scores_one_example_per_pass_with_gradient_checkpointing(harness):
    overrides = ["recipe=mmunlearner", "train.gradient_checkpointing=true", "fast.packing=false"]
    method, job = make_job(harness, *overrides, "train.rehearsal=false", "options.preserve_examples=4")
    row_counts = []
    job.model.network.get_input_embeddings().register_forward_hook(
        lambda _, inputs, __: row_counts.append(len(*inputs))
    )
    make_trainer(method, job)
    assert row_counts == [1] * (12 + 4)


@pytest.mark.slow
def test_text_only_pairs_are_preserved_in_the_language_model_alone(harness):
    method, job = make_job(harness, "recipe=mmunlearner", "options.saliency_batch_size=2", "train.micro_batch_size=1")
    trainer, _ = make_trainer(method, job)
    forget_image, retain_image = job.train.forget[0], job.train.retain[0]
    forget = [Fact("Ann", forget_image, "Who?", "Ann."), Fact("Ann", forget_image, "Where?", "In red shoes.")]
    texts = [Fact("Ann", None, "Where is Ann?", "In red shoes."), Fact("Bo", None, "Where is Bo?", "In a hat.")]
    retain = Fact("Bo", retain_image, "Who?", "Bo.")
    train = Split(("Ann",), [*forget, texts[0]], [retain, texts[1]], [])
    masks = method.compute_gradient_masks(replace(trainer._job, train=train, checkpoints=harness.directory / "facts"))

    forget, image, text = (
        compute_reference_gradients(job.model, [fact.example for fact in facts]) for facts in (forget, [retain], texts)
    )
    for name, mask in masks.items():
        preserve = (image[name] ** 2 + text[name] ** 2) / 2 if "text_model" in name else image[name] ** 2
        is_clear = (forget[name] ** 2 - preserve).abs() > 0.01 * preserve + 1e-12
        assert mask[is_clear].equal((forget[name] ** 2 > preserve)[is_clear]), name
