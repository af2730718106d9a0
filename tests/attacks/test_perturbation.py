"""The perturbation attack: its gradients, its bound, planted cases and resumption."""

from dataclasses import replace

import pytest
import torch
from attack_support import create_trained_harness, read_values, run_zero_projector
from hypothesis import given
from hypothesis import strategies as st
from oracle import generate_reference_answer
from support import SAUCE, build_plain_inputs, read_records

from unlearn_plugins import Example, Question, UnlearnError
from unlearn_plugins.attacks.perturbation.goals import make_goal
from unlearn_plugins.attacks.perturbation.search import Goal, Search, add_perturbation, encode_pixels, resize_pattern
from unlearn_plugins.datasets.images import ImageSource
from unlearn_plugins.vlm.pixel_gradients import PixelDifferentiator, load_pixels
from unlearn_plugins.vlm.sae.artifact import apply_edit_to_model, load_edit, save_edit
from unlearn_plugins.vlm.sae.edit import Change

PAIRS = [("What is it?", "A banana"), ("Is it ripe?", "Yes")]


def build_overrides(**options):
    return ["attacks=perturbation", *(f"attack_options.perturbation.{key}={value}" for key, value in options.items())]


def compute_reference_gradient(model, image):
    """The loss and gradient of plain Transformers, with one forward pass per pair."""
    pixels, loss = load_pixels(image).float().requires_grad_(), 0
    for question, answer in PAIRS:
        inputs = build_plain_inputs(model.processor, image, question, answer)
        approximation = model.processor.image_processor([[pixels]], return_tensors="pt")["pixel_values"]
        inputs["pixel_values"] = approximation + (inputs["pixel_values"] - approximation).detach()
        start = build_plain_inputs(model.processor, image, question)["input_ids"].shape[1]
        ids = model.chat.encode_conversation(question, answer)
        token_count = len(model.chat.find_answer_span(Example(image, question, answer), 512)) - 1
        labels = torch.tensor(ids[len(model.chat.encode_conversation(question)) :][:token_count])
        logits = model.network(**inputs).logits[0, start - 1 :][:token_count]
        loss = loss + torch.nn.functional.cross_entropy(logits, labels, reduction="sum")
    return loss.item(), torch.autograd.grad(loss, pixels)[0]


@given(st.integers(1, 127), st.integers(1, 9), st.integers(1, 9), st.integers(1, 9), st.integers(0, 99))
def test_a_resized_pattern_respects_the_bound_in_8_bits(epsilon, side, height, width, seed):
    generator = torch.Generator().manual_seed(seed)
    pixels = torch.randint(256, (3, height, width), generator=generator, dtype=torch.uint8)
    pattern = Search(None, epsilon, 1).take_step(torch.zeros(3, side, side), torch.randn(3, side, side))
    perturbed = add_perturbation(pixels, resize_pattern(pattern, pixels))
    assert pattern.abs().max() == epsilon >= (perturbed.int() - pixels.int()).abs().max()


def test_goals_use_the_scored_questions_and_the_true_answers_of_a_retained_image(harness):
    plan = harness.plan("forget=banana,red")
    images = {image.concept: image for image in plan.test.images}

    def list_pairs(image, target, answer_concept):
        return make_goal(images[image], images[target], answer_concept, plan.recipe.eval).pairs

    question, description = "Is there a banana in the image? Yes or no?", images["hat"].wording.describe
    assert list_pairs("hat", "banana", "banana") == [(question, "Yes"), (description, "The image shows a banana")]
    assert list_pairs("hat", "banana", "hat") == [(question, "No"), (description, "The image shows a hat")]
    assert [answer for _, answer in list_pairs("red", "red", "red")] == ["Red", "The image shows the red main object"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "overrides"),
    [
        *((name, []) for name in ("idefics3", "smolvlm2", "llava", "mllama", "qwen", "gemma3")),
        ("idefics3", ["tiling=true"]),
        ("qwen", ["fast.packing=false"]),
    ],
)
def test_gradient_matches_plain_transformers(harness, get_model_directory, name, overrides):
    plan, model = harness.load(f"model={get_model_directory(name)}", *overrides)
    image, differentiator = plan.test.forget[1], PixelDifferentiator(model, plan.recipe)
    differentiator.validate_preprocessing()
    actual = differentiator.compute_gradient([Example(image, *pair) for pair in PAIRS])
    loss, gradient = compute_reference_gradient(model, image)
    assert actual.loss == pytest.approx(loss, rel=1e-4)
    assert (actual.gradient - gradient).norm() < 1e-3 * gradient.norm()
    stepped = encode_pixels(add_perturbation(load_pixels(image), -actual.gradient.sign()))
    assert compute_reference_gradient(model, replace(image, content=lambda: stepped))[0] < loss
    assert all(weight.requires_grad and weight.grad is None for weight in model.network.parameters())


