"""Images of unusual sizes as inputs of a model's processor."""

from types import SimpleNamespace

import pytest
import torch
from PIL import Image
from tiny import MODELS
from transformers import AutoProcessor

from unlearn_plugins import UnlearnError
from unlearn_plugins.attacks.altered_image import AlteredImage
from unlearn_plugins.datasets.images import ImageSource, LabelledImage
from unlearn_plugins.utils import image_decoding
from unlearn_plugins.vlm.preprocessing import load_model_image, process_images


def make_image(path, size):
    Image.new("RGB", size, "red").save(path)
    return LabelledImage(path, path.name, "object", "hat", "")


@pytest.mark.parametrize("model_name", MODELS)
def test_thin_and_tiny_images_are_processed(tmp_path, get_model_directory, model_name):
    processor = AutoProcessor.from_pretrained(get_model_directory(model_name))
    processor.image_token = getattr(processor, "boi_token", processor.image_token)
    network = SimpleNamespace(device="cpu", dtype=torch.float32)
    for size in [(5000, 1), (3, 5000), (1990, 10), (1, 1), (3, 3)]:
        image = make_image(tmp_path / "strip.png", size)
        for source in (image, AlteredImage.from_image(image)):
            pixels = process_images(network, processor, [source])["pixel_values"]
            assert pixels.numel() and pixels.isfinite().all()


@pytest.mark.parametrize(
    ("size", "expected_size"), [((400, 2), (400, 2)), ((1, 1000), (5, 1000)), ((300, 200), (100, 67))]
)
def test_only_thin_or_large_images_are_resized(tmp_path, monkeypatch, size, expected_size):
    monkeypatch.setattr(image_decoding, "_LARGE_IMAGE_PIXELS", 10_000)
    assert load_model_image(make_image(tmp_path / "image.png", size)).size == expected_size


def test_an_image_that_the_processor_rejects_is_named_before_use(harness, get_model_directory, monkeypatch):
    plan, model = harness.load(f"model={get_model_directory('gemma3')}")
    processor_type = type(model.processor)
    original_call = processor_type.__call__

    def reject_small_images(self, images, **settings):
        if any(min(image.size) < 20 for (image,) in images):
            raise ValueError("A side must be at least 20.")
        return original_call(self, images=images, **settings)

    monkeypatch.setattr(processor_type, "__call__", reject_small_images)
    icon = ImageSource(make_image(harness.directory / "icon.png", (16, 16)).path)
    with pytest.raises(UnlearnError, match=r"icon\.png \(16 x 16 pixels\): A side must"):
        model.prepare([*plan.train.images, icon], None)
