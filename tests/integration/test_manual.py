"""Runs the snippets of the README and the manual, page by page, with small models."""

import json
import re
import shlex
import shutil
import tomllib
from pathlib import Path

import numpy as np
import pytest
import torch
import torchvision
from helpers import CLASSES, TINY, draw_shapes, ok, python, rows_of, running_app
from sklearn.linear_model import LogisticRegression

from lftl import rounds
from lftl.config import recipe_files
from lftl.data.descriptions import read_descriptions
from lftl.store.checkpoint_file import save_checkpoint

ROOT = Path(__file__).parents[2]
PAGES = {page.name: page for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]}
NAMES = dict(zip(CLASSES, ["dog", "horse", "house"], strict=True))
# The rounds whose checkpoints a page takes as given.
GIVEN = {
    "labelling.md": [0, 1],
    "recipes.md": [0],
    "strategies.md": [0],
    "scaling.md": [1],
    "checkpoints.md": [2],
}
BENCHMARKS = {"benchmarks.md", "speed.md"}


def blocks(page):
    return re.findall(r"```(\w*)\n(.*?)```", PAGES[page].read_text(), re.DOTALL)


class Reader:
    """Someone who follows a page in an empty folder, and labels what it asks for."""

    def __init__(self, truth):
        self.truth, self.printed = truth, {}
        self.names = {
            "estimator": LogisticRegression(),
            "pool": np.eye(20),
            "paths": sorted(map(str, Path("new_camera").absolute().iterdir())),
            "ask_for_labels": lambda paths: [truth[Path(path).name] for path in paths],
        }

    def sh(self, text):
        for line in filter(None, text.splitlines()):
            program, *arguments = shlex.split(line, comments=True)
            if program == "torchrun":
                loopback = ("--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0")
                loopback += ("--local-addr=127.0.0.1",)
                arguments.remove("--standalone")
                python("-m", "torch.distributed.run", *loopback, *arguments)
            elif arguments[0] == "label":
                with running_app(*arguments[1:]) as address:
                    assert address.startswith("http://127.0.0.1:")
            elif program != "make":
                assert program == "lftl"
                self.lftl(arguments)

    def lftl(self, arguments):
        arguments, out = (arguments[:-2], arguments[-1]) if ">" in arguments else (arguments, None)
        printed = ok(*arguments, *["--crop", 32] * (arguments[0] == "import"))
        self.printed[arguments[0]] = printed
        if arguments[0] == "score" and "html" in arguments:
            page = Path(arguments[-1])
            batch = json.loads(re.search(r"const batch = (.*);", page.read_text())[1])
            self.answer(page.with_suffix(".csv"), [(i["id"], i["ticket"]) for i in batch["images"]])
        elif arguments[0] == "score" and out:
            self.answer(Path(out), [(row["image"], "") for row in rows_of(printed)])

    def answer(self, path, questions):
        lines = [f"{image},{self.truth[image]},{ticket}" for image, ticket in questions]
        path.write_text("\n".join(["image,label,ticket", *lines]))

    def python(self, text):
        """Each snippet must bring its own imports."""
        exec(text, names := dict(self.names))
        self.last_names = names

    def yaml(self, text):
        Path("recipe.yaml").write_text(text)
        ok("recipe", "recipe.yaml")

    def csv(self, text):
        Path("table.csv").write_text(text)
        assert read_descriptions("table.csv", list(NAMES.values()))

    def toml(self, text):
        assert tomllib.loads(text)["project"]["entry-points"].keys() < {
            "lftl.strategies",
            "lftl.objectives",
        }

    def text(self, _):
        """Sample output."""


@pytest.fixture
def reader(source_images, guide, tmp_path, monkeypatch):
    def read_small(path):
        small = TINY | {"guide": guide, "guide_size": 32, "source_epochs": 1, "steps": 12}
        return read(path) | (small if path.stem == "default" else {})

    read = recipe_files._read
    monkeypatch.setattr(recipe_files, "_read", read_small)
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    monkeypatch.chdir(tmp_path)
    for shape, name in NAMES.items():
        for folder in (f"photos/{name}", f"labelled/{name}", "new_camera"):
            shutil.copytree(source_images / shape, folder, dirs_exist_ok=True)
    draw_shapes(Path("old_camera"), 5, 9, (250, 250, 250), (20, 20, 20))
    torch.manual_seed(0)
    torch.save(torchvision.models.resnet18(num_classes=3).state_dict(), "model.pt")
    Path("classes.txt").write_text("\n".join(NAMES.values()))
    return Reader({file.name: file.parent.name for file in Path("photos").glob("*/*")})


def provide(reader, numbers):
    """The checkpoints of these rounds, and the answers for each next round."""
    checkpoint = rounds.train_source("photos")
    for number in range(max(numbers) + 1):
        if number in numbers:
            save_checkpoint(checkpoint, f"ckpt_r{number}")
        batch = rounds.score(checkpoint, pool="new_camera", budget=3)
        reader.answer(answers := Path(f"round{number + 1}.csv"), [(i, "") for i in batch.images])
        checkpoint = rounds.adapt(checkpoint, answers, pool="new_camera", depth="head")


def follow(page, reader):
    if numbers := GIVEN.get(page):
        provide(reader, numbers)
    for language, text in blocks(page):
        getattr(reader, language)(text)


@pytest.mark.parametrize(
    "page",
    sorted(filter(blocks, PAGES.keys() - BENCHMARKS - {"tutorial.md"})),
)
def test_the_snippets_run(page, reader):
    follow(page, reader)
    written = re.findall(r"--out (\S+)", "".join(t for kind, t in blocks(page) if kind == "sh"))
    assert all(Path(name).exists() for name in written)


def test_the_tutorial_gives_a_better_model(reader):
    follow("tutorial.md", reader)
    original = torch.load("model.pt")["fc.weight"]
    assert not torch.equal(reader.last_names["model"].fc.weight, original)
    predictions = rows_of(reader.printed["predict"])
    right = [row["predicted"] == reader.truth[row["image"]] for row in predictions]
    assert np.mean(right) > rounds.evaluate("ckpt_r0", "labelled").accuracy + 0.3
    status = json.loads(ok("status", "ckpt_r3", "--json"))
    assert (status["labels"], status["audited"]) == (30, 30)


def test_the_benchmarks_start():
    """They take hours, and real images."""
    commands = "".join(text for page in BENCHMARKS for _, text in blocks(page))
    for module in sorted(set(re.findall(r"python -m (\S+)", commands))):
        assert "PART" in python("-m", module, "--help", cwd=ROOT)


@pytest.mark.parametrize("page", sorted(PAGES))
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", PAGES[page].read_text()):
        target = PAGES[page].parent / file if file else PAGES[page]
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]
