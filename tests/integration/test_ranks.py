"""Two real processes under torchrun, over loopback."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import TINY, ok, python, rows_of

from lftl import rounds
from lftl.store.checkpoint_file import load_checkpoint
from lftl.store.hdf5 import loaded

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback interface")
TORCHRUN = ("-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d")
TORCHRUN += ("--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1")


@pytest.fixture(autouse=True)
def loopback(monkeypatch, cold_cache):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")


def test_score_prints_the_same_picks_once(r0, pool, guide):
    score = ("score", "--cur", r0, "--pool", pool, "--budget", 9, "--recipe", "default")
    score += ("--guide", guide, "--set", "guide_size=448")  # so that the pass has many batches
    together = rows_of(python(*TORCHRUN, "-m", "lftl_cli", *score))
    ok("cache", "--clear")
    assert [row["image"] for row in together] == [row["image"] for row in rows_of(ok(*score))]


def test_training_keeps_the_ranks_equal_and_is_as_accurate(source_images, pool, paper_r0, tmp_path):
    script = Path(__file__).with_name("on_ranks.py")
    python(*TORCHRUN, script, source_images, pool, paper_r0, tmp_path, json.dumps(TINY))
    first, second = (np.load(tmp_path / f"rank{rank}.npz") for rank in range(2))
    assert np.array_equal(first["models"], second["models"])
    assert first["models"][0] == load_checkpoint(tmp_path / "taught").model.id
    assert np.array_equal(first["bank"], second["bank"])
    assert first["passed"] == second["passed"] == 30
    assert not np.array_equal(first["trained_on"], second["trained_on"])
    together = load_checkpoint(tmp_path / "r1")
    assert np.array_equal(loaded(together.anchors.features), first["bank"])
    labels = {name: name.split("/")[0] for name in together.labels.ids}
    alone = rounds.adapt(paper_r0, labels, pool=pool, recipe=together.recipe)
    before, after = rounds.evaluate(paper_r0, pool).accuracy, rounds.evaluate(together).accuracy
    assert after > max(before, rounds.evaluate(alone).accuracy - 0.1)
    assert rounds.evaluate(tmp_path / "r0", source_images).accuracy > 0.8


def test_a_mistake_ends_all_ranks(r1):
    command = [sys.executable, *TORCHRUN, "-m", "lftl_cli", "score", "--cur", r1, "--budget", "0"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert result.returncode != 0
    assert result.stderr.count("above zero") == 1
