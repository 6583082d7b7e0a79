"""Batches out to each labelling tool, and answers back."""

import json
import shutil
import zipfile
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import pytest
from helpers import CLASSES, fill_in, labels_of, ok, refused, rows_of
from hypothesis import given
from hypothesis import strategies as st

from lftl import LftlError, rounds
from lftl.annotation.formats.registry import read_replies, write_batch
from lftl.annotation.questions import Batch, Ticket
from lftl.cache import clear_cache
from lftl.store.checkpoint import OTHER, SKIP
from lftl.store.checkpoint_file import load_checkpoint, save_checkpoint

NO_IMAGES = Batch([], [], [])
FIXTURES = Path(__file__).parents[1] / "fixtures"


def batch_in(form, checkpoint, out):
    """Four picks and an audit image. The first three are open, skipped and of no class."""
    rows = rows_of(
        ok(
            "score",
            "--cur",
            checkpoint,
            "--budget",
            4,
            "--audit",
            1,
            "--format",
            form,
            "--out",
            out,
        )
    )
    images = [row["image"] for row in rows]
    return images, ["", SKIP, OTHER, *(image.split("/")[0] for image in images[3:])]


def check(r1, answers, images, labels):
    adapted = rounds.adapt(r1, answers)
    assert labels_of(adapted) == labels_of(load_checkpoint(r1)) | dict(
        zip(images[1:], labels[1:], strict=True)
    )
    assert adapted.labels.audit.tolist().count(True) == 1
    assert set(adapted.anchors.ids) & set(images) == {images[3]}
    assert set(rounds.score(adapted, budget=50).images) & set(images) == {images[0]}


@pytest.mark.parametrize("zipped", [False, True])
def test_class_folders(r1, tmp_path, zipped):
    images, labels = batch_in("folder", r1, folder := tmp_path / "batch")
    for copy, label in zip(sorted(folder.glob("*.jpg")), labels, strict=True):
        copy.rename(folder / label / copy.name)
    answers = shutil.make_archive(folder, "zip", tmp_path, "batch") if zipped else folder
    check(r1, answers, images, labels)
    assert "never replaces" in refused(
        "score", "--cur", r1, "--format", "folder", "--out", folder, "--force"
    )


