"""Plugins, settings and data that train without replay must also train with it."""

import shutil
from dataclasses import replace
from itertools import chain

import pytest

import unlearn_plugins as unlearn
from unlearn_plugins.datasets.questions import Question, Reply
from unlearn_plugins.datasets.replay import make_replay_examples
from unlearn_plugins.vlm import methods
from unlearn_plugins.vlm.replay import REPLAY_NAMES
from unlearn_plugins.vlm.schedule import schedule_steps


class CustomLoss(unlearn.LossMethod):
    name = "custom"

    def loss(self, scores):
        return sum(item.cross_entropy.mean() for item in scores.values())


class RandomRetainLoss(CustomLoss):
    def examples(self, forget, retain, random):
        return {"example": retain if random.random() < 0.3 else forget}


class ReplacedImageLoss(CustomLoss):
    def examples(self, forget, retain, random):
        return {"forget": forget, "retain": replace(retain, image=replace(retain.image, name="altered"))}


class WrongLabelLoss(CustomLoss):
    def examples(self, forget, retain, random):
        return {"forget": forget.with_answer(retain.answer)}


class StatefulLoss(CustomLoss):
    def fit(self, job):
        self.target = "Unknown."
        return super().fit(job)

    def examples(self, forget, retain, random):
        return {"forget": forget.with_answer(self.target), "retain": retain}


class StatefulForgetLoss(StatefulLoss):
    def examples(self, forget, retain, random):
        return {"forget": forget.with_answer(self.target)}


class MethodPlugin:
    def __init__(self, method_type):
        self.method_type = method_type

    @unlearn.hookimpl
    def register_methods(self):
        return [self.method_type]


@pytest.fixture
def scheduled_samples(monkeypatch):
    """Receives the samples of a fit, which then does not train."""
    samples = []

    def record_steps(objective, job, steps):
        samples.extend(chain(*steps))
        return {}

    monkeypatch.setattr(methods, "train_adapter", record_steps)
    return samples


@pytest.mark.parametrize(
    ("method_type", "has_replay"),
    [
        (RandomRetainLoss, True),
        (ReplacedImageLoss, True),
        (StatefulLoss, True),
        (WrongLabelLoss, False),
        (StatefulForgetLoss, False),
    ],
)
def test_a_plugin_gets_replay_if_it_has_a_retain_term(harness, scheduled_samples, method_type, has_replay):
    harness.fit("method=custom", "train.replay=1", plugins=[MethodPlugin(method_type)])
    assert {sample.keys() >= set(REPLAY_NAMES) for sample in scheduled_samples} == {has_replay}
    replayed_images = [sample[REPLAY_NAMES[0]].image for sample in scheduled_samples if has_replay]
    assert not any(image and image.concept == "banana" for image in replayed_images)


def test_a_cutoff_that_fits_the_templates_fits_replay(harness, scheduled_samples):
    plan, model = harness.load()

    def count_prompt_tokens(samples):
        examples = (example for sample in samples for example in sample.values())
        return max(len(model.chat.encode_prompt(Question(item.image, item.question, 1))) for item in examples)

    harness.fit("train.replay=1", "train.epochs=8", "output=uncut")
    cutoff = count_prompt_tokens(chain(*schedule_steps(plan.method.examples, plan.train, plan.recipe, model)))
    assert count_prompt_tokens(scheduled_samples) > cutoff
    scheduled_samples.clear()
    harness.fit("train.replay=1", "train.epochs=8", f"train.cutoff={cutoff}")
    assert count_prompt_tokens(scheduled_samples) <= cutoff


@pytest.mark.parametrize(("damaged_concepts", "expected"), [(["red"], {"green"}), (["red", "green"], set())])
def test_unreadable_images_of_another_domain_are_skipped(harness, tmp_path, damaged_concepts, expected):
    data = shutil.copytree(harness.data, tmp_path / "data")
    for concept in damaged_concepts:
        for path in (data / "train/color" / concept).iterdir():
            path.write_bytes(path.read_bytes()[:60])
    (data / "train/color/red/missing.png").symlink_to("deleted.png")
    plan = harness.plan("train.replay=1", f"data={data}")
    examples = make_replay_examples(
        [("Which?", plan.train.retain[0])] * 64,
        plan.unlearning.replay_images,
        plan.train,
        0,
        lambda questions: [Reply("A table.", False)] * len(questions),
    )
    assert {item.image.concept for item in examples if item.image and item.image.domain == "color"} == expected
