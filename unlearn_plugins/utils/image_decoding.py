"""Decodes image files to EXIF-oriented 8-bit RGB pixels, without metadata."""

import io
import math
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import cache, partial
from pathlib import Path

from PIL import ExifTags, Image, ImageFile, ImageOps, UnidentifiedImageError
lazy import pillow_heif
lazy from PIL import ImageCms

from unlearn_plugins.utils.high_bit_depth import make_grey_converter, restore_color_depth

IMAGE_SUFFIXES = (
    *(".jfif", ".jpe", ".jpeg", ".jpg", ".mpo", ".j2c", ".j2k", ".jp2", ".jpc", ".jpf", ".jpx"),
    *(".apng", ".avif", ".bmp", ".dib", ".gif", ".heic", ".heif", ".hif", ".png", ".tif", ".tiff", ".webp"),
    *(".pbm", ".pcx", ".pfm", ".pgm", ".pnm", ".ppm", ".qoi", ".sgi", ".tga"),
)
_CAMERA_RAW_SUFFIXES = (
    *(".3fr", ".arw", ".cr2", ".cr3", ".crw", ".dcr", ".dng", ".erf", ".gpr", ".iiq", ".kdc", ".mef", ".mos", ".mrw"),
    *(".nef", ".nrw", ".orf", ".pef", ".raf", ".raw", ".rw2", ".rwl", ".sr2", ".srf", ".srw", ".x3f"),
)
UNSUPPORTED_IMAGE_SUFFIXES = (
    *_CAMERA_RAW_SUFFIXES,
    *(".bpg", ".dcm", ".dds", ".emf", ".eps", ".exr", ".fits", ".hdr", ".ico", ".jxl", ".jxr", ".psb", ".psd"),
    *(".svg", ".svgz", ".wdp", ".wmf", ".xcf"),
)

MAX_SIDE = 65_535
MAX_PIXELS = 120_000_000
# These codecs hold several full-size buffers of their own.
_MAX_PIXELS_BY_FORMAT = dict.fromkeys(("AVIF", "JPEG2000", "WEBP"), 65_000_000)
_LARGE_IMAGE_PIXELS = 25_000_000
_STRIP_PIXELS = 1_000_000
_LARGE_IMAGE_LOCK = threading.Lock()

# Pillow warns from 89 million pixels, which is below `MAX_PIXELS`.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)

type ImageFileSource = Path | bytes
type StripConverter = Callable[[Image.Image], Image.Image]


@contextmanager
def open_image(source: ImageFileSource) -> Iterator[ImageFile.ImageFile]:
    """Read the header only. Raise `ValueError` for an unsupported format, or for a size past a limit."""
    suffix = source.suffix.lower() if isinstance(source, Path) else ""
    unsupported_message = f"the {suffix} format is not supported. Convert it to JPEG or PNG."
    if suffix in _CAMERA_RAW_SUFFIXES:  # Most are TIFF containers, of which Pillow would decode only the preview.
        raise ValueError(unsupported_message)
    try:
        image = Image.open(source if isinstance(source, Path) else io.BytesIO(source), formats=_register_formats())
    except UnidentifiedImageError as error:
        is_unsupported = suffix in UNSUPPORTED_IMAGE_SUFFIXES
        raise ValueError(
            unsupported_message if is_unsupported else "it is damaged, or in an unknown format."
        ) from error
    except Image.DecompressionBombError as error:
        raise ValueError(f"it exceeds the limit of {MAX_PIXELS:,} pixels. Resize it.") from error
    try:
        max_pixels = _MAX_PIXELS_BY_FORMAT.get(image.format or "", MAX_PIXELS)
        if image.width * image.height > max_pixels or max(image.size) > MAX_SIDE:
            raise ValueError(
                f"its size, {image.width} x {image.height}, exceeds the {image.format} limit of {max_pixels:,} pixels "
                f"and {MAX_SIDE:,} per side. Resize it."
            )
        yield image
    finally:
        image.close()  # Unlike `Image.__exit__`, this also frees the pixels.


def decode_image(source: ImageFileSource, min_side: int | None = None) -> Image.Image:
    """Decode the first frame, composited on white. `min_side` permits downscaling towards that length."""
    with open_image(source) as image:
        if min_side and image.format in ("JPEG", "MPO"):
            image.draft(None, (min_side, min_side))
        # One large image at a time, so that peak memory does not grow with the thread count.
        with _LARGE_IMAGE_LOCK if image.width * image.height > _LARGE_IMAGE_PIXELS else nullcontext():
            pixels = _convert_to_rgb(restore_color_depth(image, partial(open_image, source)))
            # Only the orientation is copied: `exif_transpose` serializes all tags again, and fails on malformed ones.
            pixels.getexif()[ExifTags.Base.Orientation] = image.getexif().get(ExifTags.Base.Orientation, 1)
            image.close()
            ImageOps.exif_transpose(pixels, in_place=True)
            pixels.getexif().clear()
            return reduce_large_image(pixels) if min_side else pixels


def reduce_large_image(image: Image.Image) -> Image.Image:
    """Downscale by the smallest integer factor that leaves at most `_LARGE_IMAGE_PIXELS` pixels."""
    factor = math.ceil(math.sqrt(image.width * image.height / _LARGE_IMAGE_PIXELS))
    return image.reduce(factor) if factor > 1 else image


@cache
def _register_formats() -> list[str]:
    """Return the formats to try. EPS is excluded, because Pillow runs such a file in Ghostscript."""
    Image.preinit()
    Image.init()
    pillow_heif.register_heif_opener()
    return [name for name in Image.ID if name != "EPS"]


def _convert_to_rgb(image: Image.Image) -> Image.Image:
    """Convert strip by strip, which bounds temporary memory, into a new image, which has no metadata."""
    image.load()
    strip_height = max(1, _STRIP_PIXELS // image.width)
    boxes = [
        (0, top, image.width, min(top + strip_height, image.height)) for top in range(0, image.height, strip_height)
    ]
    convert_strip = make_grey_converter(image, boxes) or _make_cmyk_converter(image) or _composite_on_white
    pixels = Image.new("RGB", image.size)
    for box in boxes:
        pixels.paste(convert_strip(image.crop(box)).convert("RGB"), box)
    return pixels


def _make_cmyk_converter(image: Image.Image) -> StripConverter | None:
    """CMYK values are ink amounts, whose colors only the embedded ICC profile defines."""
    if image.mode != "CMYK" or not (profile := image.info.get("icc_profile")):
        return None
    try:
        return ImageCms.buildTransform(io.BytesIO(profile), ImageCms.createProfile("sRGB"), "CMYK", "RGB").apply
    except ImageCms.PyCMSError:  # Viewers also ignore a profile that is damaged or for another color space.
        return None


def _composite_on_white(strip: Image.Image) -> Image.Image:
    if not strip.has_transparency_data:
        return strip
    return Image.alpha_composite(Image.new("RGBA", strip.size, "white"), strip.convert("RGBA"))
