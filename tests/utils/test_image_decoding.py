import io
import struct
import zlib
from random import Random

import numpy
import pillow_heif
import pytest
from PIL import ExifTags, Image, ImageCms, ImageOps, PngImagePlugin

from unlearn_plugins import UnlearnError
from unlearn_plugins.datasets.images import ImageSource, encode_jpeg, find_unsupported_images, list_image_names
from unlearn_plugins.utils import image_decoding

GRADIENT = numpy.arange(256).reshape(16, 16)
SECRET = b"private note 4711"

pytestmark = pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")


@pytest.fixture(autouse=True)
def use_small_strips(monkeypatch):
    monkeypatch.setattr(image_decoding, "_STRIP_PIXELS", 50)


def make_noise(mode, size=(13, 9)):
    return Image.frombytes("RGBA", size, Random(0).randbytes(4 * size[0] * size[1])).convert(mode)


def load_array(path):
    return numpy.asarray(ImageSource(path).load()).astype(int)


def write_tiff(path, samples):
    """Pillow cannot write most of these sample types."""
    height, width, band_count = numpy.atleast_3d(samples).shape
    tags = {256: width, 257: height, 258: 8 * samples.itemsize, 262: 1 if band_count == 1 else 2, 273: 8}
    tags |= {277: band_count, 279: samples.nbytes, 339: "uif".index(samples.dtype.kind) + 1}
    directory = b"".join(struct.pack("<HHII", tag, 4, 1, value) for tag, value in tags.items())
    header = b"II*\0" + struct.pack("<I", 8 + samples.nbytes)
    path.write_bytes(header + samples.tobytes() + struct.pack("<H", len(tags)) + directory + bytes(4))


def write_png(path, size, bit_depth, color_type, rows):
    header = struct.pack(">IIBBBBB", *size, bit_depth, color_type, 0, 0, 0)
    with path.open("wb") as file:
        file.write(b"\x89PNG\r\n\x1a\n")
        PngImagePlugin.putchunk(file, b"IHDR", header)
        PngImagePlugin.putchunk(file, b"IDAT", zlib.compress(b"".join(b"\0" + row.tobytes() for row in rows)))
        PngImagePlugin.putchunk(file, b"IEND", b"")


@pytest.mark.parametrize("orientation", [1, 2, 6, 7])
@pytest.mark.parametrize(
    ("mode", "suffix"),
    [
        *(("RGB", suffix) for suffix in ("jpg", "tif", "webp", "avif", "bmp", "jp2", "ppm", "tga", "qoi")),
        *((mode, "png") for mode in ("RGBA", "LA", "L", "P", "1")),
        ("P", "gif"),
        ("CMYK", "jpg"),
    ],
)
def test_8_bit_images_match_pillows_conversion(tmp_path, mode, suffix, orientation):
    exif, path = Image.Exif(), tmp_path / f"image.{suffix}"
    exif[ExifTags.Base.Orientation] = orientation
    make_noise(mode).save(path, exif=exif)
    with Image.open(path) as image:
        upright = ImageOps.exif_transpose(image).convert("RGBA")
    expected = Image.alpha_composite(Image.new("RGBA", upright.size, "white"), upright).convert("RGB")
    assert ImageSource(path).load() == expected


@pytest.mark.parametrize(
    ("sample_type", "scale", "offset"),
    [
        ("float32", 1 / 255, 0),
        ("float32", 1, 0),
        ("float32", 2 / 255, -1),
        ("float32", 0.02, 0),
        ("float32", 1e-6, 0),
        ("int8", 1, -128),
        ("int16", 16, -1024),
        ("int32", 2**23, 0),
        ("uint32", 2**24, 0),
        ("uint16", 1, 0),
        ("uint16", 4, 0),
        ("uint16", 16, 0),
        ("uint16", 257, 0),
        ("uint16", 2, 30_000),
    ],
)
def test_high_depth_grey_is_scaled(tmp_path, sample_type, scale, offset):
    write_tiff(tmp_path / "image.tif", (GRADIENT * scale + offset).astype(sample_type))
    assert abs(load_array(tmp_path / "image.tif") - GRADIENT[..., None]).max() <= 1


