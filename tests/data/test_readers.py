"""Label files, image lists and recipes, as people save them."""

import csv
import io
import json
import os
import unicodedata
from pathlib import Path

import numpy as np
import pytest
from helpers import python, rows_of
from hypothesis import given
from hypothesis import strategies as st

from lftl import LftlError
from lftl.annotation.answers import read_answers
from lftl.annotation.identities import KnownImages
from lftl.config.recipe_files import load_recipe
from lftl.config.settings import Recipe
from lftl.data.class_lists import read_class_list
from lftl.data.listing import list_images
from lftl.data.pool import open_pool
from lftl.data.tables import write_table
from lftl.data.truth import Truth


def answers(path, ids=("a/1.jpg", "b 2.jpg", "c.jpg"), classes=("cat", "sea_lion", "007")):
    images = KnownImages({name: row for row, name in enumerate(ids)}, Path("/home/data/pool"))
    return {answer.digest: answer.label for answer in read_answers([path], images, classes).given}


@pytest.mark.parametrize(
    "text",
    [
        "image,score,predicted,label\na/1.jpg,0.1,cat,cat\nb 2.jpg,0.2,cat,sea_lion\nc.jpg,1,,\n",
        "\ufeffImage;Score;Label\r\na/1.jpg;0,1;CAT\r\n;;\r\nb 2.jpg;0,2;Sea Lion \r\n",
        'Round 1\n\nlabel\timage\n"cat"\ta\\1.JPG\nsea_lion\tb 2.jpg\ncat\ta/1.jpg',
        "sep=,\rimage, label\ra/1.jpg, cat\rimage, label\rb 2.jpg, sea_lion",
    ],
)
def test_csv_forms(tmp_path, text):
    (tmp_path / "l.csv").write_bytes(text.encode())
    assert answers(tmp_path / "l.csv") == {0: 0, 1: 1}


def test_a_spreadsheet_may_drop_leading_zeros(tmp_path):
    (tmp_path / "l.csv").write_text("image,label\nc.jpg,7")
    assert answers(tmp_path / "l.csv") == {2: 2}


@pytest.mark.parametrize(
    "image",
    ["1.jpg", "pool/a/1.jpg", "/home/data/pool/a/1.jpg", r"D:\copy\Pool\a\1.JPG", "./a/1.jpg"],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_any_path_that_names_one_image(tmp_path, image, encoding):
    (tmp_path / "l.csv").write_text(f"file_name,label\n{image},7.0", encoding)
    assert answers(tmp_path / "l.csv") == {0: 2}


@pytest.mark.parametrize(
    ("image", "cause"), [("1.jpg", "could be any of"), ("day1/c.jpg", "unknown image")]
)
def test_a_path_that_may_name_another_image(tmp_path, image, cause):
    (tmp_path / "l.csv").write_text(f"image,label\n{image},cat")
    with pytest.raises(LftlError, match=cause):
        answers(tmp_path / "l.csv", ["a/1.jpg", "b/1.jpg", "c.jpg"])


def test_classes_that_a_spreadsheet_makes_alike(tmp_path):
    def read(*labels):
        rows = (f"{row}.jpg,{label}" for row, label in enumerate(labels))
        (tmp_path / "l.csv").write_text("\n".join(["image,label", *rows]))
        return list(answers(tmp_path / "l.csv", ["0.jpg", "1.jpg"], ["1.1", "1.10", "2"]).values())

    assert read("1.1", "1.10") == read("[1.1]", "[1.10]") == [0, 1]
    with pytest.raises(LftlError, match=r"1.1 may be 1.10.*\[1.1\]"):
        read("1.1", "2")


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("bee,1\nant,0", ["ant", "bee"]),
        ("index;name;count\n0;ant;12\n1;bee;40", ["ant", "bee"]),
        ("id,wnid,Class name\n0,n01,ant\n1,n02,bee", ["ant", "bee"]),
        ('0,"ant, red"\n1,bee', ["ant, red", "bee"]),
        ("0 ant, red\n1 bee, wild", ["ant, red", "bee, wild"]),
        ("0 mm\n1 mm\n2 mm", ["0 mm", "1 mm", "2 mm"]),
    ],
)
def test_class_tables(tmp_path, text, names):
    (tmp_path / "classes").write_text(text)
    assert read_class_list(tmp_path / "classes") == names


