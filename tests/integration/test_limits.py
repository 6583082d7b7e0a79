"""Files from other people are refused briefly past the limits, and large honest ones are read."""

import os
import shutil
import struct
import sys
import tracemalloc
import zipfile
import zlib
from dataclasses import replace

import h5py
import numpy as np
import pytest
from helpers import python

from lftl import LftlError
from lftl.annotation.answers import read_answers
from lftl.annotation.formats import trees
from lftl.annotation.identities import KnownImages
from lftl.annotation.questions import Ticket
from lftl.config.recipe_files import load_recipe
from lftl.data import archives, class_lists, listing, tables
from lftl.data.truth import Truth
from lftl.evaluation import plots
from lftl.evaluation.metrics import measure
from lftl.loop.outputs import predictions_by_round
from lftl.store import hdf5
from lftl.store.checkpoint_file import load_checkpoint
from lftl.utils.limits import MAX_CLASSES, MAX_EXPORT_BYTES, MAX_ROWS, MAX_TEXT_BYTES

CAPPED = """
import resource, sys
from pathlib import Path
from lftl.annotation.answers import read_answers
from lftl.data.class_lists import read_class_list
from lftl.data.decode import read_rgb
from lftl.data.image_files import DECODE_ERRORS
from lftl.annotation.identities import KnownImages
from lftl.data.truth import Truth
from lftl.config.recipe_files import load_recipe

readers = {
    "labels": lambda path: len(read_answers([path], KnownImages({"a.jpg": 0}), "xy").given),
    "list": lambda path: len(Truth(path).class_names()),
    "classes": lambda path: len(read_class_list(path)),
    "recipe": load_recipe,
    "image": lambda path: read_rgb(path, 8),
}
in_use = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (in_use + 200_000_000,) * 2)
for path in map(Path, sys.argv[1:]):
    try:
        print(repr(readers[path.stem.split("-")[0]](path)))
    except DECODE_ERRORS as error:  # LftlError is one
        print(repr(error))
"""
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="caps the address space")


def with_200_mb(folder, names):
    """What reading each file gives. The start of its name says as what."""
    results = python("-c", CAPPED, *names, cwd=folder).splitlines()
    return dict(zip(names, results, strict=True))


def answers(path):
    return read_answers([path], KnownImages({"a.jpg": 0}), ["x", "y"]).given


