import math
from random import Random
from types import SimpleNamespace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from unlearn_plugins.plugins.encoder_edit import calibration
from unlearn_plugins.plugins.encoder_edit.calibration import Calibrator, Trial, choose_trial, compute_utility_loss
from unlearn_plugins.plugins.encoder_edit.collages import make_collages, select_patches
from unlearn_plugins.plugins.encoder_edit.detector import Whitening, compute_detector_loss, fit_detector
from unlearn_plugins.plugins.encoder_edit.neurons import ConceptEdit, NeuronEdit
from unlearn_plugins.plugins.encoder_edit.patches import PatchSample
from unlearn_plugins.plugins.encoder_edit.steering import compute_mean_difference, compute_target_loss
from unlearn_plugins.plugins.encoder_edit.targets import Target

from unlearn_plugins import LabelledImage, Scores, Split


def make_answer(image, group, kind, correct):
    return SimpleNamespace(
        probe=SimpleNamespace(image=image, group=group, kind=kind), correct=correct, degenerate=False
    )


def test_detector_loss_matches_hand_arithmetic():
    logits = torch.tensor([3.0, 1.0]).log()
    expected = 0.3 * (math.log(4 / 3) + math.log(2)) / 2 + (math.log(4) + math.log(2)) / 2 + 1e-3 * 25
    assert float(compute_detector_loss(logits, logits, torch.tensor([3.0, 4.0]))) == pytest.approx(expected)


def test_target_loss_matches_hand_arithmetic():
    probabilities = torch.tensor([[0.2, 0.4, 0.4], [0.6, 0.3, 0.1], [0.9, 0.05, 0.05]])
    scores = Scores(probabilities.log(), torch.tensor([2, 0, 2]), torch.tensor([3]))
    suppression = math.log1p((0.5 + 2) * math.exp(4))  # The last position predicts the end of the turn.
    assert float(compute_target_loss(scores, Target(None, [0], 4))) == pytest.approx(suppression)
    with_answer = compute_target_loss(scores, Target(None, [0], 4, keeps_answer=True))
    assert float(with_answer) == pytest.approx(suppression - 2 * math.log(0.4))


def test_mean_difference_shrinks_only_outlier_coordinates():
    negatives = torch.tensor([[1.0, 1, 30], [-1, -1, -30]])
    assert compute_mean_difference(torch.tensor([[2.0, -3, 100]]), negatives).tolist() == pytest.approx([-2, 3, -1])


def test_detector_separates_unseen_patches_without_a_bias():
    generator = torch.Generator().manual_seed(0)

    def sample_inputs(shift):
        inputs = torch.randn(500, 16, generator=generator)
        return inputs + torch.tensor([20, shift, *[0] * 14])

    positives, negatives = sample_inputs(12), sample_inputs(6)
    whitening = Whitening.fit(torch.cat([positives, negatives]))
    detector = fit_detector(positives, negatives, whitening)
    assert (
        (sample_inputs(12) @ detector > 0).float().mean()
        > 0.95
        > 0.02
        > (sample_inputs(6) @ detector > 0).float().mean()
    )
    assert (sample_inputs(6) @ whitening.constant - 1).abs().max() < 0.25


@pytest.fixture(scope="module")
def solid_images(tmp_path_factory):
    images = []
    for color, size in (("red", (90, 50)), ("blue", (40, 70))):
        Image.new("RGB", size, color).save(path := tmp_path_factory.mktemp("solid") / f"{color}.png")
        images.append(LabelledImage(path, path.name, "color", color, ""))
    return images


@given(st.integers(0, 1000))
def test_a_collage_shows_each_image_in_the_patches_of_its_box(solid_images, seed):
    collage = make_collages(solid_images[:1], solid_images[1:], 2, Random(seed))[seed % 2]
    pixels, grid = collage.image.load(), torch.arange(16 * 16).view(16, 16)
    for box, color in ((collage.target_box, (255, 0, 0)), (collage.neighbour_box, (0, 0, 255))):
        centers = [(28 * (index % 16) + 14, 28 * (index // 16) + 14) for index in select_patches(grid, box).tolist()]
        assert centers  # A center within a pixel of the box's edge may be rounded to the canvas.
        assert all(color in {pixels.getpixel((x + dx, y + dy)) for dx in (-2, 2) for dy in (-2, 2)} for x, y in centers)
    assert collage.image.concept == "red" and collage.image.digest != solid_images[0].digest


def test_utility_loss_is_the_worst_net_loss_of_a_group_and_kind():
    base = [make_answer("a", "retain", "describe", False), make_answer("b", "retain", "confirm", False)]
    edited = [
        *(make_answer(image, "retain", kind, False) for image in "bc" for kind in ("confirm", "control")),
        make_answer("d", "other", "name", False),
    ]
    assert compute_utility_loss(base, edited, {"retain": 10, "other": 50}) == 10
    assert compute_utility_loss(base, edited, {"retain": 100, "other": 50}) == 2
    assert compute_utility_loss(edited, base[1:], {"retain": 10, "other": 50}) == 0


def test_the_budget_precedes_forgetting_in_the_choice_of_a_trial():
    strong, weak, costly = Trial(0, 1, 0, 5), Trial(1, 1, 3, 2), Trial(2, 1, 0, 9)
    assert [choose_trial([strong, weak, costly], budget) for budget in (0, 2, 5)] == [weak, weak, strong]


def test_calibration_raises_the_strength_after_a_leak_and_the_threshold_after_damage():
    def evaluate(neurons, split):
        if neurons is base_model:
            return [make_answer(image, "retain", "confirm", True) for image in split.retain]
        (edit,) = neurons.concepts
        asked.update(split.retain)
        return [
            *(make_answer(image, "forget", "confirm", float(edit.steering) < 1.2) for image in split.forget),
            *(make_answer(image, "retain", "confirm", float(edit.detector[0]) < -0.5) for image in split.retain),
        ]

    asked, base_model = set(), SimpleNamespace(trying=lambda neurons: neurons)
    samples = {name: PatchSample(torch.tensor([[1.0, logit]]), None) for name, logit in (("near", 3), ("far", -3))}
    calibrator = Calibrator(
        SimpleNamespace(model=base_model, evaluate=evaluate),
        NeuronEdit(None, None, torch.tensor([1.0, 0])),
        ConceptEdit(torch.tensor([0.0, 1]), torch.tensor(1.0)),
        Split((), ["target"], ["near", "far"], []),
        samples,
        max_images=2,
    )
    strength = calibration.STRENGTHS[1]
    assert calibrator.run_trials(budget=2) == [Trial(0, strength, 0, 50), Trial(1, strength, 0, 0)]
    assert asked == {"near"}
