"""From an image file or array to the RGB pixels that a person sees, at a model's size."""

from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import Image, ImageOps

from lftl.config.preprocessing import Preprocessing
from lftl.utils.arrays import Array
from lftl.utils.limits import MAX_PIXELS

# Pillow opens files by content, and some of its other formats start outside programs.
_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "PPM", "AVIF")
DECODE_ERRORS = (OSError, ValueError, SyntaxError, EOFError, Image.DecompressionBombError)


def model_pixels(source: Path | BinaryIO | Array, preprocessing: Preprocessing) -> Array:
    """(resize, resize, 3) uint8 pixels."""
    side = preprocessing.resize
    resample = Image.Resampling[preprocessing.interpolation.upper()]
    image = read_rgb(source, side)
    if not preprocessing.keep_aspect:
        return np.asarray(image.resize((side, side), resample))
    size = [int(side * length / min(image.size)) for length in image.size]
    if size[0] * size[1] > MAX_PIXELS:
        raise ValueError(f"{image.width} x {image.height} is too narrow")
    # The square is placed so that its centre crop is the one that torchvision takes.
    left, top = (round((length - preprocessing.crop) / 2) - preprocessing.margin for length in size)
    return np.asarray(image.resize(size, resample).crop((left, top, left + side, top + side)))


def read_rgb(source: Path | BinaryIO | Array, side: int) -> Image.Image:
    """The upright RGB picture. A large JPEG is decoded smaller, but at least twice `side`."""
    if isinstance(source, np.ndarray):
        return _as_rgb(Image.fromarray(source))
    with Image.open(source, formats=_FORMATS) as image:
        if image.width * image.height > MAX_PIXELS:
            raise ValueError(f"{image.width} x {image.height} is over {MAX_PIXELS:,} pixels")
        image.draft(None, (2 * side, 2 * side))
        ImageOps.exif_transpose(image, in_place=True)
        image.load()
        return _as_rgb(image)


def _as_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):
        image = Image.fromarray(_eight_bits(np.asarray(image)))
    if image.has_transparency_data:
        layer = image if image.mode == "RGBA" else image.convert("RGBA")
        image = Image.new("RGB", image.size, "white")
        image.paste(layer, mask=layer)
    return image if image.mode == "RGB" else image.convert("RGB")


def _eight_bits(grey: Array) -> Array:
    """Scale deep grey by its type's range; float and 32-bit by the first usual range that fits."""
    values = np.nan_to_num(grey.astype(np.float32), copy=False, posinf=0, neginf=0)
    low, high = min(float(values.min()), 0.0), float(values.max())
    ranges = (65535,) if grey.dtype.itemsize == 2 else (1, 255, 65535)
    white = next((top for top in ranges if high <= top), high)
    values -= low
    values *= 255 / (white - low)
    return np.rint(values, out=values).astype(np.uint8)
