"""Pools and arguments as Python users hold them."""

import shutil
import zipfile

import numpy as np
import pytest
import torchvision
from helpers import answers_for, labels_of, python
from PIL import Image
from torchvision.transforms import functional as transforms

from lftl import LftlError, rounds
from lftl.cache import cache_sizes, clear_cache
from lftl.data.samples import pool_of_samples
from lftl.porting import export_model, import_model
from lftl.status import status_of
from lftl.store.checkpoint_file import load_checkpoint


class Rows:
    """As a Hugging Face data set: rows that are decoded when they are asked for."""

    def __init__(self, files):
        self.files = files

    def __len__(self):
        return len(self.files)

    def __getitem__(self, index):
        return {"label": 0, "picture": Image.open(self.files[index])}


POOLS = {
    "paths": lambda files: files,
    "array of paths": lambda files: np.array(list(map(str, files))),
    "image folder": lambda files: torchvision.datasets.ImageFolder(
        files[0].parents[1], lambda _: 0
    ),
    "images": lambda files: [Image.open(file) for file in files],
    "pairs": lambda files: [(transforms.to_tensor(Image.open(file)), 0) for file in files],
    "rows": Rows,
}


@pytest.mark.parametrize("form", POOLS)
def test_a_round_on_each_form_of_pool(form, r0, pool, tmp_path):
    files = sorted(pool.glob("*/*"))
    given, expected = POOLS[form](files), rounds.predict(r0, pool)
    predicted = rounds.predict(r0, given, precision="auto")
    assert [row[1] for row in predicted] == [row[1] for row in expected]
    assert np.allclose([row[2] for row in predicted], [row[2] for row in expected], atol=0.02)
    file_of = {row[0]: file for row, file in zip(predicted, files, strict=True)}
    batch = rounds.score(r0, pool=given, budget=6, format="html", out=tmp_path / "page.html")
    labels = {image: file_of[image].parent.name for image in batch.images}
    adapted = rounds.adapt(r0, labels, pool=given)
    assert labels_of(adapted) == labels
    assert (
        rounds.evaluate(rounds.adapt(adapted), pool).accuracy > rounds.evaluate(r0, pool).accuracy
    )


def test_images_in_memory_go_by_their_position(r0, pool, tmp_path):
    images = [Image.open(file) for file in sorted(pool.glob("*/*"))]
    adapted = rounds.adapt(r0, {3: "bar", 59: "disc"}, tmp_path / "r1", pool=images, depth="head")
    assert labels_of(adapted) == {"3": "bar", "59": "disc"}
    with pytest.raises(LftlError, match="came from Python"):
        rounds.adapt(tmp_path / "r1")


def test_a_palette_and_a_turn_are_honoured():
    image = Image.new("RGB", (4, 2), (255, 0, 0)).convert("P")
    image.getexif()[274] = 6
    assert pool_of_samples([image]).source(0).tolist() == [[[255, 0, 0]] * 2] * 4


def test_a_zip_is_a_pool_like_its_folder(r0, pool, tmp_path, cold_cache):
    archive = shutil.make_archive(tmp_path / "images", "zip", pool)
    with zipfile.ZipFile(archive, "a") as file:
        file.writestr("../../outside.png", "litter")
    batch = rounds.score(r0, pool=archive, budget=4)
    assert batch == rounds.score(r0, pool=pool, budget=4)
    adapted = rounds.adapt(r0, answers_for(batch.images), pool=archive, depth="head")
    assert cache_sizes()["unpacked"] == sum(file.stat().st_size for file in pool.glob("*/*"))
    clear_cache()
    assert not list(tmp_path.rglob("*.png"))
    assert rounds.evaluate(adapted).n == 60
    clear_cache()
    assert rounds.score(adapted).questions[0].file.is_file()


def test_a_zip_that_is_damaged_or_too_large(r0, pool, tmp_path, monkeypatch):
    (tmp_path / "broken.zip").write_text("no zip")
    with pytest.raises(LftlError, match="cannot be unpacked"):
        rounds.score(r0, pool=tmp_path / "broken.zip")
    monkeypatch.setenv("LFTL_CACHE_GB", "0.00001")
    with pytest.raises(LftlError, match="Unpack it"):
        rounds.score(r0, pool=shutil.make_archive(tmp_path / "images", "zip", pool))


@pytest.mark.parametrize(
    "call",
    [
        lambda r1: rounds.score(None),
        lambda r1: rounds.score(r1, pool=5),
        lambda r1: rounds.score(r1, pool=[]),
        lambda r1: rounds.score(r1, pool=[None]),
        lambda r1: rounds.score(r1, pool={"a": 1}),
        lambda r1: rounds.score(r1, budget=[3]),
        lambda r1: rounds.score(r1, audit="3"),
        lambda r1: rounds.score(r1, out=3),
        lambda r1: rounds.score(r1, describe=3),
        lambda r1: rounds.score(r1, bugdet=3),
        lambda r1: rounds.adapt(r1, 3),
        lambda r1: rounds.adapt(r1, [("a.png", "bar")]),
        lambda r1: rounds.adapt(r1, keep=3),
        lambda r1: rounds.adapt(r1, device=0),
        lambda r1: rounds.evaluate(r1, [np.zeros((8, 8), np.uint8)]),
        lambda r1: rounds.predict(r1, precision="half"),
        lambda r1: rounds.train_source(None),
        lambda r1: status_of(3),
        lambda r1: import_model(3),
        lambda r1: import_model(weights=3),
        lambda r1: import_model(hub="x", classes=3),
        lambda r1: import_model(hub="x", cropp=3),
        lambda r1: export_model(r1, "state-dict", None),
    ],
)
def test_a_wrong_argument_is_an_lftl_error(r1, call):
    with pytest.raises(LftlError):
        call(r1)


def test_import_takes_settings_like_the_other_functions():
    model = torchvision.models.shufflenet_v2_x0_5(num_classes=2)
    source = import_model(model, crop=32, flip=False, guide="none")
    assert (source.recipe.flip, source.recipe.guide, source.model.preprocessing.crop) == (
        False,
        "none",
        32,
    )


def test_a_checkpoint_prints_as_one_line(r1):
    adapted = rounds.adapt(load_checkpoint(r1), depth="head")
    assert repr(adapted) == (
        "<Checkpoint: round 2 of test_resnet, 3 classes (bar, cross, disc), 6 labels, "
        "60 pool images>"
    )
    assert len(repr(adapted.model) + repr(adapted.pool)) < 1000


def test_teach_prints_no_warning():
    script = """if True:
        import warnings, numpy
        from modAL.models import ActiveLearner
        from sklearn.linear_model import LogisticRegression
        from lftl.modal import ContrastiveSampling
        warnings.showwarning = lambda message, *_: print(message)
        ActiveLearner(LogisticRegression(), ContrastiveSampling()).teach(numpy.eye(2), [0, 1])"""
    assert python("-c", script) == ""
