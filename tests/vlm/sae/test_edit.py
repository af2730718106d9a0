"""Latent edits against manual calculations, and their cached path against plain Transformers."""

import pytest
import torch
from sae_fixtures import FAMILY_VARIANTS, make_random_sae
from support import SAUCE, build_plain_inputs

from unlearn_plugins import Change, Example, LatentEdit
from unlearn_plugins.vlm.block import BlockOutput
from unlearn_plugins.vlm.sae.autoencoder import SparseAutoencoder


def test_edit_matches_a_manual_calculation():
    weights = {"W_enc": torch.eye(2), "b_enc": torch.zeros(2), "W_dec": torch.eye(2), "b_dec": torch.zeros(2)}
    sae, first_latent, gammas = SparseAutoencoder.from_tensors(weights), torch.tensor([0]), torch.tensor([-0.5])
    # Two images, record a class token and one patch.
    output = BlockOutput(torch.tensor([[[7.0, -7], [4, -1]], [[7, -7], [1, 3]]]), torch.tensor([[[1]], [[3]]]))

    def edit_patches(change, keeps_error):
        with torch.autocast("cpu"):
            edited = LatentEdit(sae, {"": change}, keeps_error).prune_latents()(output)
        assert edited[:, 0].tolist() == [[7, -7]] * 2
        return edited[:, 1].tolist()

    assert edit_patches(Change(first_latent, gammas), keeps_error=False) == [[-2, 0], [-0.5, 3]]
    assert edit_patches(Change(first_latent, gammas), keeps_error=True) == [[-2, -1], [-0.5, 3]]
    assert edit_patches(Change(torch.tensor([1]), gammas), keeps_error=True) == [[4, -1], [1, -1.5]]
    gated = Change(first_latent, gammas, torch.tensor([0.0, 2]), first_latent, torch.tensor([1.0]), torch.tensor(1.9))
    assert edit_patches(gated, keeps_error=True) == [[-2, 7], [1, 3]]


@pytest.mark.parametrize(("name", "setting"), [*FAMILY_VARIANTS, ("mllama", "sae.layer=-1")])
def test_cached_edit_matches_plain_transformers_in_logits_and_gradients(harness, get_model_directory, name, setting):
    plan, model = harness.load(*SAUCE, f"model={get_model_directory(name)}", setting)
    image, gammas = plan.train.forget[1], torch.tensor([-1.0, 0.5, -3], requires_grad=True)
    edit = LatentEdit(make_random_sae(), {"": Change(torch.tensor([3, 9, 20]), gammas)}, keeps_error=True)
    examples = {"": [Example(image, "What is it?", "A hat.")]}
    base_logits = model.score(examples, plan.recipe)[""].logits[0]
    actual = model.trying(edit).score(examples, plan.recipe)[""].logits[0]
    with model.activations.block.register_edit(edit):
        expected = model.network(**build_plain_inputs(model.processor, image, "What is it?")).logits[0, -1]
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=1e-4)
    assert (actual - base_logits).abs().max() > 1e-2
    gradients = [torch.autograd.grad(logits[5], gammas) for logits in (actual, expected)]
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-3)
    assert torch.equal(model.score(examples, plan.recipe)[""].logits[0], base_logits)
