import os
import shutil
from dataclasses import replace
from pathlib import Path

import huggingface_hub.constants
import pytest
import timm
import torch
from helpers import PAPER, TINY, answers_for, draw_shapes
from hypothesis import settings
from timm.models._hub import save_for_hf

from lftl import rounds
from lftl.config.recipe_files import load_recipe
from lftl.store.checkpoint_file import load_checkpoint, save_checkpoint

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def private_cache_and_no_network(tmp_path_factory):
    os.environ["HF_HUB_OFFLINE"] = "1"
    huggingface_hub.constants.HF_HUB_OFFLINE = True  # it has read the variable already
    # Models that this machine has downloaded would be missing on another.
    hub = str(tmp_path_factory.mktemp("hub"))
    os.environ["HF_HUB_CACHE"] = huggingface_hub.constants.HF_HUB_CACHE = hub
    os.environ["LFTL_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="module")
def browser():
    chromium = next(
        filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None
    )
    if not chromium and not os.environ.get("CI"):
        pytest.skip("needs Chromium")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def cold_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("LFTL_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(scope="session")
def source_images(tmp_path_factory):
    return draw_shapes(tmp_path_factory.mktemp("source"), 40, 0, (250, 250, 250), (20, 20, 20))


@pytest.fixture(scope="session")
def pool(tmp_path_factory):
    return draw_shapes(tmp_path_factory.mktemp("pool"), 20, 1, (160, 60, 220), (90, 140, 60))


@pytest.fixture(scope="session")
def guide(tmp_path_factory):
    folder = tmp_path_factory.mktemp("guide")
    torch.manual_seed(0)
    save_for_hf(timm.create_model("test_resnet"), str(folder), safe_serialization=True)
    return folder


@pytest.fixture
def own_pool(pool, tmp_path):
    """A copy that a test may change."""
    return shutil.copytree(pool, tmp_path / "pool")


@pytest.fixture(scope="session")
def r0(guide, tmp_path_factory):
    """A source model with the default recipe. `r1` and `r2` follow it, with 6 and 4 labels.

    It is `train_source(source_images, **TINY)`, stored because each processor trains another.
    """
    path = tmp_path_factory.mktemp("checkpoints") / "ckpt_r0"
    stored = load_checkpoint(Path(__file__).parent / "fixtures/source_model")
    recipe = load_recipe("default", TINY | {"guide": guide, "guide_size": 32})
    save_checkpoint(replace(stored, recipe=recipe), path)
    return path


def next_round(parent, pool, budget):
    path = parent.with_name(f"ckpt_r{int(parent.name[-1]) + 1}")
    labels = answers_for(rounds.score(parent, pool=pool, budget=budget).images)
    rounds.adapt(parent, labels, path, pool=pool)
    return path


@pytest.fixture(scope="session")
def r1(r0, pool):
    return next_round(r0, pool, 6)


@pytest.fixture(scope="session")
def r2(r1):
    return next_round(r1, None, 4)


@pytest.fixture(scope="session")
def paper_r0(r0, tmp_path_factory):
    """The same model with the paper's CAS and VPA."""
    path = tmp_path_factory.mktemp("paper") / "ckpt_r0"
    recipe = rounds.recipe_in_force(r0, recipe="short", **PAPER)
    save_checkpoint(replace(load_checkpoint(r0), recipe=recipe), path)
    return path


@pytest.fixture(scope="session")
def paper_r1(paper_r0, pool):
    return next_round(paper_r0, pool, 6)


@pytest.fixture(scope="session")
def paper_r2(paper_r1):
    return next_round(paper_r1, None, 4)
