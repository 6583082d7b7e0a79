import json
import shutil

import h5py
import numpy as np
import pytest
from helpers import CLASSES, ok, refused, same_weights

from lftl import LftlError
from lftl.store.atomic import atomic_path
from lftl.store.cache import RowCache
from lftl.store.cache_folder import cached_files
from lftl.store.checkpoint_file import load_checkpoint, save_checkpoint


@pytest.fixture
def copy(r2, tmp_path):
    return shutil.copy(r2, tmp_path / "copy")


def test_plain_h5py_reads_a_checkpoint(r2):
    with h5py.File(r2) as file:
        assert file.attrs["lftl_format"] == 1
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
