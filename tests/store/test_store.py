import json
import os
import shutil
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np
import pytest
from helpers import CLASSES, answers_for, ok, python, refused, same_weights

from lftl import LftlError, rounds
from lftl.config.recipe_files import load_recipe
from lftl.config.settings import Recipe
from lftl.data.pool import open_pool
from lftl.loop.outputs import outputs_on
from lftl.store.atomic import atomic_path
from lftl.store.cache import RowCache
from lftl.store.cache_folder import cached_files
from lftl.store.checkpoint import NO_CLASS
from lftl.store.checkpoint_file import load_checkpoint, save_checkpoint
from lftl.store.hdf5 import loaded, write_json
from lftl.store.migrations import migrated_settings

FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.fixture
def copy(r2, tmp_path):
    return shutil.copy(r2, tmp_path / "copy")


def test_plain_h5py_reads_a_checkpoint(r2):
    with h5py.File(r2) as file:
        assert file.attrs["lftl_format"] == 2
        assert [name.decode() for name in file["classes"]] == CLASSES
        assert set(file["anchors/ids"]) < set(file["pool/ids"])
        assert file["anchors/features"].shape == (10, 16)
        assert [entry["labels"] for entry in json.loads(file["history"][0])] == [6, 10]
        weights = file["classifier"][()]
        logits = file["pool/features"][()] @ weights[:, :-1].T + weights[:, -1]
        assert np.allclose(logits, file["pool/logits"], atol=1e-4)


def test_round_trip(r2, tmp_path):
    original = load_checkpoint(r2)
    save_checkpoint(original, tmp_path / "again")
    again = load_checkpoint(tmp_path / "again")
    assert same_weights(original, again)
    assert (again.recipe, again.history, again.pool.ids) == (
        original.recipe,
        original.history,
        original.pool.ids,
    )


def test_a_failed_write_leaves_nothing(tmp_path):
    (tmp_path / "kept").write_text("old")
    with (
        pytest.raises(KeyboardInterrupt),
        atomic_path(tmp_path / "kept", overwrite=True) as partial,
    ):
        partial.write_text("half")
        raise KeyboardInterrupt
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("kept", "old")]


def test_the_first_of_two_writers_wins(tmp_path):
    with pytest.raises(LftlError, match="already exists"), atomic_path(tmp_path / "out") as partial:
        partial.write_text("second")
        (tmp_path / "out").write_text("first")
    assert (tmp_path / "out").read_text() == "first"


def test_truncated(copy):
    copy.write_bytes(copy.read_bytes()[:50_000])
    assert "damaged" in refused("score", "--cur", copy)


def test_one_flipped_bit(copy):
    with h5py.File(copy) as file:
        offset = file["pool/logits"].id.get_chunk_info(0).byte_offset
    content = bytearray(copy.read_bytes())
    content[offset + 9] ^= 1
    copy.write_bytes(content)
    assert "damaged" in refused("score", "--cur", copy)


def test_newer_format(copy):
    with h5py.File(copy, "r+") as file:
        file.attrs["lftl_format"] = 99
    assert "Upgrade" in refused("score", "--cur", copy)


@pytest.mark.parametrize("kind", ["link", "external", "virtual", "huge"])
def test_data_from_outside_the_file_is_refused(copy, r2, kind):
    with h5py.File(copy, "r+") as file:
        del file["pool/logits"]
        if kind == "link":
            file["pool/logits"] = h5py.ExternalLink(str(r2), "pool/logits")
        elif kind == "external":
            file.create_dataset("pool/logits", (60, 3), "f4", external=[(str(r2), 0, 720)])
        elif kind == "virtual":
            layout = h5py.VirtualLayout((60, 3), "f4")
            layout[:] = h5py.VirtualSource(str(r2), "pool/logits", (60, 3))
            file.create_virtual_dataset("pool/logits", layout)
        else:
            file.create_dataset("pool/logits", (10**12, 3), "f4", chunks=(256, 3))
    assert "pool/logits" in refused("score", "--cur", copy)


KEYS = np.arange(10, 30, dtype=np.uint64)
VALUES = np.arange(20_000.0).reshape(20, 1000)