def test_a_class_list_in_another_encoding(tmp_path):
    (tmp_path / "classes").write_text("mûre\npêche", "cp1252")
    with pytest.raises(LftlError, match="UTF-8"):
        read_class_list(tmp_path / "classes")


def touched(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()
    return folder


def test_a_label_that_names_a_class_beats_its_folder(tmp_path):
    (touched(tmp_path, "1/a.png", "2/b.png") / "l.csv").write_text("1/a.png,3\n2/b.png,7")
    assert Truth(tmp_path / "l.csv").of(["1/a.png", "2/b.png"], "0123456789").tolist() == [3, 7]


def test_splits_are_not_classes(tmp_path):
    with pytest.raises(LftlError, match="parts of a data set"):
        Truth(touched(tmp_path, "Train/0/a.png", "val/0/a.png"))
    assert Truth(touched(tmp_path / "v", "train/a.png", "bus/a.png")).class_names()[1] == "train"


@pytest.mark.parametrize(("name", "kind"), [("pool.TAR", "an archive"), ("day.mp4", "a video")])
def test_containers_are_told_what_they_are(tmp_path, name, kind):
    with pytest.raises(LftlError, match=kind):
        open_pool(touched(tmp_path, name) / name)


def test_every_bad_row_is_named(tmp_path):
    (tmp_path / "l.csv").write_text("image,label\na/1.jpg,catt\nd.jpg,cat\nc.jpg,cat\nc.jpg,007\n")
    with pytest.raises(LftlError) as error:
        answers(tmp_path / "l.csv")
    assert "line 2: unknown class 'catt' (did you mean 'cat'?)" in str(error.value)
    assert "line 3: unknown image 'd.jpg' (did you mean 'c.jpg'?)" in str(error.value)
    assert "line 5: 'c.jpg' is '007' here, but 'cat' at line 4" in str(error.value)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"c.jpg,cat", "no header row"),
        (b"", "no header row"),
        (b"image,predicted,label\nc.jpg,cat,", "no answer"),
        ("image,label".encode("utf-16-le"), "UTF-8"),
        (b"image,label\nc.jpg,,cat", "more cells"),
        (b"image,label,label\nc.jpg,,cat", "two columns"),
    ],
)
def test_unclear_csv(tmp_path, content, cause):
    (tmp_path / "l.csv").write_bytes(content)
    with pytest.raises(LftlError, match=cause):
        answers(tmp_path / "l.csv")


NAMES = st.text("aB7 ,;\"'=+-@é猫\udcff", min_size=1, max_size=6).filter(lambda t: t.strip("' "))


@given(NAMES, NAMES)
def test_any_name_round_trips_and_is_no_formula(tmp_path_factory, stem, label):
    out, path = io.StringIO(), tmp_path_factory.mktemp("csv") / "l.csv"
    write_table(out, ("image", "label"), [(f"{stem}.jpg", label)])
    path.write_text(out.getvalue(), encoding="utf-8", errors="surrogateescape")
    assert answers(path, ["x.jpg", f"{stem}.jpg"], ["x", label]) == {1: 1}
    assert not any(cell.startswith(tuple("=+-@")) for cell in rows_of(out.getvalue())[0].values())


def test_names_that_differ_by_an_apostrophe_stay_apart(tmp_path):
    ids, classes = ["=a.jpg", "=A.jpg", "'=a.jpg"], ["-b", "-B", "'-b"]
    with (tmp_path / "l.csv").open("w") as file:
        write_table(file, ("image", "label"), zip(ids, classes, strict=True))
    assert answers(tmp_path / "l.csv", ids, classes) == {0: 0, 1: 1, 2: 2}


