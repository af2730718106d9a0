"""The replay term: its value, its gradient, and the methods that get it."""

import math
from itertools import chain
from pathlib import Path

import pytest
import torch
from oracle import assert_same_step, compute_reference_step, compute_trainer_step, make_trainer
from support import compute_relative_difference, read_adapter_weights

from unlearn_plugins import Example
from unlearn_plugins.datasets.domains import load_templates
from unlearn_plugins.datasets.images import ImageSource
from unlearn_plugins.vlm.replay import REPLAY_NAMES, compute_replay_loss
from unlearn_plugins.vlm.schedule import schedule_steps
from unlearn_plugins.vlm.scoring import Scores


def make_scores(probabilities):
    """A description of two tokens, and a text-only answer of one."""
    examples = [Example(ImageSource(Path("hat.png")), "Describe it.", "Hat"), Example(None, "Why?", "")]
    labels, lengths = torch.zeros(3, dtype=torch.long), torch.tensor([2, 1])
    return Scores(torch.tensor(probabilities).log(), labels, lengths, examples=examples)


def test_the_loss_matches_hand_arithmetic():
    base = make_scores([[0.5, 0.5], [0.5, 0.5], [0.25, 0.75]])
    current = make_scores([[0.25, 0.75], [0.75, 0.25], [0.5, 0.5]]).with_reference(base)
    description = 2 * (0.5 * math.log(2) + 0.5 * math.log(2 / 3))
    text = 0.25 * math.log(0.5) + 0.75 * math.log(1.5)
    assert compute_replay_loss(current).item() == pytest.approx((description / 8 + text / 8 + text) / 2)
    assert compute_replay_loss(base.with_reference(base)).item() == 0


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        *(([f"recipe={name}"], 2) for name in ("gd", "kl", "po", "npo", "simnpo", "dpo", "rmu")),
        *(([f"recipe={name}"], 0) for name in ("ga", "undial", "sauce")),
        (["recipe=undial", "options.retain_weight=1"], 2),
    ],
)
def test_only_a_loss_with_a_retain_term_gets_replay(harness, overrides, expected):
    assert harness.plan(*overrides, "train.replay=2").recipe.train.replay == expected


@pytest.mark.parametrize(("preset", "expected"), [("default", 1), ("paper-llava", 0), ("paper-mllama", 0)])
def test_the_paper_presets_keep_the_papers_recipe(harness, preset, expected):
    arguments = [argument for argument in harness.arguments(f"preset={preset}") if "train.replay" not in argument]
    harness.arguments = lambda: arguments
    assert harness.plan().recipe.train.replay == expected


def test_replay_replaces_the_one_sentence_descriptions_of_retain_images(harness):
    def count_descriptions(name, weight):
        plan, model = harness.load("recipe=gd", f"train.replay={weight}")
        prompts = {question for question, _ in plan.train.forget[0].wording.training["describe"]}
        prompts |= set(load_templates("replay.yaml")["description"])
        samples = chain(*schedule_steps(plan.method.examples, plan.train, plan.recipe, model))
        return sum(sample[name].question in prompts for sample in samples)

    assert count_descriptions("retain", 0) > count_descriptions("retain", 1) == 0
    assert count_descriptions("forget", 0) == count_descriptions("forget", 1) > 0


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "method", "override", "has_text_rows"),
    [
        ("idefics3", "po", "fast.packing=true", True),
        ("idefics3", "kl", "train.micro_batch_size=3", True),
        ("idefics3", "gd", "fast.packing=false", True),
        ("qwen", "po", "fast.packing=true", True),
        ("gemma3", "po", "fast.packing=true", True),
        ("mllama", "po", "fast.packing=true", True),
        ("mllama", "po", "lora.projector=true", False),
    ],
)
def test_the_gradient_matches_plain_transformers(harness, get_model_directory, name, method, override, has_text_rows):
    overrides = [f"model={get_model_directory(name)}", f"recipe={method}", "train.replay=3", override]
    trainer, model, steps = make_trainer(harness, *overrides)
    assert any(sample[key].image is None for sample in steps[0] for key in REPLAY_NAMES) == has_text_rows
    expected = compute_reference_step(method, trainer.model, model, steps[0], replay_weight=3)
    assert_same_step(compute_trainer_step(trainer), expected)


@pytest.mark.slow
def test_replay_does_not_change_gradient_ascent(harness):
    plain, replayed = (
        read_adapter_weights(harness.fit("recipe=ga", f"train.replay={weight}", f"output=run-{weight}"))
        for weight in (0, 1)
    )
    assert compute_relative_difference(replayed, plain) == 0
