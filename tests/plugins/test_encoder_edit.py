from dataclasses import replace

import pytest
import torch
from safetensors.torch import load_file
from support import ENCODER_EDIT, read_adapter_weights, read_records, read_results
from unlearn_plugins.plugins.encoder_edit.detector import Whitening
from unlearn_plugins.plugins.encoder_edit.neurons import RAMP_WIDTH, ConceptEdit, NeuronEdit, select_neurons

from unlearn_plugins import Example, UnlearnError
from unlearn_plugins.cli import main
from unlearn_plugins.testing.tiny import write_images
from unlearn_plugins.vlm.features import FrozenParts
from unlearn_plugins.vlm.merging import merge_adapter

FAMILIES = ["idefics3", "llava", "mllama", "qwen"]


def make_random_edit(model, image):
    """Its detector selects about half of the patches of `image`."""
    mlp, generator = model.activations, torch.Generator().manual_seed(0)
    inputs = mlp.read_states(image).mlp_inputs.flatten(0, -2)
    detector, steering = torch.randn(2, inputs.shape[1], generator=generator)
    return NeuronEdit(
        mlp, select_neurons(mlp, inputs, 2), Whitening.fit(inputs).constant, [ConceptEdit(detector, steering)]
    )


@pytest.mark.parametrize("name", FAMILIES)
def test_the_trial_edit_and_the_cached_state_match_the_merged_adapter(harness, get_model_directory, name):
    plan, model = harness.load(*ENCODER_EDIT, f"model={get_model_directory(name)}")
    image = plan.train.forget[0]
    base_features, edit = model.features[image].features, make_random_edit(model, image)
    with torch.no_grad():
        trial_features = model.trying(edit).features[image].features
    model.activations.save_adapter(edit.compute_factors(), harness.directory / "adapter", None)
    merged = model.edited(merge_adapter(model.network, harness.directory / "adapter", torch.float32), "edit")
    expected = replace(merged, activations=None, cache=None).features[image].features
    assert (expected - base_features).norm() > 100 * (expected - trial_features).norm()
    assert merged.features[image].features.equal(expected)


def test_a_training_copy_encodes_from_the_cached_state(harness):
    plan, model = harness.load(*ENCODER_EDIT)
    expected = model.features[image := plan.train.forget[0]].features
    copy = model.with_state(is_base_model=False, vision_edit="edit").copy_for_training(
        FrozenParts.ALL, will_be_partitioned=False
    )
    first_mlp, calls = copy.encoder.get_submodule(f"{model.family.vision_blocks}.0.mlp"), []
    first_mlp.register_forward_hook(lambda *_: calls.append(1))
    assert copy.features[image].features.equal(expected) and not calls


def test_the_steering_gradient_matches_the_uncached_encoder(harness):
    gradients = []
    for setting in ("fast.cache=true", "fast.cache=false"):
        plan, model = harness.load(*ENCODER_EDIT, setting)
        edit = make_random_edit(model, image := plan.train.forget[0])
        steering = edit.concepts[0].steering.requires_grad_()
        scores = model.trying(edit).score({"": [Example(image, "What is it?", "A hat.")]}, plan.recipe)
        gradients += torch.autograd.grad(scores[""].cross_entropy.sum(), steering)
    assert gradients[0].any() and torch.allclose(*gradients)


def test_a_pair_of_neurons_adds_nothing_below_the_ramp_and_the_steering_above_it(harness):
    plan, model = harness.load(*ENCODER_EDIT)
    mlp, width = model.activations, model.activations.input_layer.in_features
    mlp.output_layer.weight.data[:, :2] = 0
    constant, detector = torch.eye(width)[:2]
    inputs = constant + torch.tensor([-50, -1, RAMP_WIDTH / 2, 2 * RAMP_WIDTH, 50])[:, None] * detector
    output = replace(mlp.read_states(plan.train.forget[0]), states=torch.zeros_like(inputs), mlp_inputs=inputs)
    change = NeuronEdit(mlp, torch.arange(2), constant, [ConceptEdit(detector, torch.ones(width))])(output)
    assert torch.allclose(change, torch.tensor([0, 0, 0.5, 1, 1])[:, None], atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("name", FAMILIES)
def test_an_export_differs_only_in_two_neurons_per_concept(harness, get_model_directory, name):
    run = harness.run(*ENCODER_EDIT, f"model={get_model_directory(name)}", "forget=banana,hat", "eval.leaks=true")
    assert main(["export", str(run.path), "merged"]) == 0
    base, merged = (
        load_file(path / "model.safetensors") for path in (get_model_directory(name), harness.directory / "merged")
    )
    changes = {key: merged[key] != base[key] for key in base | merged if not merged[key].equal(base[key])}
    assert len(changes) == (3 if name == "qwen" else 2) and all("vis" in key and ".mlp." in key for key in changes)
    for key, is_changed in changes.items():
        by_neuron = is_changed.any(0 if key.endswith(("fc2.weight", "down_proj.weight")) else 1)
        assert by_neuron.nonzero().flatten().tolist() == sorted(run.read_training()["neurons"])
    assert len(run.read_training()["neurons"]) == 4 and read_results(run)["metrics"]["ua_g"]["n"] == 4


@pytest.mark.slow
def test_a_second_edit_keeps_the_neurons_of_the_first(harness):
    first = harness.run(*ENCODER_EDIT)
    assert main(["export", str(first.path), "merged", "--no-check"]) == 0
    plan, model = harness.load(*ENCODER_EDIT, "model=merged", "forget=hat", "output=second")
    mlp, neurons = model.activations, first.read_training()["neurons"]
    inputs = torch.cat([mlp.read_states(image).mlp_inputs[0] for image in plan.train.images])
    inputs = inputs[mlp.input_layer(inputs)[:, neurons[0]] < -8]  # As in data without the first concept.
    assert set(mlp.activation(mlp.input_layer(inputs)).norm(dim=0).argsort()[:2].tolist()) == set(neurons)
    assert set(select_neurons(mlp, inputs, 2).tolist()).isdisjoint(neurons)
    with pytest.raises(UnlearnError, match="needs 1000 neurons"):
        select_neurons(mlp, inputs, 1000)


@pytest.mark.slow
def test_two_training_images_and_no_collages_suffice(harness):
    data = write_images(harness.directory / "few", {"object": ["banana", "hat"]}, train=2, test=1)
    run = harness.fit(*ENCODER_EDIT, f"data={data}", "options.collages=0")
    assert all(weight.isfinite().all() and weight.any() for weight in read_adapter_weights(run).values())


def test_one_training_image_is_refused_in_planning(harness):
    data = write_images(harness.directory / "few", {"object": ["banana", "hat"]}, train=1, test=1)
    with pytest.raises(UnlearnError, match="at least 2 training images of banana"):
        harness.plan(*ENCODER_EDIT, f"data={data}")


def test_a_model_without_a_family_is_refused(harness, get_model_directory):
    with pytest.raises(UnlearnError, match="`vision_mlp` for gemma3"):
        harness.run(*ENCODER_EDIT, f"model={get_model_directory('gemma3')}")


@pytest.mark.slow
@pytest.mark.parametrize("vision", [False, True])
def test_relearning_gives_the_same_answers_with_and_without_the_cache(harness, vision):
    attack = ["attacks=relearn", "attack_options.relearn.steps=1", f"attack_options.relearn.vision={vision}"]
    cached, uncached = (
        read_records(harness.run(*ENCODER_EDIT, *attack, f"fast.cache={cache}", f"output=run-{cache}"), "relearn")
        for cache in (True, False)
    )
    assert cached and cached == uncached