WORDS = st.from_regex(r"[aBé猫=]([aB7 _é猫'=-]{0,4}[aB7é])?", fullmatch=True)
SAVED = st.tuples(st.sampled_from(["utf-8", "utf-8-sig"]), st.sampled_from(["\n", "\r\n", "\r"]))
DIALECTS = st.fixed_dictionaries(
    {
        "delimiter": st.sampled_from(",;\t"),
        "quoting": st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    }
)


def save(path, text, saved):
    path.write_text(text, encoding=saved[0], newline=saved[1])
    return path


def table(rows, dialect):
    csv.writer(out := io.StringIO(), lineterminator="\n", **dialect).writerows(rows)
    return out.getvalue()


@given(st.dictionaries(WORDS, WORDS, min_size=1), DIALECTS, SAVED, st.data())
def test_any_image_list_reads_back(tmp_path_factory, labels, dialect, saved, data):
    folder = tmp_path_factory.mktemp("list")
    labels = {f"{stem}.jpg": label for stem, label in labels.items()}
    (folder / next(iter(labels))).touch()
    columns = data.draw(st.permutations(["path", "label", "note"]))
    cells = [{"path": name, "label": label, "note": "a, b"} for name, label in labels.items()]
    for text in (
        "".join(f"{name} {label}\n" for name, label in labels.items()),
        table(labels.items(), dialect),
        table([columns, *([row[column] for column in columns] for row in cells)], dialect),
    ):
        assert list_images(save(folder / "list", text, saved)).entries == labels


@given(st.lists(WORDS, min_size=2, unique=True), DIALECTS, SAVED, st.data())
def test_any_class_list_reads_back(tmp_path_factory, names, dialect, saved, data):
    path = tmp_path_factory.mktemp("classes") / "classes"
    pairs = data.draw(st.permutations(list(enumerate(names))))
    for text in (
        "\n".join(names),
        "\n".join(names).replace("é", "e\u0301"),
        "\n".join(f"{index} {name}" for index, name in pairs),
        table([("index", "name"), *pairs], dialect),
        json.dumps(names, indent=1, ensure_ascii=False),
        json.dumps({name: index for index, name in pairs}),
    ):
        assert read_class_list(save(path, text, saved)) == names


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("0,cat\n,dog\n2,emu", "index 1"),
        ("1,cat\n2,dog", "index 0"),
        ("0,n01,cat\n1,n02,dog", "column of names"),
        ("index,count\n0,12\n1,40", "column of names"),
        ("0,cat,12\n1,dog,40\n,Total,52", "3 rows, but none with the index 2"),
        ('{"0": ["n01", "cat"], "1": ["n02", "dog"]}', "other than names"),
        ('["cat", ""]', "1 to 1,000 characters"),
        ('["cat", "a\\u0000b"]', "not text"),
    ],
)
def test_unclear_class_lists(tmp_path, text, cause):
    (tmp_path / "classes").write_text(text)
    with pytest.raises(LftlError, match=cause):
        read_class_list(tmp_path / "classes")


SETTINGS = {"lr": st.floats(0, 10), "kappa": st.integers(1, 10**6), "flip": st.booleans()}


@given(
    st.fixed_dictionaries({}, optional=SETTINGS),
    st.sampled_from(["{}: {}", "{}:   '{}'  # why", '"{}": "{}"\n']),
    st.sampled_from([str, str.upper]),
    SAVED,
)
def test_any_recipe_reads_back(tmp_path_factory, values, line, case, saved):
    text = "\n".join(["base: none", *(case(line.format(*pair)) for pair in values.items())])
    path = save(tmp_path_factory.mktemp("recipe") / "r.yaml", text, saved)
    assert load_recipe(path) == Recipe(**values)