@pytest.mark.parametrize("damage", ["none", "delete", "truncate", "flip"])
def test_cache_recomputes_only_what_is_lost(cold_cache, damage):
    RowCache("test").add([(KEYS, VALUES)])
    reader, (shard,), computed = RowCache("test"), cached_files(), []
    content = bytearray(shard.read_bytes())
    content[len(content) // 2] ^= damage == "flip"
    shard.write_bytes(content[:100] if damage == "truncate" else content)
    if damage == "delete":
        shutil.rmtree(cold_cache)
    rows = reader.take(KEYS[::-1], lambda at: computed.append(at) or VALUES[::-1][at])
    assert np.array_equal(rows, VALUES[::-1])
    assert len(computed) == (damage != "none")


def test_cache_keeps_to_its_limit(cold_cache, monkeypatch):
    monkeypatch.setenv("LFTL_CACHE_GB", "0.0005")
    for producer in range(4):
        RowCache("test", producer).add([(KEYS, VALUES)])
    assert sum(cached_files().values()) < 500_000
    assert RowCache("test", 3).holds(KEYS).all()
    assert not RowCache("test", 0).holds(KEYS).any()


def test_clearing_the_cache_spares_other_files(cold_cache):
    RowCache("pixels").add([(KEYS, VALUES)])
    (cold_cache / "mine.txt").write_text("kept")
    assert "pixels" in ok("cache")
    ok("cache", "--clear")
    assert [path.name for path in cold_cache.iterdir()] == ["mine.txt"]


def test_a_checkpoint_of_format_1_opens_and_continues():
    folder = FIXTURES / "format_1"
    checkpoint = load_checkpoint(folder / "ckpt_r1")
    assert (checkpoint.round, len(checkpoint.labels.ids), len(checkpoint.anchors.ids)) == (1, 5, 3)
    batch = rounds.score(checkpoint, pool=folder / "pool", budget=2)
    adapted = rounds.adapt(checkpoint, answers_for(batch.images), pool=folder / "pool")
    assert (adapted.round, len(adapted.anchors.ids)) == (2, 5)
    assert rounds.evaluate(adapted).n == 1  # the audited image


@pytest.mark.parametrize(
    "change", [{"bottleneck": 10**7}, {"bottleneck": 10**13}, {"backbone": "resnet200"}]
)
def test_a_small_file_cannot_name_a_huge_network(copy, change):
    with h5py.File(copy, "r+") as file:
        description = json.loads(file.pop("model")[0])
        description["architecture"] |= change
        write_json(file, "model", description)
    message = refused("export", "--cur", copy, "--out", copy.with_name("out"))
    assert "far more weights" in message or "allocate" in message


def test_accented_classes_are_stored_under_an_ascii_locale(tmp_path):
    write = "import h5py, lftl.store.hdf5 as s; s.write_names(h5py.File('f', 'w'), 'n', ['\\xe9'])"
    python("-X", "utf8=0", "-c", write, cwd=tmp_path, env=os.environ | {"LC_ALL": "C"})
    with h5py.File(tmp_path / "f") as file:
        assert file["n"][0].decode() == "é"


def test_a_write_clears_what_a_killed_one_left(tmp_path):
    killed = atomic_path(tmp_path / "out[1]")
    killed.__enter__().write_text("half")
    with atomic_path(tmp_path / "out[1]") as partial:
        partial.write_text("whole")
    assert [path.name for path in tmp_path.iterdir()] == ["out[1]"]


@pytest.mark.parametrize("width", [1, 3, 20_000])
def test_cache_gives_any_rows_in_any_order(cold_cache, monkeypatch, width):
    monkeypatch.setattr("lftl.store.cache._READ_BYTES", 100_000)
    rng, cache = np.random.default_rng(0), RowCache("test")
    keys, values = rng.integers(2**64, size=90, dtype=np.uint64), rng.random((90, width))
    cache.add([(keys[:40], values[:40] + 1)])
    for rows in (slice(40), slice(40, 80)):  # later rows win
        cache.add([(keys[rows], values[rows])])
    for rows in (np.arange(90), np.array([0, 0, 2]), *rng.integers(90, size=(10, 25))):
        taken = cache.take(keys[rows], lambda at, rows=rows: -values[rows[at]])
        assert np.array_equal(taken, np.where(rows[:, None] < 80, 1, -1) * values[rows])


def test_pixels_leave_room_and_give_way_to_outputs(cold_cache, monkeypatch):
    monkeypatch.setenv("LFTL_CACHE_GB", "0.0007")  # four shards
    pixels, outputs = RowCache("pixels"), RowCache("outputs")
    for shard in range(4):
        pixels.add([(KEYS + 100 * shard, VALUES)])
    assert (pixels.full, len(cached_files())) == (True, 3)
    for shard in range(2):
        outputs.add([(KEYS + 100 * shard, VALUES)])
    assert (outputs.full, len(cached_files())) == (False, 4)


def test_stored_rows_are_read_in_any_order(r2, monkeypatch):
    monkeypatch.setattr("lftl.store.hdf5._STRETCH_BYTES", 200)
    features = load_checkpoint(r2).pool.features
    for rows in (np.arange(0), np.array([59, 3, 3, 0, 17])):
        assert np.array_equal(features.take(rows), features.read()[rows])


def test_format_1_opens_whole_and_goes_on_with_todays_default():
    path, pool = FIXTURES / "format_1" / "ckpt_r1", FIXTURES / "format_1" / "pool"
    checkpoint = load_checkpoint(path)
    with h5py.File(path, locking=False) as file:
        weights, stored = loaded(checkpoint.model.weights), json.loads(file["recipe"][0])
        assert all(np.array_equal(weights[name], file["weights"][name]) for name in file["weights"])
        assert np.array_equal(checkpoint.anchors.features, file["anchors/features"])
        given = file["labels/classes"][()].tolist()
        assert -1 in given  # a skip, which meant that no class fits
        assert checkpoint.labels.classes.tolist() == [NO_CLASS if c < 0 else c for c in given]
        fresh = outputs_on(replace(checkpoint, pool=None), open_pool(pool), Recipe(), "cpu")
        assert np.allclose(fresh.logits, file["pool/logits"], atol=0.1)
    own = ("backbone", "backbone_weights", "bottleneck", "resize", "crop", "guide", "guide_size")
    own += ("epochs", "mixup_alpha", *(key for key in stored if key.startswith("source_")))
    assert checkpoint.recipe == load_recipe("default").updated({key: stored[key] for key in own})


def test_format_1_keeps_a_papers_recipe_and_a_chosen_guide():
    with h5py.File(FIXTURES / "format_1" / "ckpt_r1") as file:
        stored = json.loads(file["recipe"][0])

    def migrated(**changes):
        return Recipe().updated(migrated_settings(stored | changes, 1))

    paper = migrated(pseudo_labels="none")
    assert (paper.optimiser, paper.lr, paper.beta_vpa, paper.warm_up_epochs) == ("sgd", 0.01, 1, 0)
    assert migrated(guide="vit_small_patch14_dinov2.lvd142m").guide == load_recipe("default").guide
    assert migrated(guide="my/guide").guide == "my/guide"


def test_a_checkpoint_of_format_2_opens_and_continues():
    checkpoint = load_checkpoint(FIXTURES / "format_2" / "ckpt_r2")
    assert checkpoint.descriptions == {"disc": "a filled circle"}
    assert checkpoint.history[-1].trust.keys() == {"consensus", "model", "renormalised"}
    adapted = rounds.adapt(checkpoint, pool=FIXTURES / "format_1" / "pool")
    assert (adapted.round, adapted.descriptions) == (3, checkpoint.descriptions)
    assert np.array_equal(loaded(adapted.pool.source_logits), loaded(checkpoint.pool.source_logits))


def test_a_folder_that_another_command_removes_is_passed_over(cold_cache, monkeypatch):
    kept, doomed = RowCache("kept"), RowCache("doomed")
    for cache in (kept, doomed):
        cache.add([(np.arange(2, dtype=np.uint64), np.ones((2, 3)))])
    real = os.scandir

    def scandir(path):
        if str(path).rstrip("/") == str(doomed.folder):
            raise FileNotFoundError(path)
        return real(path)

    monkeypatch.setattr(os, "scandir", scandir)
    assert [file.parent for file in cached_files()] == [kept.folder]
    doomed.refresh()
    assert not doomed.holds(np.arange(2, dtype=np.uint64)).any()