def zipped(path, files, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(path, "w", method) as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return path


def png_header(side):
    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    size = struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR" + size) + chunk(b"IDAT")


@on_linux
def test_refusals_need_little_memory(tmp_path):
    laughs = "".join(f"k{n}: &k{n} [{f'*k{n - 1},' * 9}]\n" for n in range(1, 30))
    texts = {
        "labels-rows.csv": ("image,label\n" + "\n" * MAX_ROWS, "10,000,000 lines"),
        "labels-bad.csv": ("image,label\n" + "b.jpg,z\n" * 10**6, "the first 100"),
        "labels-long.csv": ("image,label\na.jpg," + "ﷺ" * 10**6, "unknown class"),
        "labels-values.json": ("[" + "{}," * (MAX_ROWS // 2), "10,000,000 values"),
        "labels-deep.json": ("[" * 10**6, "RecursionError"),
        "labels-values.xml": ("<a>" * (MAX_ROWS + 1), "10,000,000 values"),
        "list-rows": ("\n" * (MAX_ROWS + 1), "10,000,000 lines"),
        "list-bad": ("a.jpg 0\n" + "no\n" * 10**6, "the first 100"),
        "list-spaces": ("a.jpg" + " " * 10**5 + '"x"' * 10**4, "line 1"),
        "list-classes": ("".join(f"{n}.jpg {n}\n" for n in range(MAX_CLASSES + 1)), "000 classes"),
        "classes-many": ("".join(f"c{n}\n" for n in range(MAX_CLASSES + 1)), "100,000 classes"),
        "recipe-aliases": (f"k0: &k0 x\n{laughs}", "one plain value"),
        "recipe-keys": ("".join(f"k{n}: 1\n" for n in range(1000)), "200 settings"),
        "recipe-base": ("base: list-rows", "100,000 bytes"),
    }
    for name, (text, _) in texts.items():
        (tmp_path / name).write_text(text, "utf-8")
    (tmp_path / "0.jpg").touch()
    (tmp_path / "image.png").write_bytes(png_header(13_100))
    with (tmp_path / "labels-huge.csv").open("wb") as file:
        file.truncate(MAX_TEXT_BYTES + 1)
    with (tmp_path / "labels-index.zip").open("wb") as file:
        file.seek(size := archives.MAX_ARCHIVE_INDEX_BYTES + 1)
        file.write(struct.pack("<4s4H2LH", b"PK\5\6", 0, 0, 1, 1, size, 0, 0))
    with zipfile.ZipFile(tmp_path / "labels-texts.zip", "w") as archive:
        for name in ("synsets.txt", "a.txt", "b.txt"):
            archive.writestr(name, "")
            archive.getinfo(name).file_size = MAX_EXPORT_BYTES // 2
    causes = {name: cause for name, (_, cause) in texts.items()} | {
        "image.png": "170,000,000 pixels",
        "labels-huge.csv": "1,000,000,000 bytes",
        "labels-index.zip": "200,000,000 bytes",
        "labels-texts.zip": "500,000,000 bytes",
    }
    for name, message in with_200_mb(tmp_path, causes).items():
        assert causes[name] in message, name
        assert len(message) < 10_000, name


@on_linux
def test_large_honest_files_need_little_memory(tmp_path):
    (tmp_path / "0").mkdir()
    (tmp_path / "0" / "0.jpg").touch()
    (tmp_path / "list").write_text(
        "".join(f"{n % 1000}/{n}.jpg {n % 1000}\n" for n in range(10**5))
    )
    (tmp_path / "labels").write_text("image,label\n" + "a.jpg,x\n" * 10**5)
    (tmp_path / "classes").write_text("".join(f"c{n}\n" for n in range(MAX_CLASSES)))
    expected = {"list": "1000", "labels": "100000", "classes": "100000"}
    assert with_200_mb(tmp_path, expected) == expected


def test_no_table_of_classes_by_classes_or_by_images():
    classes, truth = [str(n) for n in range(MAX_CLASSES)], np.arange(500_000) % MAX_CLASSES
    predicted = np.where(truth == 7, 8, truth)
    tracemalloc.start()
    result = measure(predicted, truth, truth < 0, classes)
    assert plots.confusion_matrix(truth, predicted, classes) is None
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (result.per_class["7"], result.per_class["8"], result.confusion["7"]) == (0, 1, {"8": 5})
    assert peak < 1000 * MAX_CLASSES


def test_predictions_are_read_without_holding_all_logits(r1, tmp_path, monkeypatch):
    monkeypatch.setattr(hdf5, "_PART_VALUES", 60_000)
    checkpoint, expected = load_checkpoint(r1), np.arange(60_000) % 100
    logits = np.eye(100, dtype=np.float32)[expected]
    with h5py.File(shutil.copy(r1, tmp_path / "wide"), "a") as file:
        file["wide"] = logits
    stored = hdf5.InCheckpoint(tmp_path / "wide", checkpoint.model.id, "wide")
    tracemalloc.start()
    found = predictions_by_round(replace(checkpoint.pool, logits=stored, past_predictions=None))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert found[:, 0].tolist() == expected.tolist()
    assert peak < logits.nbytes / 10


@pytest.mark.parametrize(
    ("module", "limit", "count", "read"),
    [
        (listing, "MAX_ROWS", 3, lambda folder: listing.list_images(folder).entries),
        (class_lists, "MAX_CLASSES", 3, lambda folder: Truth(folder).class_names()),
        (trees, "MAX_ROWS", 5, lambda folder: trees.Folder(folder).names),
        (archives, "MAX_ARCHIVE_FILES", 1, lambda folder: answers(folder / "l.zip")),
        (tables, "MAX_CELLS", 2, lambda folder: answers(folder / "l.csv")),
    ],
)
def test_limits_that_are_too_large_to_reach_here(tmp_path, monkeypatch, module, limit, count, read):
    for name in "abc":
        (tmp_path / name).mkdir()
        (tmp_path / name / "a.jpg").touch()
    (tmp_path / "l.csv").write_text("image,label\na.jpg,x")
    zipped(tmp_path / "l.zip", {"x/a.jpg": ""})
    monkeypatch.setattr(module, limit, count)
    assert read(tmp_path)
    monkeypatch.setattr(module, limit, count - 1)
    with pytest.raises(LftlError, match=f"over the limit of {count - 1} "):
        read(tmp_path)


@pytest.mark.parametrize("entity", ['"x"', 'SYSTEM "private.txt"'])
def test_xml_entities_are_never_expanded(tmp_path, entity):
    (tmp_path / "l.xml").write_text(
        f"<!DOCTYPE annotations [<!ENTITY e {entity}>]>"
        '<annotations>&e;<image name="a.jpg"><tag label="x"/></image></annotations>'
    )
    with pytest.raises(LftlError, match="DOCTYPE"):
        answers(tmp_path / "l.xml")


def test_a_zip_is_never_unpacked(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    files = {"x/a.jpg": "", "x/../../b.jpg": "", f"{tmp_path}/c.txt": ""}
    assert [answer.image for answer in answers(zipped(tmp_path / "l.zip", files))] == ["a.jpg"]
    assert [path.name for path in tmp_path.iterdir()] == ["l.zip"]
    assert not (tmp_path.parent / "b.jpg").exists()


def test_a_zip_method_that_inflates_without_bound(tmp_path):
    with pytest.raises(LftlError, match="unzipped folder"):
        answers(zipped(tmp_path / "l.zip", {"annotations.xml": "<a/>"}, zipfile.ZIP_BZIP2))


@pytest.mark.parametrize("make", [lambda path: path.symlink_to("../private.txt"), os.mkfifo])
def test_a_folder_of_answers_reads_only_its_own_files(tmp_path, make):
    (tmp_path / "private.txt").write_text("x")
    (folder := tmp_path / "answers").mkdir()
    (folder / "default.txt").write_text("a.jpg 0")
    make(folder / "synsets.txt")
    with pytest.raises(LftlError, match="Put the file itself there"):
        answers(folder)


def test_a_label_files_path_is_only_a_name(tmp_path):
    (tmp_path / "b.jpg").touch()
    (tmp_path / "l.csv").write_text(f"image,label\n{tmp_path}/b.jpg,x")
    with pytest.raises(LftlError, match="unknown image"):
        answers(tmp_path / "l.csv")


@pytest.mark.parametrize("name", ["b" * 1000, "b\\u0000c", "\\ud800"], ids=["long", "nul", "half"])
def test_a_name_that_would_spoil_the_checkpoint_gives_way_to_its_ticket(tmp_path, name):
    ticket = Ticket(5, False)
    (tmp_path / "l.json").write_text(f'[{{"image": "{name}", "ticket": "{ticket}", "label": "x"}}]')
    assert answers(tmp_path / "l.json") == [(str(ticket), 5, False, 0)]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("lr: !!python/object/apply:os.getpid []", "one plain value"),
        ("base: ~nobody-here/r.yaml", "no recipe"),
        ("base: r.yaml", "its own base"),
    ],
)
def test_a_recipe_is_only_data(tmp_path, text, cause):
    (tmp_path / "r.yaml").write_text(text)
    with pytest.raises(LftlError, match=cause):
        load_recipe(tmp_path / "r.yaml")
