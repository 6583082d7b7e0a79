"""CUDA against the CPU. These skip without a GPU."""

import numpy as np
import pytest
import torch
from helpers import TINY, answers_for, scrambled, training_context

from lftl import LftlError, rounds
from lftl.config.preprocessing import Preprocessing
from lftl.config.settings import Recipe
from lftl.data.pixels import Pixels
from lftl.data.pool import open_pool
from lftl.models.records import restore
from lftl.store.checkpoint_file import load_checkpoint
from lftl.training.devices import choose_runtime
from lftl.training.epochs import StepRows, Training
from lftl.training.inference import outputs_of, prepared
from lftl.training.inputs import ImageInputs
from lftl.training.objectives.base import Position

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
ROWS = np.arange(60)


@pytest.fixture(autouse=True)
def exact_float32():
    with torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False):
        yield


def images(pool, device, precision="float32", side=32):
    pixels = Pixels(open_pool(pool), Preprocessing(side + 4, side))
    return ImageInputs(pixels, choose_runtime(device, precision), distortion=1)


def distance(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


@pytest.mark.parametrize("side", [32, 224])
def test_augmented_batches(pool, side):
    cpu, cuda = (
        images(pool, device, side=side).batch(ROWS, np.random.default_rng(0))
        for device in ("cpu", "cuda")
    )
    assert cuda.is_cuda
    assert torch.allclose(cpu, cuda.cpu(), atol=1e-2)


@pytest.mark.parametrize(
    "name", ["resnet18", "resnet26", "resnext50_32x4d", "mobilenetv2_050", "test_vit"]
)
@pytest.mark.parametrize(
    ("precision", "tolerance"), [("float32", 1e-4), ("float16", 5e-3), ("auto", 0.04)]
)
def test_the_pass(pool, name, precision, tolerance):
    backbone, runtime = scrambled(name).backbone, choose_runtime("cuda", precision)
    with torch.no_grad():
        expected = backbone(images(pool, "cpu").batch(ROWS)).numpy()
    inputs = images(pool, "cuda", precision)
    inputs.pass_batch_size = 16
    assert (
        distance(outputs_of(prepared(backbone, runtime), inputs, ROWS, runtime), expected)
        < tolerance
    )


@pytest.mark.parametrize(
    "settings",
    [
        {"frozen": 0, "distortion": 1},
        {"frozen": 0.5, "joint_batches": False, "pseudo_labels": "centroids"},
        {"frozen": 0, "objective": "shot-plus-plus"},
        {"objective": "sfda2"},
        {"depth": "head", "pseudo_labels": "propagation"},
    ],
)
def test_a_round(paper_r1, settings):
    cpu, cuda = (
        rounds.adapt(paper_r1, device=device, precision="float32", steps=10, lr=1e-3, **settings)
        for device in ("cpu", "cuda")
    )
    assert distance(cuda.pool.logits, cpu.pool.logits) < 0.02
    assert distance(cuda.anchors.features, cpu.anchors.features) < 0.02


@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
def test_a_step_never_waits_for_the_device(r0, pool, precision):
    inputs, runtime = images(pool, "cuda", precision), choose_runtime("cuda", precision)
    network, rng = runtime.place(restore(load_checkpoint(r0).model)), np.random.default_rng(0)
    context = training_context(network, inputs, ROWS[:6], ROWS[:6] % 3, Recipe(), runtime)
    training, bank = Training(context), context.bank
    torch.cuda.set_sync_debug_mode("error")
    try:
        training.step(StepRows(ROWS[:6], ROWS[6:20]), Position(), rng)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert bank.features.is_cuda
    assert bank.features.any()


@pytest.mark.parametrize("precision", ["auto", "float16"])
def test_the_whole_loop(source_images, pool, guide, precision):
    settings = TINY | {
        "guide": guide,
        "guide_size": 32,
        "precision": precision,
        "source_epochs": 16,
    }
    source = rounds.train_source(source_images, device="cuda", **settings)
    assert rounds.evaluate(source, source_images, device="cpu").accuracy > 0.8
    labels = answers_for(rounds.score(source, pool=pool, budget=12, device="cuda").images)
    adapted = rounds.adapt(source, labels, pool=pool, device="cuda", depth="backbone")
    assert rounds.evaluate(adapted).accuracy > 0.6


@pytest.fixture
def little_memory():
    torch.cuda.empty_cache()
    total = torch.cuda.mem_get_info()[1]
    torch.cuda.set_per_process_memory_fraction((torch.cuda.memory_reserved() + 2**28) / total)
    yield
    torch.cuda.set_per_process_memory_fraction(1.0)


def test_a_pass_that_runs_out_of_memory_goes_on(pool, little_memory):
    runtime, sizes = choose_runtime("cuda"), []

    def hungry(batch):
        torch.empty((len(batch), 2**25), dtype=torch.uint8, device="cuda")
        sizes.append(len(batch))
        return batch.flatten(1)

    inputs = images(pool, "cuda")
    assert np.array_equal(
        outputs_of(hungry, inputs, ROWS, runtime), inputs.batch(ROWS).flatten(1).cpu()
    )
    assert max(sizes) < 30


def test_a_step_that_runs_out_of_memory_names_the_remedy(source_images, little_memory):
    large = {"backbone": "resnet18", "resize": 512, "crop": 512, "source_batch_size": 128}
    with pytest.raises(LftlError, match="batch_size"):
        rounds.train_source(source_images, device="cuda", **TINY | large)
