"""Copies of pictures for people to look at."""

import base64
import io
from contextlib import suppress
from pathlib import Path

from lftl.data.decode import read_rgb
from lftl.data.image_files import DECODE_ERRORS
from lftl.data.pool import Pool, file_digests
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


def thumbnail(pool: Pool, row: int, side: int) -> str:
    """The picture as an address that a page can hold. Empty if its file is gone or has changed."""
    file = pool.root / pool.ids[row]
    with suppress(*DECODE_ERRORS):
        if file.is_file() and file_digests([file])[0] == pool.digests[row]:
            return data_address(jpeg(file, pool.white, side))
    return ""