@pytest.mark.parametrize("export", ["xml", "zipped xml", "folders", "synsets"])
def test_cvat(r1, tmp_path, export):
    images, labels = batch_in("cvat", r1, task := tmp_path / "task")
    names = [label["name"] for label in json.loads((task / "labels.json").read_text())]
    tagged = list(
        zip(sorted(file.name for file in (task / "images").iterdir()), labels, strict=True)
    )
    tags = "".join(
        f'<image id="{n}" name="{name}">' + f'<tag label="{label}"/>' * bool(label) + "</image>"
        for n, (name, label) in enumerate(reversed(tagged))
    )
    files = {
        "folders": {f"{label or 'no_label'}/{name}": "" for name, label in tagged},
        "synsets": {
            "synsets.txt": "\n".join(names),
            "default.txt": "\n".join(
                f"{name[:-4]} {names.index(label) if label else ''}" for name, label in tagged
            ),
        },
    }.get(export, {"annotations.xml": f"<annotations>{tags}</annotations>"})
    with zipfile.ZipFile(answers := tmp_path / "export.zip", "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    if export == "xml":
        (answers := tmp_path / "annotations.xml").write_text(files["annotations.xml"])
    check(r1, answers, images, labels)


def test_label_studio(r1, tmp_path):
    images, labels = batch_in("label-studio", r1, folder := tmp_path / "batch")
    choices = ElementTree.parse(folder / "config.xml").iter("Choice")
    assert [choice.get("value") for choice in choices] == [*CLASSES, OTHER, SKIP]
    tasks = json.loads((folder / "tasks.json").read_text())
    for task, label in zip(tasks, labels, strict=True):
        result = [{"value": {"choices": [label]}}]
        task["annotations"] = [{"was_cancelled": label == "(skip)", "result": result}] * bool(label)
        task["predictions"] = [{"result": [{"value": {"choices": ["bar"]}}]}]
    (tmp_path / "export.json").write_text(json.dumps(tasks))
    check(r1, tmp_path / "export.json", images, labels)


@pytest.mark.parametrize("name", ["full.json", "min.json", "table.csv"])
def test_real_label_studio_exports(name):
    replies = read_replies(FIXTURES / "label_studio" / name)
    expected = json.loads((FIXTURES / "label_studio" / "expected.json").read_text())
    if name != "full.json":
        del expected["skipped with the button.png"]
    assert {r.image: [r.label, str(r.ticket)] for r in replies if r.label} == expected


def test_csv_with_an_audit_needs_no_cache(r1, tmp_path, cold_cache):
    images, labels = batch_in("csv", r1, file := tmp_path / "batch.csv")
    header, *lines = file.read_text().splitlines()
    filled = [
        ",".join([*line.split(",")[:3], label, line.split(",")[4]])
        for line, label in zip(lines, labels, strict=True)
    ]
    file.write_text("\n".join([header, *filled]))
    clear_cache()
    assert "--force" in refused("score", "--cur", r1, "--out", file)
    check(r1, file, images, labels)


def test_an_answer_does_not_land_on_a_picture_that_replaced_the_one_shown(r0, own_pool, tmp_path):
    file = fill_in(ok("score", "--cur", r0, "--pool", own_pool, "--budget", 2), tmp_path / "1.csv")
    first, second = (row["image"] for row in rows_of(file.read_text()))
    other = next(
        path
        for path in own_pool.glob("*/*")
        if not first.startswith(path.parent.name) and path != own_pool / second
    )
    shutil.move(other, own_pool / first)
    adapted = rounds.adapt(r0, file, pool=own_pool)
    assert adapted.anchors.ids == [second]
    assert rounds.adapt(adapted, file).anchors.ids == [second]  # nor when the file comes again


def test_several_files_after_one_flag(r1, tmp_path):
    image = rounds.score(r1).images[0]
    for name in ("bar", "disc"):
        (tmp_path / f"{name}.csv").write_text(f"image,label\n{image},{name}")
    ok(
        "adapt",
        "--cur",
        r1,
        "--labels",
        tmp_path / "disc.csv",
        tmp_path / "bar.csv",
        "--out",
        tmp_path / "r2",
    )
    assert labels_of(load_checkpoint(tmp_path / "r2"))[image] == "bar"


def test_awkward_class_names_stay_text(r1, tmp_path):
    names, checkpoint = ["../up", "=1+1", '</script><b x="&">'], load_checkpoint(r1)
    save_checkpoint(
        replace(checkpoint, model=replace(checkpoint.model, classes=names)), odd := tmp_path / "odd"
    )
    for form in ("html", "folder", "label-studio"):
        ok("score", "--cur", odd, "--budget", 5, "--format", form, "--out", tmp_path / form)
    ok("report", "--cur", odd, "--out", tmp_path / "report")
    assert sorted(path.name for path in tmp_path.iterdir()) == [
        "folder",
        "html",
        "label-studio",
        "odd",
        "report",
    ]
    assert "<b x" not in (tmp_path / "html").read_text() + (tmp_path / "report").read_text()
    assert [
        c.get("value")
        for c in ElementTree.parse(tmp_path / "label-studio/config.xml").iter("Choice")
    ][:3] == names
    folders = [path for path in (tmp_path / "folder").iterdir() if path.is_dir()]
    for copy, folder in zip(list((tmp_path / "folder").glob("*.jpg")), folders, strict=True):
        copy.rename(folder / copy.name)
    assert {reply.label for reply in read_replies(tmp_path / "folder")} == {*names, OTHER, SKIP}


NAMES = st.text("aB7 .,/%<&\"'=\n猫", min_size=1, max_size=6)
TICKETS = st.builds(Ticket, st.integers(0, 2**64 - 1), st.booleans())
TAGGED = st.lists(st.tuples(NAMES, TICKETS, st.lists(NAMES, max_size=2)), max_size=4)


def replies_in(path):
    return [(reply.image, reply.ticket, reply.label) for reply in read_replies(path)]


@given(TAGGED)
def test_any_label_studio_export_reads_back(tmp_path_factory, tagged):
    full, brief, expected = [], [], []
    for name, ticket, labels in tagged:
        data = {"image": "data:", "file": name, "ticket": str(ticket)}
        results = [{"result": [{"value": {"choices": [label]}}]} for label in labels]
        full.append({"data": data, "annotations": results})
        brief += [data | {"label": label} for label in labels] or [data]
        expected += [(name, ticket, label) for label in labels or [""]]
    path = tmp_path_factory.mktemp("export") / "export.json"
    for tasks in (full, brief):
        path.write_text(json.dumps(tasks, ensure_ascii=False), "utf-8")
        assert replies_in(path) == expected


@given(TAGGED)
def test_any_cvat_export_reads_back(tmp_path_factory, tagged):
    root, expected = ElementTree.Element("annotations"), []
    for stem, ticket, labels in tagged:
        image = ElementTree.SubElement(root, "image", name=(name := f"{stem}-{ticket}.jpg"))
        image.extend([ElementTree.Element("tag", label=label) for label in labels])
        ElementTree.SubElement(image, "box", label="no answer")
        expected += [(name, ticket, label) for label in labels or [""]]
    path = tmp_path_factory.mktemp("export") / "annotations.xml"
    ElementTree.ElementTree(root).write(path, "utf-8")
    assert replies_in(path) == replies_in(path.parent) == expected


@given(st.lists(NAMES | st.sampled_from(["no_label", "@eaDir", ".."]), unique=True, max_size=4))
def test_any_class_gets_a_folder_and_a_choice_that_read_back(tmp_path_factory, classes):
    out = tmp_path_factory.mktemp("batch")
    for form in ("folder", "label-studio"):
        write_batch(form, out / form, NO_IMAGES, classes, force=False)
    for folder in (out / "folder").iterdir():
        (folder / "a.jpg").touch()
    assert {reply.label for reply in read_replies(out / "folder")} == {*classes, OTHER, SKIP}
    choices = ElementTree.parse(out / "label-studio" / "config.xml").iter("Choice")
    assert [choice.get("value") for choice in choices] == [*classes, OTHER, SKIP]


def test_a_class_that_xml_cannot_hold(tmp_path):
    with pytest.raises(LftlError, match="XML cannot hold"):
        write_batch("label-studio", tmp_path / "batch", NO_IMAGES, ["a", "b\x1b"], force=False)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.json", "{}"),
        ("a.json", "[1]"),
        ("a.json", "["),
        ("a.xml", "<View/>"),
        ("a.xml", "<"),
        ("a.zip", "no"),
    ],
)
def test_unknown_exports(r1, tmp_path, name, text):
    (tmp_path / name).write_text(text)
    assert "Export again" in refused(
        "adapt", "--cur", r1, "--labels", tmp_path / name, "--out", tmp_path / "o"
    )


@pytest.mark.parametrize("name", ["csv", "html", "label-studio"])
def test_python_writes_the_batch_that_the_cli_does(r1, tmp_path, name):
    ok("score", "--cur", r1, "--audit", 2, "--format", name, "--out", tmp_path / "cli")
    rounds.score(r1, audit=2, format=name, out=tmp_path / "python")
    inner = "tasks.json" if name == "label-studio" else ""
    assert (tmp_path / "python" / inner).read_bytes() == (tmp_path / "cli" / inner).read_bytes()
