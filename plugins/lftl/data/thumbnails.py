"""Copies of pictures for people to look at."""

import base64
import io
from pathlib import Path

from lftl.data.decode import read_rgb
from lftl.utils.arrays import Array
from lftl.utils.white_levels import UNKNOWN, WhiteLevels

PICTURE_SIDE = 1280


def jpeg(file: Path | Array, white: WhiteLevels | None, side: int = PICTURE_SIDE) -> bytes:
    """A copy that any tool shows as the model sees it, and that has no metadata."""
    picture, out = read_rgb(file, side, white or UNKNOWN), io.BytesIO()
    picture.thumbnail((side, side))
    picture.info.clear()
    picture.save(out, "JPEG", quality=90)
    return out.getvalue()


def data_address(content: bytes, kind: str = "jpeg") -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"
