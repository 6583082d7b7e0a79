"""Kills, full disks and rivals."""

import os
import random
import resource
import signal
import sys
import time
from multiprocessing import get_context
from pathlib import Path

import pytest
from helpers import answers_for

from lftl import rounds
from lftl.store.checkpoint_file import load_checkpoint
from lftl.store.hdf5 import loaded
from lftl_cli.main import main

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs fork and signals")
KILL_POINTS = int(os.environ.get("LFTL_KILL_POINTS", 3))


def command(cache, file_limit, *arguments):
    os.environ["LFTL_CACHE"] = str(cache)
    if file_limit:
        resource.setrlimit(resource.RLIMIT_FSIZE, (file_limit, file_limit))
    try:
        main([str(argument) for argument in arguments])
    except Exception:
        os._exit(99)  # would have been a traceback


@pytest.fixture(scope="module")
def start():
    """Processes begin with torch loaded, so that a kill falls in the work and not in imports."""
    context = get_context("forkserver")
    context.set_forkserver_preload(
        ["lftl.training.adaptation", "lftl.training.passes", "torch._dynamo"]
    )

    def started(*arguments):
        process = context.Process(target=command, args=arguments)
        process.start()
        return process

    return started


def exit_code(process):
    process.join()
    return process.exitcode


def test_a_killed_run_leaves_whole_files_and_finishes_the_same(start, r0, pool, tmp_path):
    def run(name):
        options = ("--budget", 9, "--rounds", 3, "--out", tmp_path / name)
        return start(tmp_path / f"{name}-cache", 0, "run", "--cur", r0, "--pool", pool, *options)

    def models(name):
        checkpoints = [load_checkpoint(path) for path in sorted((tmp_path / name).glob("ckpt*"))]
        return [loaded(c.model.weights) and c.model.id for c in checkpoints]

    unbroken, started = run("unbroken"), time.monotonic()
    assert exit_code(unbroken) == 0
    duration, expected, rng = time.monotonic() - started, models("unbroken"), random.Random(0)
    for point in range(KILL_POINTS):
        process = run(name := f"killed{point}")
        process.join(rng.uniform(0.2, 1) * duration)
        if process.is_alive():
            os.kill(process.pid, signal.SIGINT if point % 3 == 2 else signal.SIGKILL)
        process.join()
        assert models(name) == expected[: len(models(name))]
        assert exit_code(run(name)) == 0
        assert models(name) == expected


@pytest.mark.parametrize("room", [1000, 300_000])
def test_a_full_disk(start, r1, tmp_path, room):
    adapt = ("adapt", "--cur", r1, "--out", tmp_path / "out" / "r2")
    assert exit_code(start(tmp_path / "cache", room, *adapt)) == 1
    assert not list((tmp_path / "out").iterdir())
    assert exit_code(start(tmp_path / "cache", 0, *adapt)) == 0


def test_two_commands_on_one_cache_and_one_output(start, r1, tmp_path):
    adapt = ("adapt", "--cur", r1, "--out", tmp_path / "r2")
    rivals = [start(tmp_path / "cache", 0, *adapt, "--seed", seed) for seed in (0, 1)]
    codes = [exit_code(rival) for rival in rivals]
    assert sorted(codes) == [0, 1]
    assert (
        load_checkpoint(tmp_path / "r2").model.id == rounds.adapt(r1, seed=codes.index(0)).model.id
    )


def test_a_checkpoint_of_format_1_opens_and_continues():
    folder = Path(__file__).parent / "fixtures" / "format_1"
    checkpoint = load_checkpoint(folder / "ckpt_r1")
    assert (checkpoint.round, len(checkpoint.labels.ids), len(checkpoint.anchors.ids)) == (1, 5, 3)
    batch = rounds.score(checkpoint, pool=folder / "pool", budget=2)
    adapted = rounds.adapt(checkpoint, answers_for(batch.images), pool=folder / "pool")
    assert (adapted.round, len(adapted.anchors.ids)) == (2, 5)
    assert rounds.evaluate(adapted).n == 1  # the audited image
