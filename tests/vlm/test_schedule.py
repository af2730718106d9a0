"""The examples of each optimizer step."""

from itertools import chain

import pytest

from unlearn_plugins.datasets.domains import get_builtin_domains
from unlearn_plugins.datasets.questions import make_templated_examples
from unlearn_plugins.vlm.schedule import schedule_steps


def get_steps(harness, *overrides):
    plan, model = harness.load(*overrides)
    return schedule_steps(plan.method.examples, plan.train, plan.recipe, model)


@pytest.mark.parametrize("packing", ["true", "false"])
def test_an_epoch_pairs_every_forget_example_once(harness, packing):
    steps = get_steps(harness, "recipe=gd", f"fast.packing={packing}")
    assert [len(step) for step in steps] == [8, 4, 8, 4]
    first, second = (
        {sample["forget"]: sample["retain"] for sample in chain(*epoch)} for epoch in (steps[:2], steps[2:])
    )
    assert len(first) == 12
    assert first.keys() == second.keys()
    assert first != second
    assert {example.image.concept for example in [*first.values(), *second.values()]} == {"hat", "shoes"}


def test_pairing_depends_on_the_seed_and_not_on_batching(harness):
    samples = list(chain(*get_steps(harness)))
    assert samples == list(chain(*get_steps(harness, "train.batch_size=5", "train.micro_batch_size=2")))
    assert samples != list(chain(*get_steps(harness, "seed=1")))


@pytest.mark.parametrize(("batch", "epochs"), [(12, 48), (5, 16), (1, 4)])
def test_automatic_epochs_give_a_small_set_enough_updates(harness, batch, epochs):
    assert harness.plan("train.epochs=auto", f"train.batch_size={batch}").recipe.train.epochs == epochs


@pytest.mark.parametrize("seed", range(5))
def test_a_small_forget_set_uses_every_template(harness, seed):
    split = harness.plan("data=shapes", "forget=heart").train
    groups = make_templated_examples(split.forget, split, seed)
    assert len({group[1].question for group in groups}) == len(get_builtin_domains()["object"].training["describe"])
    assert make_templated_examples(split.forget[3:], split, seed) == groups[3:]
