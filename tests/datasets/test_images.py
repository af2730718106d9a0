import pytest
from PIL import Image

from unlearn_plugins import UnlearnError
from unlearn_plugins.datasets.images import ImageSource


def test_load_applies_exif_orientation_and_composites_on_white(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("RGBA", (4, 2)).save(tmp_path / "a.png", exif=exif)
    loaded = ImageSource(tmp_path / "a.png").load()
    assert (loaded.size, loaded.getpixel((0, 0))) == ((2, 4), (255, 255, 255))


def test_sixteen_bit_grey_is_scaled(tmp_path):
    Image.new("I;16", (2, 2), 128 * 257).save(tmp_path / "a.png")
    assert ImageSource(tmp_path / "a.png").load().getpixel((0, 0)) == (128, 128, 128)


@pytest.mark.parametrize(
    ("mode", "color", "format", "expected_color"),
    [
        ("L", 90, "JPEG", (90, 90, 90)),
        ("CMYK", (0, 255, 255, 0), "JPEG", (255, 0, 0)),
        ("LA", (0, 0), "PNG", (255, 255, 255)),
        ("RGBA", (0, 0, 255, 128), "WEBP", (127, 127, 255)),
        ("P", (0, 255, 0), "GIF", (0, 255, 0)),
        ("1", 1, "TIFF", (255, 255, 255)),
    ],
)
def test_color_modes_are_converted_to_rgb(tmp_path, mode, color, format, expected_color):
    Image.new(mode, (16, 16), color).save(tmp_path / "a", format)
    assert ImageSource(tmp_path / "a").load().getpixel((8, 8)) == pytest.approx(expected_color, abs=3)


def test_oversized_image_is_rejected_by_its_header(tmp_path):
    (tmp_path / "a.ppm").write_bytes(b"P6 13400 13400 255 ")
    with pytest.raises(UnlearnError, match="limit of 120,000,000 pixels"):
        ImageSource(tmp_path / "a.ppm").validate_header()
