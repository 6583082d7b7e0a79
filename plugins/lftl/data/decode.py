"""From an image file or array to the RGB pixels that a person sees, at a model's size."""

from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import ExifTags, Image

from lftl.config.preprocessing import Preprocessing, sides
from lftl.data.image_files import read_picture
from lftl.utils.arrays import Array
from lftl.utils.white_levels import UNKNOWN, WhiteLevels, eight_bits

_LONGEST_RATIO = 16
_UPRIGHT: dict[object, Image.Transpose] = {  # by EXIF orientation
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def model_pixels(
    source: Path | BinaryIO | Array, preprocessing: Preprocessing, white: WhiteLevels = UNKNOWN
) -> Array:
    """(height, width, channels) uint8 pixels, at the size `resize`."""
    height, width = sides(preprocessing.resize)
    resample = Image.Resampling[preprocessing.interpolation.upper()]
    image = read_rgb(source, max(height, width), white)
    if preprocessing.channels == 1:
        image = image.convert("L")
    if preprocessing.keep_aspect:
        image = _covering(_middle(image), preprocessing, resample)
    else:
        image = image.resize((width, height), resample)
    pixels = np.atleast_3d(np.asarray(image))
    return pixels[..., ::-1] if preprocessing.bgr else pixels


def upright_rgb(image: Image.Image) -> Image.Image:
    """For a picture that the caller has opened."""
    with suppress(Exception):  # damaged metadata fails in many ways, and then turns nothing
        image = image.transpose(_UPRIGHT[image.getexif()[ExifTags.Base.Orientation]])
    return _as_rgb(image)


def read_rgb(
    source: Path | BinaryIO | Array, side: int, white: WhiteLevels = UNKNOWN
) -> Image.Image:
    """The upright RGB picture. A large JPEG is decoded smaller, but at least twice `side`."""
    if isinstance(source, np.ndarray):
        return _as_rgb(Image.fromarray(source))
    pixels, orientation = read_picture(source, side)
    image = Image.fromarray(eight_bits(pixels, white)) if isinstance(pixels, np.ndarray) else pixels
    turn = _UPRIGHT.get(orientation)
    return _as_rgb(image if turn is None else image.transpose(turn))


def _covering(
    image: Image.Image, preprocessing: Preprocessing, resample: Image.Resampling
) -> Image.Image:
    """The part is placed so that its centre crop is the one that torchvision takes."""
    wanted = sides(preprocessing.resize)[::-1]
    side, length = max(zip(wanted, image.size, strict=True), key=lambda pair: pair[0] / pair[1])
    size = [side * each // length for each in image.size]
    edges = zip(size, sides(preprocessing.crop)[::-1], preprocessing.margins[::-1], strict=True)
    left, top = (round((whole - crop) / 2) - margin for whole, crop, margin in edges)
    return image.resize(size, resample).crop((left, top, left + wanted[0], top + wanted[1]))


def _middle(image: Image.Image) -> Image.Image:
    """Without the ends of a long strip, which the crop drops and which would be huge if scaled."""
    left, top = (max(0, length - _LONGEST_RATIO * min(image.size)) // 2 for length in image.size)
    return image.crop((left, top, image.width - left, image.height - top)) if left or top else image


def _as_rgb(image: Image.Image) -> Image.Image:
    if image.has_transparency_data:
        layer = image if image.mode == "RGBA" else image.convert("RGBA")
        image = Image.new("RGB", image.size, "white")
        image.paste(layer, mask=layer)
    return image if image.mode == "RGB" else image.convert("RGB")
