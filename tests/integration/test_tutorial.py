"""Runs the commands of docs/guide.md."""

import json
import re
import shlex
import shutil
from pathlib import Path

import torch
import torchvision
from helpers import CLASSES, ok, rows_of

GUIDE = (Path(__file__).parents[2] / "docs" / "guide.md").read_text()


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", GUIDE, re.DOTALL)


def play_the_colleague(page, truth):
    batch = json.loads(re.search(r"const batch = (.*);", page.read_text())[1])
    lines = [f"{image['id']},{truth[image['id']]},{image['ticket']}" for image in batch["images"]]
    page.with_suffix(".csv").write_text("\n".join(["image,label,ticket", *lines]))


def test_the_guide(source_images, guide, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("new_camera").mkdir()
    truth = {
        Path(shutil.copy(f, "new_camera")).name: f.parent.name for f in source_images.glob("*/*")
    }
    torch.manual_seed(0)
    original = torchvision.models.resnet18(num_classes=3).state_dict()
    torch.save(original, "model.pt")
    Path("classes.txt").write_text("\n".join(CLASSES))

    for line in filter(None, "".join(blocks("sh")).splitlines()):
        _, *arguments = shlex.split(line.partition(" > ")[0])
        if arguments[0] == "import":  # small, and without a download
            arguments += ["--crop", 32, "--guide", guide, "--set", "steps=12"]
        printed = ok(*arguments)
        if arguments[0] == "score":
            play_the_colleague(Path(arguments[-1]), truth)
    exec(blocks("python")[0], loaded := {})

    assert not torch.equal(loaded["model"].fc.weight, original["fc.weight"])
    assert sum(row["predicted"] == truth[row["image"]] for row in rows_of(printed)) > 100
    status = json.loads(ok("status", "ckpt_r3", "--json"))
    assert (status["labels"], status["audited"]) == (60, 30)
