"""Pictures as cameras write them."""

import io
import struct
import zlib
from dataclasses import replace

import imagecodecs
import numpy as np
import pillow_heif
import pytest
import tifffile
from helpers import cli
from PIL import Image, ImageOps

from lftl import rounds
from lftl.config.preprocessing import Preprocessing
from lftl.data.decode import model_pixels, read_rgb
from lftl.data.depth import with_white_levels
from lftl.data.pixels import Pixels
from lftl.data.pool import open_pool
from lftl.store.checkpoint_file import load_checkpoint

RAMP = np.tile(np.linspace(0, 1, 64), (64, 1))
SCENE = np.uint8(255 * np.dstack([RAMP, RAMP.T, RAMP[:, ::-1]]))
WRITERS = {"tif": tifffile.imwrite, "png": imagecodecs.imwrite}


def close(picture, expected, tolerance=2):
    return np.abs(np.int16(picture) - expected).max() <= tolerance


@pytest.mark.parametrize("colour", [False, True])
@pytest.mark.parametrize(("suffix", "white"), [("tif", 1023), ("png", 4095), ("tif", 65535)])
def test_one_range_serves_a_whole_pool(tmp_path, suffix, white, colour):
    scene = SCENE / 255 if colour else RAMP
    for name, brightness in (("bright", 1), ("dark", 0.1)):
        values = np.uint16(np.rint(white * brightness * scene))
        values[0, 0] = 65535  # a hot pixel
        WRITERS[suffix](tmp_path / f"{name}.{suffix}", values)
    pool = with_white_levels(open_pool(tmp_path), 0)
    pixels = Pixels(pool, Preprocessing(64, 64)).take(np.arange(2))
    for name, picture in zip(pool.ids, pixels, strict=True):
        expected = 255 * np.atleast_3d(scene) * (1 if "bright" in name else 0.1)
        assert close(picture[1:], expected[1:])


def test_floats_a_little_over_one(tmp_path):
    Image.fromarray(np.float32(1.02 * RAMP)).save(tmp_path / "a.tif")
    assert close(read_rgb(tmp_path / "a.tif", 64), 255 * RAMP[..., None], 6)


def test_the_range_is_printed_recorded_and_can_be_set(r0, pool, tmp_path):
    for file in pool.glob("*/*"):
        (copy := tmp_path / "deep" / file.parent.name / file.name).parent.mkdir(
            parents=True, exist_ok=True
        )
        copy.write_bytes(
            imagecodecs.png_encode(np.uint16(np.rint(np.array(Image.open(file)) / 255 * 4095)))
        )
    result = cli("adapt", "--cur", r0, "--pool", tmp_path / "deep", "--out", tmp_path / "r1")
    adapted = load_checkpoint(tmp_path / "r1")
    assert "4095 is white" in result.stderr
    assert adapted.pool.white.integers == 4095
    assert rounds.evaluate(r0, tmp_path / "deep") == rounds.evaluate(r0, pool)
    shown = rounds.score(adapted, budget=1).questions[0]
    assert shown.white.integers == 4095
    (dark := tmp_path / "dark.png").write_bytes(imagecodecs.png_encode(np.uint16(SCENE)))
    Image.fromarray(np.uint8(np.rint(SCENE * (255 / 4095)))).save(tmp_path / "same.png")
    assert (
        rounds.predict(adapted, dark)[0][1:]
        == rounds.predict(adapted, tmp_path / "same.png")[0][1:]
    )
    dim = rounds.adapt(adapted, white_level=65535).pool
    assert dim.white.integers == 65535
    assert not np.allclose(dim.features, adapted.pool.features.read(), atol=0.1)


def saved(form, **options):
    Image.fromarray(SCENE).save(out := io.BytesIO(), form, **options)
    return out.getvalue()


def png_with(kind, body, checksum=None):
    chunk = struct.pack(">I", len(body)) + kind + body
    return (
        saved("PNG")[:33]
        + chunk
        + struct.pack(">I", checksum or zlib.crc32(chunk[4:]))
        + saved("PNG")[33:]
    )


# Orientation 3, and a resolution that is typed as text.
MISTYPED = b"Exif\0\0II*\0" + struct.pack(
    "<IHHHIIHHI4sI", 8, 2, 0x112, 3, 1, 3, 0x11A, 2, 3, b"72", 0
)


@pytest.mark.parametrize(
    ("content", "turns"),
    [
        pytest.param(
            saved("JPEG", exif=MISTYPED, quality=100, subsampling=0), 2, id="mistyped tag"
        ),
        pytest.param(saved("JPEG", quality=100, subsampling=0)[:-2], 0, id="no end marker"),
        pytest.param(png_with(b"eXIf", b"not EXIF at all"), 0, id="broken EXIF"),
        pytest.param(png_with(b"tEXt", b"a\0b", checksum=1), 0, id="wrong checksum"),
        pytest.param(
            png_with(b"zTXt", b"a\0\0" + zlib.compress(bytes(1 << 22))), 0, id="long text"
        ),
    ],
)
def test_intact_pixels_are_read_whatever_the_metadata(r0, tmp_path, content, turns):
    (file := tmp_path / "a.jpg").write_bytes(content)
    assert close(read_rgb(file, 64), np.rot90(SCENE, turns), 4)
    assert rounds.score(r0, pool=file, budget=1, out=tmp_path / "b.html", format="html").images


def test_missing_pixels_are_not_made_up():
    with pytest.raises(OSError, match="truncated"):
        read_rgb(io.BytesIO(saved("JPEG", quality=100)[:-300]), 64)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("form", ["JPEG", "TIFF"])
def test_every_orientation_is_pillows(orientation, form):
    (exif := Image.Exif())[0x0112] = orientation
    content = saved(form, exif=exif)
    expected = ImageOps.exif_transpose(Image.open(io.BytesIO(content)))
    assert np.array_equal(read_rgb(io.BytesIO(content), 64), expected)


def test_heic(tmp_path):
    pillow_heif.from_pillow(Image.fromarray(SCENE)).save(
        tmp_path / "a.HEIC", quality=-1, chroma=444
    )
    assert close(read_rgb(tmp_path / "a.HEIC", 64), SCENE, 4)


@pytest.mark.parametrize("shape", [(1, 60_000), (60_000, 2), (1, 1)])
def test_any_shape(shape):
    preprocessing = replace(Preprocessing(), keep_aspect=True)
    assert (model_pixels(np.full(shape, 9, np.uint8), preprocessing) == 9).all()
