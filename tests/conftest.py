import os
import shutil

import huggingface_hub.constants
import pytest
import timm
import torch
from helpers import TINY, answers_for, draw_shapes
from hypothesis import settings
from timm.models._hub import save_for_hf

from lftl import rounds

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def private_cache_and_no_network(tmp_path_factory):
    os.environ["HF_HUB_OFFLINE"] = "1"
    huggingface_hub.constants.HF_HUB_OFFLINE = True  # it has read the variable already
    os.environ["LFTL_CACHE"] = str(tmp_path_factory.mktemp("cache"))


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
def r0(source_images, tmp_path_factory):
    path = tmp_path_factory.mktemp("checkpoints") / "ckpt_r0"
    rounds.train_source(source_images, path, recipe="short", **TINY)
    return path


@pytest.fixture(scope="session")
def r1(r0, pool):
    path = r0.with_name("ckpt_r1")
    rounds.adapt(r0, answers_for(rounds.score(r0, pool=pool, budget=6).images), path, pool=pool)
    return path


@pytest.fixture(scope="session")
def r2(r1):
    path = r1.with_name("ckpt_r2")
    rounds.adapt(r1, answers_for(rounds.score(r1, budget=4).images), path)
    return path
