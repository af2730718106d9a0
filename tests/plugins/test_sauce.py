import torch
from support import SAUCE, read_sae_weights
from unlearn_plugins.plugins.sauce import compute_importance

from unlearn_plugins.vlm.sae.artifact import load_edit


def test_importance_matches_the_papers_formula():
    assert compute_importance(torch.tensor([3.0, 1, 0]), torch.tensor([4.0, 0, 4])).tolist() == [0.25, 0.25, -0.5]


def test_sauce_scales_the_top_latents_of_each_concept_once(harness):
    settings = [*SAUCE, "forget=banana,red"]
    (plan, model), run = harness.load(*settings), harness.fit(*settings)
    sae = read_sae_weights(run)

    def compute_mean_activations(images):
        patches = torch.cat([model.activations[image].states[0] for image in images])
        return ((patches - sae["b_dec"]) @ sae["W_enc"].T + sae["b_enc"]).relu().mean(0)

    expected = set()
    for domain, k in (("object", 1), ("color", 2)):
        forget_means, retain_means = (
            compute_mean_activations([image for image in images if image.domain == domain])
            for images in (plan.train.forget, plan.train.retain)
        )
        expected.update(compute_importance(forget_means, retain_means).topk(k).indices.tolist())
    edit, _ = load_edit(run.artifact)
    assert sorted(latent for change in edit.changes.values() for latent in change.latents.tolist()) == sorted(expected)
    assert all((change.gammas == -0.5).all() for change in edit.changes.values())
    assert not edit.keeps_error

    overlapping = harness.fit(*settings, "options.k=100", "output=overlapping").read_training()["latents"]
    assert len(overlapping["red"]) == 100 and not set(overlapping["red"]) & set(overlapping["banana"])
