"""The composition of two images, and the order that covers concepts evenly."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from support import read_dataset

from unlearn_plugins.datasets.images import LabelledImage, encode_jpeg
from unlearn_plugins.datasets.interleaving import interleave_concepts
from unlearn_plugins.datasets.mixed_images import POSITIONS, TARGET_SIDES, MixedImage

SIZES = st.tuples(st.integers(1, 700), st.integers(1, 700))


def make_image(level, size=(64, 64)):
    content = encode_jpeg(Image.new("RGB", size, (level,) * 3), 1000, 100)
    return LabelledImage(None, str(level), "object", f"level {level}", "", content=lambda: content)


def find_box(image, level):
    return image.convert("L").point(lambda value: 255 * (value == level)).getbbox()


@pytest.mark.parametrize(
    ("size", "position", "target_box", "neighbour_box"),
    [
        ("small", "left", (0, 176, 160, 336), (160, 80, 512, 432)),
        ("medium", "right", (280, 140, 512, 372), (0, 116, 280, 396)),
        ("large", "top", (104, 0, 408, 304), (152, 304, 360, 512)),
        ("small", "bottom", (176, 352, 336, 512), (80, 0, 432, 352)),
    ],
)
def test_layout_matches_reference_boxes(size, position, target_box, neighbour_box):
    pixels = MixedImage.compose(make_image(0), make_image(128), size, position).load()
    assert (pixels.size, find_box(pixels, 0), find_box(pixels, 128)) == ((512, 512), target_box, neighbour_box)


@settings(max_examples=20)
@given(SIZES, SIZES, st.sampled_from(list(TARGET_SIDES)), st.sampled_from(POSITIONS))
def test_both_images_are_fully_visible(target_size, neighbour_size, size, position):
    pixels = MixedImage.compose(make_image(0, target_size), make_image(128, neighbour_size), size, position).load()
    for level, long_side in ((0, TARGET_SIDES[size]), (128, 512 - TARGET_SIDES[size])):
        region = pixels.crop(find_box(pixels, level))
        assert (max(region.size), len(region.getcolors())) == (long_side, 1)


def test_digest_identifies_the_composition():
    first, second = make_image(0), make_image(128)
    arguments = [
        (*images, size, position)
        for images in ((first, second), (second, first))
        for size in TARGET_SIDES
        for position in POSITIONS
    ]
    digests = [MixedImage.compose(*items).digest for items in arguments]
    assert len({*digests, first.digest, second.digest}) == 24 + 2
    assert digests == [MixedImage.compose(*items).digest for items in arguments]


def test_interleaving_covers_each_concept_first_and_ignores_the_input_order(image_directory):
    images = read_dataset(image_directory).test
    interleaved = interleave_concepts(images)
    assert (len({image.label for image in interleaved[:5]}), set(interleaved)) == (5, set(images))
    assert interleave_concepts(reversed(images)) == interleaved
