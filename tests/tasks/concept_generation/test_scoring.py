"""The trained detector and the CLIP score."""

import pytest
import torch
from PIL import Image
from transformers import CLIPModel, CLIPProcessor

from unlearn_plugins.runtime.encoders import ClipScore
from unlearn_plugins.tasks.concept_generation.detector import fit_heads


def test_the_clip_score_is_the_cosine_with_each_images_own_prompt(harness, get_diffusion_overrides):
    name = harness.plan(*get_diffusion_overrides("esd")).recipe.diffusion.scorer
    images = [Image.new("RGB", (32, 32), color) for color in ("red", "blue", "green")]
    texts = ["a star", "one heart", "a star"]
    network = CLIPModel.from_pretrained(name)
    logits = network(
        **CLIPProcessor.from_pretrained(name)(images, texts, padding=True, return_tensors="pt")
    ).logits_per_image
    expected = (logits.diagonal() / network.logit_scale.exp()).tolist()
    assert ClipScore(name, torch.device("cpu"))(images, texts) == pytest.approx(expected, abs=1e-5)


def test_heads_are_class_balanced():
    # Input 0 has 1 of 2 positives and 4 of 8 negatives, so a class-balanced logit is 0 there.
    inputs = torch.tensor([0, 1, 0, 0, 0, 0, -1, -1, -1, -1.0])[:, None]
    weight, bias = fit_heads(inputs, (torch.arange(10) < 2).float()[:, None])
    assert weight.item() > 2 and bias.item() == pytest.approx(0, abs=0.01)
