import math
from types import SimpleNamespace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import SAUCE_AUTO
from unlearn_plugins.plugins.sauce_auto import calibration
from unlearn_plugins.plugins.sauce_auto.attribution import compute_forgetting_loss
from unlearn_plugins.plugins.sauce_auto.gate import find_min_threshold, fit_gate

from unlearn_plugins import Change, Scores, hookimpl
from unlearn_plugins.engine import fitting
from unlearn_plugins.tasks.concept_vqa import task
from unlearn_plugins.testing.tiny import write_images
from unlearn_plugins.vlm.sae.artifact import load_edit


def test_forgetting_loss_matches_a_manual_calculation():
    def make_scores(rows, labels):
        return Scores(torch.tensor(rows).log(), torch.tensor(labels), torch.tensor([len(labels)]))

    # Token 0 names the concept and token 1 says yes.
    scores = {
        "confirm": make_scores([[0.1, 0.6, 0.3], [0.0, 1.0, 0.0]], [1, 2]),
        "name": make_scores([[0.5, 0.25, 0.25]], [0]),
        "describe": make_scores([[0.2, 0.4, 0.4], [0.6, 0.3, 0.1], [0.1, 0.8, 0.1]], [2, 0, 2]),
    }
    odds = [2 * math.exp(6), 2 * math.exp(4), (0.5 + 2 + 0.125) * math.exp(4)]
    expected = sum(map(math.log1p, odds)) - 2 * math.log(0.4)
    assert float(compute_forgetting_loss(scores, [0], [1])) == pytest.approx(expected)


@given(st.lists(st.integers(-5, 5), min_size=1), st.floats(0, 99))
def test_the_threshold_is_the_lowest_within_the_budget(values, budget):
    scores = torch.tensor(values, dtype=torch.float)
    threshold = find_min_threshold(scores, budget)
    assert int((scores > threshold).sum()) <= len(values) * budget / 100 < int((scores >= threshold).sum())


def test_gate_detects_a_synthetic_concept_within_its_false_positive_budget():
    torch.manual_seed(0)

    def make_means(count, shift):
        means = torch.rand(count, 600).square()
        means[:, 40:60] += shift
        return means

    gate = fit_gate(make_means(30, 2), [make_means(100, 0)], budget=2, seed=0)
    assert set(range(40, 60)) <= set(gate.classifier.selective_latents.tolist())
    assert (gate.classifier.compute_scores(make_means(50, 2).sqrt()) > gate.threshold).all()
    assert (gate.classifier.compute_scores(make_means(200, 0).sqrt()) > gate.threshold).float().mean() < 0.03
    positives, negative_groups = make_means(30, 2), [make_means(100, 0), make_means(50, 1.5)]
    strict, loose = (fit_gate(positives, negative_groups, budget, seed=0) for budget in (0, 40))
    assert strict.false_positive_rate == 0 < loose.false_positive_rate <= 40
    assert strict.true_positive_rate < loose.true_positive_rate


def test_loss_decreases_and_validation_uses_held_out_training_images(harness, monkeypatch):
    losses, validation_images, training_images = [], [], []
    learn_change, make_probes = calibration.learn_change, task.make_probes
    monkeypatch.setattr(
        calibration, "learn_change", lambda *args: training_images.extend(args[2]) or learn_change(*args)
    )
    monkeypatch.setattr(
        task,
        "make_probes",
        lambda split, settings: validation_images.extend(split.images) or make_probes(split, settings),
    )

    class LossRecorder:
        @hookimpl
        def on_step(self, loss):
            losses.append(loss)

    forget = harness.plan(*SAUCE_AUTO).train.forget
    harness.fit(*SAUCE_AUTO, "options.steps=20", plugins=[LossRecorder()])
    assert sum(losses[-2:]) < 0.9 * sum(losses[:2])
    assert set(validation_images) == set(forget) - set(training_images) != set()
    assert set(validation_images) == set(harness.plan("tune=true", "output=other").unlearning.validation.forget)


@pytest.mark.parametrize(
    ("outcomes", "strength"),
    [
        (["ok ok"], 1),
        (["leak leak", "ok leak", "ok"], 1.6),
        (["ok loop"], 1),
        (["ok leak", "loop"], 1),
        (["leak leak", "ok leak", "leak", "leak"], 1.25),
    ],
)
@pytest.mark.slow
def test_strength_increases_only_while_the_concept_leaks(harness, monkeypatch, outcomes, strength):
    rounds, data = iter(outcomes), write_images(harness.directory / "six", {"object": ["banana", "hat"]}, train=6)

    def collect_samples(session, model, split):
        return [
            SimpleNamespace(probe=SimpleNamespace(image=image), correct=outcome == "leak", degenerate=outcome == "loop")
            for image, outcome in zip(split.forget, next(rounds).split(), strict=True)
        ]

    monkeypatch.setattr(fitting, "collect_validation_samples", collect_samples)
    monkeypatch.setattr(calibration, "learn_change", lambda *args: Change(args[3][:1], torch.zeros(1), torch.ones(16)))
    change = load_edit(harness.fit(*SAUCE_AUTO, f"data={data}").artifact)[0].changes["banana"]
    assert (float(change.gammas), float(change.steering[0])) == pytest.approx((1 - strength, strength))
    assert next(rounds, None) is None


def test_tiling_and_too_few_images_are_rejected(harness, capsys):
    data = write_images(harness.directory / "few", {"object": ["banana", "hat", "shoes"]}, train=1)
    assert harness.cli(*SAUCE_AUTO, f"data={data}") == 1
    assert "at least 2 training images of banana" in capsys.readouterr().err
    assert harness.cli(*SAUCE_AUTO, "tiling=true") == 1
    assert "tiling=false" in capsys.readouterr().err
