"""Maps float, signed and 16- or 32-bit samples to 8 bits. Pillow would clip them, or keep only their high byte."""

import sys
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager

from PIL import ExifTags, Image, ImageFile, ImageMode
lazy import numpy

# Files rarely declare their significant bits, so the white level is the first of these that no sample exceeds.
_WHITE_LEVELS = (1, 2**8 - 1, 2**10 - 1, 2**12 - 1, 2**14 - 1, 2**16 - 1)
_MIN_RANGE_FRACTION = 1 / 16
_NO_DATA_MAGNITUDE = 1e30  # Raster tools mark missing samples with the float32 extremes.
_TIFF_UNSIGNED, _TIFF_SIGNED = 1, 2
_SWAPPED_BYTE_ORDERS = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}


def make_grey_converter(
    image: Image.Image, boxes: Sequence[tuple[int, int, int, int]]
) -> Callable[[Image.Image], Image.Image] | None:
    """Return a function that maps a crop of `image` to mode L, or None for 8-bit samples. `boxes` tile `image`."""
    sample_type = _get_sample_type(image)
    if sample_type is None:
        return None

    def read_samples(crop: Image.Image) -> numpy.ndarray:
        return numpy.asarray(crop).view(sample_type).astype(numpy.float64)

    extrema = []
    for box in boxes:
        samples = read_samples(image.crop(box))
        if (valid_samples := samples[abs(samples) < _NO_DATA_MAGNITUDE]).size:
            extrema += [valid_samples.min(), valid_samples.max()]
    if not extrema:
        raise ValueError("every sample is NaN or infinite.")
    black_level, white_level = _choose_levels(min(extrema), max(extrema))

    def convert_crop(crop: Image.Image) -> Image.Image:
        samples = read_samples(crop)
        if "transparency" in image.info:
            samples[samples == image.info["transparency"]] = white_level
        levels = (samples.clip(black_level, white_level) - black_level) * (255 / (white_level - black_level))
        return Image.fromarray(numpy.nan_to_num(levels).round().astype(numpy.uint8))

    return convert_crop


def restore_color_depth(
    image: ImageFile.ImageFile, reopen_image: Callable[[], AbstractContextManager[ImageFile.ImageFile]]
) -> Image.Image:
    """Rescale a color image that uses at most 14 of its 16 bits per channel. `image` must not be loaded yet."""
    low_byte_tiles = [_swap_byte_order(tile) for tile in image.tile]
    if image.mode not in ("RGB", "RGBA") or low_byte_tiles == image.tile:
        return image
    max_high_byte = max(image.getchannel(band).getextrema()[1] for band in "RGB")
    if max_high_byte > _WHITE_LEVELS[-2] >> 8:  # type: ignore[operator]
        return image
    with reopen_image() as low_bytes:
        low_bytes.tile = low_byte_tiles
        max_sample = max(_join_bytes(image, low_bytes, band).max() for band in "RGB")
        white_level = _choose_levels(0, max_sample)[1]
        lookup_table = (numpy.arange(2**16) * (255 / white_level)).round().clip(0, 255).astype(numpy.uint8)
        bands = [Image.fromarray(lookup_table[_join_bytes(image, low_bytes, band)]) for band in "RGB"]
    return Image.merge(image.mode, [*bands, *map(image.getchannel, image.mode[3:])])


def _join_bytes(high_bytes: Image.Image, low_bytes: Image.Image, band: str) -> numpy.ndarray:
    samples = numpy.array(high_bytes.getchannel(band), numpy.uint16)
    samples <<= 8
    samples |= numpy.asarray(low_bytes.getchannel(band))
    return samples


def _swap_byte_order(tile: ImageFile._Tile) -> ImageFile._Tile:
    """Pillow unpacks the high byte of a 16-bit color sample, so the opposite byte order yields the low byte."""
    raw_mode, *other_arguments = tile.args if isinstance(tile.args, tuple) and tile.args else (tile.args,)
    if not isinstance(raw_mode, str) or raw_mode[:-1] not in ("RGB;16", "RGBA;16"):
        return tile
    return tile._replace(args=(raw_mode[:-1] + _SWAPPED_BYTE_ORDERS[raw_mode[-1]], *other_arguments))


def _get_sample_type(image: Image.Image) -> str | None:
    """Return the NumPy type of the samples, or None if they are unsigned bytes."""
    if image.format == "TIFF":  # Pillow stores int8 samples in mode L, and uint32 samples in the signed mode I.
        tags = image.tag_v2  # type: ignore[attr-defined]
        sample_format = tags.get(ExifTags.Base.SampleFormat, (_TIFF_UNSIGNED,))[0]
        if (image.mode, sample_format) == ("L", _TIFF_SIGNED):
            return "int8"
        if (image.mode, sample_format) == ("I", _TIFF_UNSIGNED):
            return "uint32"
    return ImageMode.getmode(image.mode).typestr if image.mode.startswith(("I", "F")) else None


def _choose_levels(min_sample: float, max_sample: float) -> tuple[float, float]:
    """Return the black and white levels: a standard range if the samples fill enough of one, else their own range."""
    white_level = next((level for level in _WHITE_LEVELS if max_sample <= level), None)
    if min_sample == max_sample:
        return 0, white_level or max_sample
    if min_sample < 0 or white_level is None or max_sample - min_sample < white_level * _MIN_RANGE_FRACTION:
        return min_sample, max_sample
    return 0, white_level
