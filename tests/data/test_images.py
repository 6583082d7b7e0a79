import shutil
from itertools import product

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision import transforms

from lftl.config.preprocessing import Preprocessing
from lftl.data import pixels as pixels_module
from lftl.data.decode import read_rgb
from lftl.data.pixels import Pixels, readable
from lftl.data.pool import open_pool
from lftl.training.devices import choose_runtime
from lftl.training.inputs import ImageInputs

RAMP = np.tile(np.linspace(0, 1, 16), (16, 1))
GREY = np.uint8(np.rint(255 * RAMP))


@pytest.mark.parametrize(
    ("name", "image"),
    [
        ("grey.PNG", Image.fromarray(GREY)),
        ("deep.png", Image.fromarray(np.uint16(65535 * RAMP))),
        ("float.tiff", Image.fromarray(np.float32(RAMP))),
        ("cmyk.TIF", Image.fromarray(GREY).convert("CMYK")),
        ("palette.bmp", Image.fromarray(GREY).convert("P")),
        ("ink.png", Image.fromarray(np.dstack([0 * GREY] * 3 + [255 - GREY]))),
        ("lossy.webp", Image.fromarray(GREY).convert("RGB")),
    ],
)
def test_every_mode_shows_the_same_picture(tmp_path, name, image):
    image.save(tmp_path / name)
    assert list(open_pool(tmp_path).ids) == [name]
    difference = np.int16(read_rgb(tmp_path / name, 16)) - GREY[..., None]
    assert np.abs(difference).max() <= (12 if "lossy" in name else 1)


def test_exif_rotation(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(GREY).rotate(90).save(tmp_path / "a.jpg", exif=exif, quality=100)
    assert np.abs(np.int16(read_rgb(tmp_path / "a.jpg", 16))[..., 0] - GREY).max() <= 2


def test_batches_match_torchvision(pool):
    preprocessing = Preprocessing(resize=37, crop=32)
    images = Pixels(open_pool(pool), preprocessing)
    steps = transforms.Compose(
        [
            transforms.Resize((37, 37)),
            transforms.CenterCrop(32),
            transforms.ToTensor(),
            transforms.Normalize(preprocessing.mean, preprocessing.std),
        ]
    )
    rows = np.array([5, 0, 5])
    expected = torch.stack([steps(Image.open(images.pool.source(row))) for row in rows])
    inputs = ImageInputs(images, choose_runtime("cpu", "float32"))
    assert torch.allclose(inputs.batch(rows), expected, atol=1e-5)
    augmented = inputs.batch(rows, np.random.default_rng(0))
    assert not torch.equal(augmented[0], augmented[2])


def test_each_image_is_decoded_once_until_it_changes(own_pool, cold_cache, monkeypatch):
    decoded, real, sizes = [], pixels_module.model_pixels, Preprocessing(8, 8)
    monkeypatch.setattr(pixels_module, "model_pixels", lambda *a: decoded.append(a) or real(*a))
    for _ in range(2):
        Pixels(readable(open_pool(own_pool), sizes), sizes).take(np.arange(60))
    assert len(decoded) == 60
    Image.new("RGB", (5, 5), "red").save(next(own_pool.glob("*/*")))
    images = Pixels(readable(open_pool(own_pool), sizes), sizes)
    assert len(decoded) == 61
    assert (images.take(np.arange(60)) == (255, 0, 0)).all(axis=(1, 2, 3)).sum() == 1


def test_a_file_that_changes_in_mid_run_is_not_cached_as_its_old_self(own_pool, cold_cache):
    pool = open_pool(own_pool)
    Image.new("RGB", (5, 5), "red").save(pool.source(3))
    assert pool.ids[3] not in readable(pool, Preprocessing(8, 8)).ids


def test_augmented_images_are_crops_or_mirrored_crops(pool):
    plain = Preprocessing(12, 8, mean=(0, 0, 0), std=(1 / 255,) * 3)
    images, rows = Pixels(open_pool(pool), plain), np.arange(40)
    batch = ImageInputs(images, choose_runtime("cpu", "float32")).batch(
        rows, np.random.default_rng(0)
    )
    found = set()
    for image, crop in zip(images.take(rows), batch.permute(0, 2, 3, 1).numpy(), strict=True):
        cuts = product(range(5), range(5), (1, -1))
        found.add(
            next(c for c in cuts if np.allclose(image[c[0] :, c[1] :][:8, :8][:, :: c[2]], crop))
        )
    assert [set(values) for values in zip(*found, strict=True)] == [
        {*range(5)},
        {*range(5)},
        {1, -1},
    ]


def test_processes_decode_a_large_pool_as_threads_do(own_pool, cold_cache, monkeypatch):
    (own_pool / "broken.png").write_text("no")
    sizes, rows = Preprocessing(8, 8), np.arange(60)
    pool = readable(open_pool(own_pool), sizes)
    expected = Pixels(pool, sizes).take(rows)
    shutil.rmtree(cold_cache)
    monkeypatch.setattr(pixels_module, "_IMAGES_FOR_PROCESSES", 1)
    assert readable(open_pool(own_pool), sizes).ids == pool.ids
    monkeypatch.delattr(pixels_module, "model_pixels")
    assert np.array_equal(Pixels(pool, sizes).take(rows), expected)