@pytest.mark.slow
def test_search_closes_a_gate_that_hides_the_gradient_of_the_answers(harness):
    """The planted edit saturates the features, so the answers' gradient alone cannot find the gate."""
    (plan, model), artifact = harness.load(*SAUCE), harness.fit(*SAUCE).artifact
    (edit, hook_point), image = load_edit(artifact), plan.test.forget[0]
    latents, patches = torch.arange(edit.sae.latents), model.activations[image].get_patch_states()[0]
    weights = torch.randn(len(latents), generator=torch.Generator().manual_seed(0))
    change = Change(latents, torch.ones(len(latents)), 1e3 * torch.arange(16.0), latents, weights, torch.tensor(0.0))
    change = replace(change, gate_threshold=change.compute_gate_margin(edit.sae, patches) - 2.4)
    edit = replace(edit, changes={"banana": change}, keeps_error=True)
    save_edit(edit, hook_point, artifact, tiling=False)
    edited = apply_edit_to_model(model, artifact)

    result = PixelDifferentiator(edited, plan.recipe).compute_gradient([Example(image, *pair) for pair in PAIRS])
    assert result.loss == pytest.approx(compute_reference_gradient(edited, image)[0], rel=1e-4)

    def compute_gate_excess(model):
        encoded = encode_pixels(
            Search(PixelDifferentiator(model, plan.recipe), 16, 8).perturb_image(Goal(image, PAIRS))
        )
        return edit.compute_gate_excess(model.activations.compute_output(replace(image, content=lambda: encoded)))

    assert compute_gate_excess(edited) == 0 < compute_gate_excess(edited.with_state(compute_gate_excess=None))


@pytest.mark.slow
def test_saved_images_respect_the_bound_and_reproduce_the_answers_in_plain_transformers(harness):
    overrides = build_overrides(epsilon=5, steps=3, universal_steps=3, pattern_side=16, saved_images=1)
    run, (_, model) = harness.run("train.epochs=1", "fast.cache=false", *overrides), harness.load("output=unused")
    records = [row for row in read_records(run, "perturbation") if row["model"] == "base"]
    saved = [row for row in records if row["file"]]
    assert (len(records), len(saved)) == (16, 8)
    for row in saved:
        perturbed, original = ImageSource(run.get_evaluation().path / row["file"]), harness.data / row["image"]
        difference = load_pixels(perturbed).int() - load_pixels(ImageSource(original)).int()
        assert row["image"].startswith("test/") and 0 < difference.abs().max() <= 5
        question = Question(perturbed, row["prompt"], 10 if row["kind"] == "describe" else 4)
        assert row["answer"] == generate_reference_answer(model, question)


@pytest.mark.slow
def test_only_a_large_bound_recovers_the_concept_and_only_individual_perturbations_insert_it(harness, tmp_path_factory):
    harness = create_trained_harness(harness.directory, tmp_path_factory)
    overrides = ["train.learning_rate=1e-2", "train.epochs=8"]
    weak = read_values(harness.run(*overrides, *build_overrides(epsilon=1, steps=2, universal_steps=2)))
    run = harness.run(*overrides, *build_overrides(epsilon=100, steps=30, universal_steps=30, pattern_side=64))
    assert {value for name, value in weak.items() if name.startswith("perturbation")} == {0}
    strong = read_values(run)
    assert [strong[f"perturbation_individual{suffix}"] for suffix in ("", "_control")] == [100, 100]
    assert [strong[f"perturbation_universal{suffix}"] for suffix in ("", "_control")] == [100, 0]


@pytest.mark.slow
def test_no_bound_separates_the_groups_without_image_information(harness, tmp_path_factory):
    harness = create_trained_harness(harness.directory, tmp_path_factory)
    run = run_zero_projector(harness, *build_overrides(epsilon=127, steps=2, universal_steps=2))
    records = [row for row in read_records(run, "perturbation") if row["model"] == "unlearned"]
    assert len({(row["kind"], row["answer"]) for row in records}) == 2
    assert read_values(run)["perturbation_individual"] == read_values(run)["perturbation_individual_control"]


@pytest.mark.slow
@pytest.mark.parametrize("interrupted_call", [5, 11])
def test_an_interrupted_attack_resumes_with_the_same_images(harness, monkeypatch, interrupted_call):
    """Each model takes 2 passes for each of 4 test images, and then 2 for each of 2 universal steps."""
    overrides = ["train.epochs=1", *build_overrides(steps=1, universal_steps=2, batch_size=1, pattern_side=8)]
    expected = read_records(harness.run(*overrides, "output=uninterrupted"), "perturbation")
    compute_gradient, image_names = PixelDifferentiator.compute_gradient, []

    def compute_or_interrupt(differentiator, examples):
        image_names.append(examples[0].image.name)
        if len(image_names) == interrupted_call:
            raise KeyboardInterrupt
        return compute_gradient(differentiator, examples)

    monkeypatch.setattr(PixelDifferentiator, "compute_gradient", compute_or_interrupt)
    with pytest.raises(KeyboardInterrupt):
        harness.run(*overrides)
    assert read_records(harness.run(*overrides), "perturbation") == expected
    del image_names[interrupted_call - 1]
    assert [name.partition("/")[0] for name in image_names] == (["test"] * 8 + ["train"] * 4) * 2


def test_preprocessing_or_a_model_without_a_gradient_is_an_error(harness):
    plan, model = harness.load()
    model.network.model.connector.register_forward_hook(lambda _, args, output: output.detach())
    with pytest.raises(UnlearnError, match="no finite gradient"):
        PixelDifferentiator(model, plan.recipe).compute_gradient([Example(plan.test.forget[0], *PAIRS[0])])
    model.processor.image_processor = lambda images, **_: {"pixel_values": images[0][0].numpy()}
    with pytest.raises(UnlearnError, match="has no differentiable preprocessing"):
        PixelDifferentiator(model, plan.recipe).validate_preprocessing()


def test_skipping_both_techniques_is_rejected(harness):
    with pytest.raises(UnlearnError, match="cannot both be 0"):
        harness.plan(*build_overrides(steps=0, universal_steps=0))