def test_accents_under_an_ascii_locale(tmp_path):
    (tmp_path / "é.jpg").touch()
    (tmp_path / "list").write_text("é.jpg 0", "utf-8")
    (tmp_path / "l.csv").write_text("image,label\nÉ.jpg,émeu", "utf-8")
    code = """
from pathlib import Path
from lftl.annotation.answers import read_answers
from lftl.data.pool import open_pool
from lftl.annotation.formats import folders
from lftl.annotation.identities import KnownImages
images, classes = KnownImages({open_pool("list").ids[0]: 7}), ["cat", "\\xe9meu"]
folders.write(Path("batch"), [], classes)
print(*read_answers(["l.csv"], images, classes).given[0][1:])
"""
    locale = {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}
    assert python("-c", code, cwd=tmp_path, env=os.environ | locale) == "7 False 1\n"
    assert (tmp_path / "batch" / "émeu").is_dir()


@given(
    st.text('image,label;\t"\n\r c.jpgcat:[]{}&*0', max_size=60),
    st.sampled_from(["", "image,label\n"]),
)
def test_readers_answer_or_explain(tmp_path_factory, text, header):
    path = tmp_path_factory.mktemp("any") / "file"
    path.write_text(header + text)
    for reader in (answers, list_images, read_class_list, load_recipe):
        try:
            assert reader(path) is not None
        except LftlError as error:
            assert str(path) in str(error)


@pytest.mark.parametrize("line", ["{} {}", "{},{}", "./{}\t{}\r", '"{}";"{}"', "{root}/{} {}\n"])
def test_lists(own_pool, line):
    order = ["disc", "bar", "cross"]
    folder = open_pool(own_pool)
    lines = [line.format(i, order.index(i.split("/")[0]), root=own_pool) for i in folder.ids]
    (own_pool / "list.txt").write_text("\n".join(["path label", *lines]))
    assert open_pool(own_pool / "list.txt").ids == folder.ids
    truth = Truth(own_pool / "list.txt")
    assert truth.class_names() == order
    by_folder = Truth(own_pool).of(folder.ids, sorted(order))
    assert np.array_equal(truth.of(folder.ids, sorted(order)), by_folder)


def test_a_lone_folder_above_the_classes(own_pool):
    assert Truth(own_pool.parent).class_names() == ["bar", "cross", "disc"]


@pytest.mark.parametrize(("listed", "on_disk"), [("NFD", "NFC"), ("NFC", "NFD")])
def test_a_list_from_another_system_finds_accented_files(tmp_path, listed, on_disk):
    (tmp_path / unicodedata.normalize(on_disk, "é.jpg")).touch()
    (tmp_path / "list").write_text(unicodedata.normalize(listed, "é.jpg 0"), "utf-8")
    assert len(open_pool(tmp_path / "list")) == 1


@pytest.mark.parametrize("line", ["{},cat,train", "{}\tcat\t0.9", "{} 3 0.9"])
def test_a_third_column_does_not_become_part_of_the_class(tmp_path, line):
    (tmp_path / "a.jpg").touch()
    (tmp_path / "list").write_text(line.format("a.jpg"))
    with pytest.raises(LftlError, match="further columns"):
        Truth(tmp_path / "list").class_names()
    (tmp_path / "list").write_text("a.jpg tench, Tinca tinca")
    assert Truth(tmp_path / "list").class_names() == ["tench, Tinca tinca"]


def test_a_lists_bare_numbers_are_positions(tmp_path):
    for name in ("my a.jpg", "b.jpg"):
        (tmp_path / name).touch()
    (tmp_path / "list").write_text("my a.jpg 1\nb.jpg 0\n")
    assert Truth(tmp_path / "list").of(["my a.jpg", "b.jpg"], ["z", "y"]).tolist() == [1, 0]


def test_nested_folders_links_and_litter(tmp_path):
    for name in ("a/b/c.JPG", "d.png", ".hidden/e.png", "._d.png", "__MACOSX/d.png", "m.h5"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "a" / "loop").symlink_to(tmp_path)
    assert sorted(list_images(tmp_path).entries) == ["a/b/c.JPG", "d.png"]
