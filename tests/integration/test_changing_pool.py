"""A label stays with its picture."""

import shutil

import pytest
from helpers import answers_for, cli, labels_of, refused, rows_of

from lftl import rounds
from lftl.store.checkpoint_file import load_checkpoint


@pytest.fixture
def started(r0, own_pool, tmp_path):
    labels = answers_for(rounds.score(r0, pool=own_pool, budget=4).images)
    rounds.adapt(r0, labels, tmp_path / "r1", pool=own_pool)
    return tmp_path / "r1"


def test_a_moved_pool(started, own_pool, tmp_path):
    batch = rounds.score(started)
    moved = own_pool.rename(tmp_path / "moved")
    assert rounds.score(started) == batch == rounds.score(started, pool=moved)
    assert "--pool" in refused("adapt", "--cur", started, "--out", tmp_path / "r2")
    assert rounds.adapt(started, pool=moved).history[-1].labels == 4


def test_a_label_follows_a_rename_and_not_a_replacement(started, own_pool, source_images):
    before = labels_of(load_checkpoint(started))
    renamed, replaced = list(before)[:2]
    (own_pool / renamed).rename(own_pool / "renamed.png")
    original = (own_pool / replaced).read_bytes()
    shutil.copy(next(source_images.glob("*/*.png")), own_pool / replaced)
    adapted = rounds.adapt(started)
    assert labels_of(adapted)["renamed.png"] == before[renamed]
    assert replaced not in adapted.anchors.ids
    assert replaced in rounds.score(adapted, budget=57).images
    (own_pool / replaced).write_bytes(original)
    assert replaced in rounds.adapt(adapted).anchors.ids


def test_a_removed_image_is_not_asked_for_and_an_added_one_can_be(started, own_pool, source_images):
    first = rounds.score(started).images[0]
    (own_pool / first).unlink()
    shutil.copy(next(source_images.glob("*/*.png")), own_pool / "new.png")
    images = rounds.score(started, budget=56).images
    assert first not in images
    assert "new.png" in images


def test_unreadable_images_are_named_and_the_rest_goes_on(r0, own_pool):
    (own_pool / "cut.png").write_bytes(next(own_pool.glob("*/*.png")).read_bytes()[:900])
    (own_pool / "phone.HEIC").write_bytes(b"ftypheic")
    (own_pool / "notes.txt").write_text("stray")
    result = cli("score", "--cur", r0, "--pool", own_pool, "--budget", "100%")
    assert len(rows_of(result.stdout)) == 60
    assert "cut.png" in result.stderr
    assert "phone.HEIC" in result.stderr
    assert "notes.txt" not in result.stderr


def test_a_correction_is_reported(started, caplog):
    image, old = next(iter(labels_of(load_checkpoint(started)).items()))
    new = "bar" if old != "bar" else "disc"
    with caplog.at_level("INFO", "lftl"):
        adapted = rounds.adapt(started, [{image: old}, {image: new}])
    assert labels_of(adapted)[image] == new
    assert f"{image} from {old} to {new}" in caplog.text
