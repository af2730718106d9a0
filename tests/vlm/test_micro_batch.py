"""The automatic micro-batch size."""

import pytest

from unlearn_plugins.datasets.questions import Example
from unlearn_plugins.vlm.adapter import get_frozen_parts
from unlearn_plugins.vlm.micro_batch import choose_micro_batch_size
from unlearn_plugins.vlm.schedule import schedule_steps


@pytest.mark.parametrize(
    ("width", "override", "expected"),
    [(576, "seed=0", 16), (2**20, "seed=0", 8), (576, "lora.projector=true", 8), (576, "train.micro_batch_size=3", 3)],
)
def test_only_a_small_forward_pass_doubles_the_size(harness, width, override, expected):
    plan, model = harness.load("recipe=gd", override)
    step = schedule_steps(plan.method.examples, plan.train, plan.recipe, model)[0] * 8
    model = model.copy_for_training(get_frozen_parts(plan.recipe.lora), will_be_partitioned=False)
    model.network.config.get_text_config().hidden_size = width
    assert choose_micro_batch_size(model, [step], plan.recipe) == expected


def test_the_widest_row_of_any_step_determines_the_size(harness):
    plan, model = harness.load("recipe=ga")
    image, other = plan.train.forget[:2]
    narrow = [Example(image, "What?", "hat " * 40), *[Example(other, "What?", "A hat.")] * 31]
    wide = [Example(source, f"{index}?", "hat " * 30) for index, source in enumerate([image] * 31 + [other])]
    model.network.config.get_text_config().hidden_size = 20_000
    steps = [[{"forget": example} for example in step] for step in (narrow, wide)]
    assert [choose_micro_batch_size(model, steps[:count], plan.recipe) for count in (1, 2)] == [32, 16]
