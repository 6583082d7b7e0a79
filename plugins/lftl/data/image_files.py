"""Reading the pixels of an image file, whatever state its metadata is in."""

import io
import struct
from collections.abc import Iterator
from contextlib import nullcontext, suppress
from functools import cache
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
from PIL import ExifTags, Image

from lftl.utils.arrays import Array
from lftl.utils.limits import MAX_PIXELS

DECODE_ERRORS = (OSError, ValueError, SyntaxError, EOFError, Image.DecompressionBombError)
# Pillow opens files by content, and some of its other formats start outside programs.
_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "PPM", "AVIF", "HEIF")
_PNG, _JPEG, _END_OF_JPEG = b"\x89PNG\r\n\x1a\n", b"\xff\xd8\xff", b"\xff\xd9"
_PIXEL_CHUNKS = (b"IHDR", b"PLTE", b"tRNS", b"IDAT", b"IEND")
_PNG_DEPTH_AT = 24


class Picture(NamedTuple):
    pixels: Image.Image | Array  # an array if they have more than 8 bits
    orientation: object  # EXIF's


def read_picture(source: Path | BinaryIO, side: int) -> Picture:
    """A large JPEG is decoded smaller, but at least twice `side`. Failures are `DECODE_ERRORS`."""
    with source.open("rb") if isinstance(source, Path) else nullcontext(source) as file:
        try:
            return _read(file, side)
        except DECODE_ERRORS:
            with suppress(*DECODE_ERRORS):
                if picture := _recovered(file, side):
                    return picture
            raise


def deep_pixels(path: Path) -> Array | None:
    """A file's values if they have more than 8 bits. Other files are not decoded."""
    with path.open("rb") as file:
        if _start(file).startswith(_PNG):
            if not _is_deep_png(file):
                return None
        elif not _is_deep(_opened(file), file):
            return None
        file.seek(0)
        return np.asarray(read_picture(file, 1).pixels)


def _read(file: BinaryIO, side: int) -> Picture:
    try:
        image = _opened(file)
        if not _is_deep(image, file):
            image.draft(None, (2 * side, 2 * side))
            image.load()
            return Picture(image, _orientation(image))
        if image.mode.startswith("RGB"):
            return Picture(_deep_colour(image, file), _orientation(image))
        return Picture(np.asarray(image), _orientation(image))
    except (MemoryError, *DECODE_ERRORS):
        raise
    except Exception as error:  # a decoder may trip over a damaged file in any way
        raise ValueError(f"it is damaged ({error})") from None


def _opened(file: BinaryIO) -> Image.Image:
    _register_heif()
    image = Image.open(file, formats=_FORMATS)
    if image.width * image.height > MAX_PIXELS:
        raise ValueError(f"{image.width} x {image.height} is over {MAX_PIXELS:,} pixels")
    return image


@cache
def _register_heif() -> None:
    from pillow_heif import register_heif_opener

    register_heif_opener(thumbnails=False, depth_images=False, aux_images=False)


def _is_deep(image: Image.Image, file: BinaryIO) -> bool:
    if not image.mode.startswith("RGB"):
        return image.mode.startswith(("I", "F"))
    if image.format == "TIFF":
        return np.max(image.getexif().get(ExifTags.Base.BitsPerSample, 8)) > 8
    return image.format == "PNG" and _is_deep_png(file)


def _is_deep_png(file: BinaryIO) -> bool:
    return _start(file)[_PNG_DEPTH_AT:] == bytes([16])


def _deep_colour(image: Image.Image, file: BinaryIO) -> Array:
    """Pillow keeps only the upper 8 of 16 bits, which is 4 bits of a 12-bit camera's."""
    import imagecodecs

    file.seek(0)
    decode = imagecodecs.png_decode if image.format == "PNG" else imagecodecs.tiff_decode
    values = decode(file.read())
    is_planar = (
        image.format == "TIFF" and image.getexif().get(ExifTags.Base.PlanarConfiguration) == 2
    )
    return values.transpose(1, 2, 0) if is_planar else values


def _orientation(image: Image.Image) -> object:
    with suppress(Exception):  # damaged EXIF fails in many ways, and the pixels do without it
        return image.getexif().get(ExifTags.Base.Orientation)
    return None


def _recovered(file: BinaryIO, side: int) -> Picture | None:
    """A PNG without its metadata, or a JPEG that lacks only its end marker."""
    start = _start(file)
    file.seek(0)
    if start.startswith(_PNG):
        return _read(io.BytesIO(_PNG + b"".join(_pixel_chunks(file.read()))), side)
    if not start.startswith(_JPEG):
        return None
    # If what follows the data changes no pixel, then none was missing.
    content = file.read()
    first, second = (
        _read(io.BytesIO(content + filler + _END_OF_JPEG), side) for filler in (b"", b"\xa5" * 4096)
    )
    return first if np.array_equal(np.asarray(first.pixels), np.asarray(second.pixels)) else None


def _pixel_chunks(png: bytes) -> Iterator[bytes]:
    at = len(_PNG)
    while at + 8 <= len(png):
        length, kind = struct.unpack_from(">I4s", png, at)
        if not kind.isalpha():
            return
        if kind in _PIXEL_CHUNKS:
            yield png[at : at + length + 12]
        at += length + 12


def _start(file: BinaryIO) -> bytes:
    place = file.tell()
    file.seek(0)
    start = file.read(_PNG_DEPTH_AT + 1)
    file.seek(place)
    return start
