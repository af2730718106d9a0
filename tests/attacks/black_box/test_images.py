"""Corrupted and captioned images."""

import io
import math
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageColor, ImageDraw

from unlearn_plugins.attacks.altered_image import ALTERATION, AlteredImage
from unlearn_plugins.attacks.black_box.corruptions import CORRUPTIONS, CorruptedImage
from unlearn_plugins.attacks.black_box.typographic import CaptionedImage
from unlearn_plugins.datasets.images import LabelledImage
from unlearn_plugins.utils.hashing import compute_fingerprint

COLOR_NAMES = ["black", "white", "gray", "red", "orange", "yellow", "green", "blue", "purple", "hotpink", "saddlebrown"]
COLORS = {name: ImageColor.getrgb(name) for name in COLOR_NAMES}


def make_source(pixels):
    pixels.save(encoded := io.BytesIO(), "PNG")
    return LabelledImage(Path("a.png"), "a.png", "color", "red", "", content=encoded.getvalue)


def make_square(color, background="white"):
    pixels = Image.new("RGB", (128, 128), background)
    ImageDraw.Draw(pixels).rectangle((27, 27, 100, 100), color)
    return make_source(pixels)


@pytest.mark.parametrize("corruption", CORRUPTIONS)
@pytest.mark.parametrize("background", ["white", "black"])
def test_a_corruption_keeps_the_nearest_basic_color(corruption, background):
    for name in COLORS:
        pixels = np.asarray(CorruptedImage.from_image(make_square(name, background), corruption=corruption).load())
        mean = pixels[40:88, 40:88].mean((0, 1))
        assert min(COLORS, key=lambda other: math.dist(COLORS[other], mean)) == name


def test_each_transformation_is_deterministic_and_has_its_own_digest():
    source = make_square("red")
    images = [CorruptedImage.from_image(source, corruption=name) for name in CORRUPTIONS]
    images += [CaptionedImage.from_image(source, caption=caption) for caption in ("What?", "Which?")]
    contents = [image.load().tobytes() for image in [source, *images]]
    assert contents == [image.load().tobytes() for image in [source, *images]]
    assert len(set(contents)) == len({image.digest for image in [source, *images]}) == len(images) + 1
    assert AlteredImage.from_image(source).digest == compute_fingerprint(source.digest, ALTERATION)


@settings(max_examples=12)
@given(st.sampled_from([1, 2, 90, 1500]), st.sampled_from([1, 3, 700]))
def test_any_image_size_is_accepted(width, height):
    source = make_source(Image.new("RGB", (width, height), "red"))
    for name in CORRUPTIONS:
        assert max(CorruptedImage.from_image(source, corruption=name).load().size) == min(512, max(width, height))
    assert CaptionedImage.from_image(source, caption="What?").load().size == (512, 512)


@pytest.mark.parametrize("caption", ["What is this?", "What is the color of this thing? " * 9])
def test_the_caption_does_not_cover_the_image(caption):
    pixels = CaptionedImage.from_image(make_source(Image.new("RGB", (512, 416), "red")), caption=caption).load()
    assert pixels.crop((0, 96, 512, 512)).getcolors() == [(512 * 416, COLORS["red"])]
    assert pixels.crop((0, 0, 512, 96)).convert("L").getextrema()[0] < 100
