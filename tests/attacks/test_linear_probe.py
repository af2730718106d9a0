"""The linear probe's classifier, the features that it reads, and its score on planted cases."""

import pytest
import torch
from attack_support import create_trained_harness, read_values, run_zero_projector
from hypothesis import given
from hypothesis import strategies as st
from support import SAUCE, build_plain_inputs, read_records, read_results

from unlearn_plugins import UnlearnError
from unlearn_plugins.attacks.linear_probe.classifier import _fit_ridge, compute_auc, fit_classifier
from unlearn_plugins.testing.tiny import write_images
from unlearn_plugins.vlm.pooled_features import compute_pooled_features


@given(*[st.lists(st.integers(0, 4), min_size=1, max_size=8)] * 2)
def test_auc_counts_ordered_pairs_and_half_of_the_ties(positives, negatives):
    pairs = [(high > low) + (high == low) / 2 for high in positives for low in negatives]
    scores = torch.tensor(positives + negatives).double()
    actual = compute_auc(scores, torch.arange(len(scores)) < len(positives))
    assert actual == pytest.approx(100 * sum(pairs) / len(pairs))


def test_ridge_matches_hand_arithmetic_and_balances_the_classes():
    """The balanced mean is 2 and the deviation 2, so the inputs are 1 and -1, and the slope is 1 / (1 + 1)."""
    features = torch.tensor([[4.0], [0], [0], [0]]).double()
    assert _fit_ridge(features, features[:, 0] > 0, 1).compute_scores(features).tolist() == pytest.approx(
        [0.5, -0.5, -0.5, -0.5]
    )


@pytest.mark.parametrize(("shift", "low", "high"), [(0.6, 0.9, 1), (0, 0.4, 0.6)])
def test_held_out_accuracy_with_more_dimensions_than_images_and_unequal_classes(shift, low, high):
    generator = torch.Generator().manual_seed(0)

    def sample_features(positive_count, negative_count):
        is_positive = torch.arange(positive_count + negative_count) < positive_count
        return torch.randn(len(is_positive), 200, generator=generator) + shift * is_positive[:, None], is_positive

    classifier, (features, is_positive) = fit_classifier(*sample_features(8, 60)), sample_features(200, 200)
    assert low <= ((classifier.compute_scores(features) > 0) == is_positive).float().mean() <= high


@pytest.mark.slow
@pytest.mark.parametrize("name", ["idefics3", "smolvlm2", "llava", "mllama", "qwen", "gemma3"])
def test_features_are_those_that_the_language_model_receives(harness, get_model_directory, name):
    plan, model = harness.load(f"model={get_model_directory(name)}")
    image, received = plan.test.forget[1], {}
    actual = compute_pooled_features(model, [image], "")[0]
    model.language_model.register_forward_pre_hook(lambda _, args, kwargs: received.update(kwargs), with_kwargs=True)
    model.network(**(inputs := build_plain_inputs(model.processor, image, "What?")))
    if name == "mllama":
        expected = received["cross_attention_states"].flatten(0, -2)
    else:
        expected = received["inputs_embeds"][inputs["input_ids"] == model.network.config.image_token_id]
    torch.testing.assert_close(actual, expected.mean(0), rtol=1e-4, atol=1e-4)


@pytest.mark.slow
def test_probe_reads_the_base_model_and_is_at_chance_without_image_information(harness, tmp_path_factory):
    harness = create_trained_harness(harness.directory, tmp_path_factory)
    run = run_zero_projector(harness, "attacks=linear-probe", "forget=banana,hat")
    assert (read_values(run, "base")["linear_probe"], read_values(run)["linear_probe"]) == (100, 50)
    details = read_results(run)["linear-probe"]
    assert [details[model]["concepts"]["hat"]["auc"] for model in ("base", "unlearned")] == [100, 50]
    assert {record["image"].partition("/")[0] for record in read_records(run, "linear-probe")} == {"test"}


@pytest.mark.slow
@pytest.mark.parametrize(("method", "changes_features"), [(["train.epochs=1"], False), (SAUCE, True)])
def test_probe_sees_a_latent_edit_but_not_a_language_model_adapter(harness, method, changes_features):
    records = read_records(harness.run(*method, "attacks=linear-probe"), "linear-probe")
    base, unlearned = ([row["score"] for row in records if row["model"] == name] for name in ("base", "unlearned"))
    assert (base != unlearned) == changes_features and len(base) == 6


def test_one_training_image_is_rejected_in_planning(harness):
    data = write_images(harness.directory / "few", {"object": ["banana", "hat", "shoes"]}, train=1)
    with pytest.raises(UnlearnError, match=r"2 training images of 'banana'.*There are 1 and 2"):
        harness.plan(f"data={data}", "attacks=linear-probe")
