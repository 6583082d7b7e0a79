"""Kills, full disks and rivals."""

import os
import random
import resource
import signal
import sys
import time
from multiprocessing import get_context
from pathlib import Path

import h5py
import pytest
import timm
import torch
from helpers import TINY, fill_in, ok

from lftl import rounds
from lftl.store import savepoints
from lftl.store.checkpoint_file import load_checkpoint
from lftl.store.hdf5 import loaded
from lftl_cli.main import main

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs fork and signals")
KILL_POINTS = int(os.environ.get("LFTL_KILL_POINTS", 1))  # for each command
KILLS = (signal.SIGKILL, signal.SIGKILL, signal.SIGINT) if sys.platform != "win32" else ()


def command(cache, file_limit, *arguments):
    os.environ["LFTL_CACHE"] = str(cache)
    savepoints.SECONDS_BETWEEN_SAVES = 0.2
    if file_limit:
        resource.setrlimit(resource.RLIMIT_FSIZE, (file_limit, file_limit))
    try:
        main([str(argument) for argument in arguments])
    except Exception:
        os._exit(99)  # would have been a traceback


@pytest.fixture(scope="module")
def start():
    """Processes begin with torch loaded, so that a kill falls in the work and not in imports."""
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job would ignore it
    context = get_context("forkserver")
    context.set_forkserver_preload(
        ["lftl.training.adaptation", "lftl.training.passes", "lftl.report", "torch._dynamo"]
    )

    def started(*arguments):
        process = context.Process(target=command, args=arguments)
        process.start()
        return process

    return started


def exit_code(process):
    process.join()
    return process.exitcode


def content(path):
    """What must be the same after a kill. A checkpoint also holds how long its rounds took."""
    if path.is_dir():
        return {p.name: content(p) for p in path.iterdir() if not p.name.startswith(".")}
    if not h5py.is_hdf5(path):
        return path.read_bytes()
    checkpoint = load_checkpoint(path)
    return loaded(checkpoint.model.weights) and (checkpoint.model.id, checkpoint.labels.ids)


@pytest.fixture(scope="module")
def commands(r0, r1, pool, source_images, tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs")
    labels = fill_in(ok("score", "--cur", r1, "--budget", 5), folder / "labels.csv")
    torch.save(timm.create_model("test_resnet", num_classes=3).state_dict(), folder / "w.pt")
    tiny = [f"--set={key}={value}" for key, value in (TINY | {"source_epochs": 2}).items()]
    return {
        "run": ("run", "--cur", r0, "--pool", pool, "--budget", 6, "--rounds", 2),
        "train-source": ("train-source", "--data", source_images, *tiny),
        "adapt": ("adapt", "--cur", r1, "--labels", labels, "--set", "depth=backbone"),
        "score": ("score", "--cur", r0, "--pool", pool, "--budget", 30, "--format", "folder"),
        "import": ("import", "--weights", folder / "w.pt", "--backbone", "test_resnet"),
        "export": ("export", "--cur", r1, "--format", "shot"),
        "report": ("report", "--cur", r1),
    }


@pytest.mark.parametrize(
    "name", ["run", "train-source", "adapt", "score", "import", "export", "report"]
)
def test_a_killed_command_leaves_whole_files_and_finishes_the_same(start, commands, name, tmp_path):
    def run(attempt):
        return start(tmp_path / f"{attempt}-cache", 0, *commands[name], "--out", tmp_path / attempt)

    inputs = {
        path: path.read_bytes()
        for path in commands[name]
        if isinstance(path, Path) and path.is_file()
    }
    unbroken, started = run("unbroken"), time.monotonic()
    assert exit_code(unbroken) == 0
    duration, expected = time.monotonic() - started, content(tmp_path / "unbroken")
    rng = random.Random(name)
    for point in range(KILL_POINTS):
        delay, kill = rng.uniform(0.05, 0.95) * duration, rng.choice(KILLS)
        for attempt in range(10):  # a command may be over before its kill, so try ever sooner
            process, out = run(f"killed{point}-{attempt}"), tmp_path / f"killed{point}-{attempt}"
            process.join(delay / 2**attempt)
            if process.is_alive():
                os.kill(process.pid, kill)
            if exit_code(process):
                break
        assert process.exitcode in (-kill, 1 if kill == signal.SIGINT else None)
        if name == "run" and out.exists():
            assert content(out).items() <= expected.items()
        if name == "run" or not out.exists():
            assert exit_code(run(out.name)) == 0
        assert content(out) == expected
        assert all(path.read_bytes() == before for path, before in inputs.items())


@pytest.mark.parametrize(
    ("name", "room"),
    [("adapt", 1000), ("adapt", 300_000), ("score", 1000), ("export", 9000), ("report", 9000)],
)
def test_a_full_disk(start, commands, tmp_path, name, room):
    command = (*commands[name], "--out", tmp_path / "out" / "file")
    assert exit_code(start(tmp_path / "cache", room, *command)) == 1
    assert not list((tmp_path / "out").iterdir())
    assert exit_code(start(tmp_path / "cache", 0, *command)) == 0


def test_two_commands_on_one_cache_and_one_output(start, paper_r1, tmp_path):
    adapt = ("adapt", "--cur", paper_r1, "--out", tmp_path / "r2")
    rivals = [start(tmp_path / "cache", 0, *adapt, "--seed", seed) for seed in (0, 1)]
    codes = [exit_code(rival) for rival in rivals]
    assert sorted(codes) == [0, 1]
    assert (
        load_checkpoint(tmp_path / "r2").model.id
        == rounds.adapt(paper_r1, seed=codes.index(0)).model.id
    )