@pytest.mark.parametrize("scale", [1, 16, 64, 257])
@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_16_bit_color_is_scaled(tmp_path, suffix, scale):
    expected, path = numpy.dstack([GRADIENT, GRADIENT.T, GRADIENT // 2]), tmp_path / f"image.{suffix}"
    if suffix == "png":
        write_png(path, (16, 16), 16, 2, (expected * scale).astype(">u2"))
    else:
        write_tiff(path, (expected * scale).astype("uint16"))
    assert abs(load_array(path) - expected).max() <= 1


def test_missing_samples_do_not_set_the_range(tmp_path):
    samples = (GRADIENT / 255).astype("float32")
    samples[0, :4] = numpy.nan, numpy.inf, -numpy.inf, numpy.finfo("float32").min
    write_tiff(tmp_path / "image.tif", samples)
    levels = load_array(tmp_path / "image.tif")[..., 0]
    assert levels[0, :4].tolist() == [0, 255, 0, 0]
    assert (levels[1:] == GRADIENT[1:]).all()
    write_tiff(tmp_path / "empty.tif", samples * numpy.nan)
    with pytest.raises(UnlearnError, match=r"empty\.tif: every sample is NaN"):
        ImageSource(tmp_path / "empty.tif").load()


def make_grey_ink_profile():
    """A CMYK profile that maps every ink mixture but the darkest to 50% lightness."""
    ramp, matrix = bytes(range(256)), struct.pack(">9i", *(65536 * (index % 4 == 0) for index in range(9)))
    table = (
        b"mft1" + bytes(4) + bytes([4, 3, 2, 0]) + matrix + ramp * 4 + bytes([128] * 3 * 15 + [0, 128, 128]) + ramp * 3
    )
    header = struct.pack(">I4xI", 144 + len(table), 0x02100000) + b"prtrCMYKLab " + bytes(12) + b"acsp"
    return header.ljust(128, b"\0") + struct.pack(">I4sII", 1, b"A2B0", 144, len(table)) + table


@pytest.mark.parametrize(
    ("profile", "expected"),
    [(make_grey_ink_profile(), (119,) * 3), (b"damaged", (255, 0, 0))],
    ids=["valid", "damaged"],
)
def test_cmyk_uses_a_valid_icc_profile(tmp_path, profile, expected):
    Image.new("CMYK", (8, 8), (0, 255, 255, 0)).save(tmp_path / "image.tif", icc_profile=profile)
    assert ImageSource(tmp_path / "image.tif").load().getpixel((4, 4)) == pytest.approx(expected, abs=3)


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif", "gif", "heic"])
def test_no_metadata_survives_decoding(tmp_path, suffix):
    pillow_heif.register_heif_opener()
    exif, path = Image.Exif(), tmp_path / f"image.{suffix}"
    exif[ExifTags.Base.ImageDescription] = SECRET.decode()
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    make_noise("RGB").save(path, comment=SECRET, exif=exif, xmp=SECRET, icc_profile=profile)
    assert SECRET in path.read_bytes()
    decoded = ImageSource(path).load()
    assert (decoded.size, decoded.info, dict(decoded.getexif())) == ((13, 9), {}, {})


def test_encode_jpeg_writes_no_comment():
    make_noise("RGB").save(file := io.BytesIO(), "JPEG", comment=SECRET)
    assert SECRET not in encode_jpeg(Image.open(file), 64, 90)


@pytest.mark.parametrize("size", [(13_000, 13_000), (30_000, 30_000), (70_000, 1)])
def test_an_oversized_image_is_rejected_by_its_header(tmp_path, size):
    write_png(tmp_path / "large.png", size, 8, 6, [])
    with pytest.raises(UnlearnError, match=r"large\.png: .*limit of 120,000,000 pixels"):
        ImageSource(tmp_path / "large.png").validate_header()


def test_a_108_megapixel_header_is_accepted(tmp_path):
    write_png(tmp_path / "large.png", (12_000, 9_000), 8, 6, [])
    with image_decoding.open_image(tmp_path / "large.png") as image:
        assert image.size == (12_000, 9_000)


def test_unsupported_formats_are_listed_separately(tmp_path):
    (tmp_path / "hat").mkdir()
    for name in ("a.HEIC", "b.heif", "c.jp2", "d.jxl", "e.DNG", "f.cr3", "._g.dng", "notes.txt"):
        (tmp_path / "hat" / name).touch()
    assert sorted(list_image_names(tmp_path)) == ["hat/a.HEIC", "hat/b.heif", "hat/c.jp2"]
    assert sorted(find_unsupported_images(tmp_path)) == ["hat/d.jxl", "hat/e.DNG", "hat/f.cr3"]


def test_the_preview_of_a_camera_raw_file_is_not_decoded(tmp_path):
    make_noise("RGB").save(tmp_path / "photo.dng", "TIFF")
    with pytest.raises(UnlearnError, match=r"\.dng format is not supported"):
        ImageSource(tmp_path / "photo.dng").validate_header()


@pytest.mark.parametrize("suffix", ["jpg", "png", "heic", "jp2", "qoi", "avif"])
def test_error_names_a_truncated_file(tmp_path, suffix):
    pillow_heif.register_heif_opener()
    make_noise("RGB", (64, 64)).save(path := tmp_path / f"image.{suffix}")
    path.write_bytes(path.read_bytes()[:-500])
    with pytest.raises(UnlearnError, match=path.name):
        ImageSource(path).load(min_side=1)
