from types import SimpleNamespace

import numpy as np
import pytest
import timm
import torch
from helpers import TINY, answers_for, changed_parameters, scrambled
from safetensors.torch import save_file
from torchvision.models import get_model

from lftl import LftlError, rounds
from lftl.config.preprocessing import Preprocessing
from lftl.data.pixels import Pixels
from lftl.data.pool import open_pool
from lftl.data.samples import pool_of_samples
from lftl.models import frozen as frozen_module
from lftl.models.network import WeightNormLinear
from lftl.models.split import hold_early_layers, split
from lftl.training.devices import choose_runtime
from lftl.training.inference import infer, outputs_of, prepared
from lftl.training.inputs import ImageInputs
from lftl.training.source import validation_split

BACKBONES = ["test_resnet", "vit_tiny_patch16_224", "test_convnext", "test_efficientnet"]


@pytest.mark.parametrize("name", BACKBONES)
@pytest.mark.parametrize("frozen", [0.5, 0.75, 1])
def test_trunk_and_tail_make_the_network(name, frozen):
    network, images = scrambled(name), torch.randn(2, 3, 32, 32)
    trunk, tail = split(network, frozen)
    assert torch.equal(tail(trunk(images))[1], network(images)[1])
    assert not set(trunk.parameters()) & set(tail.parameters())
    assert set(trunk.parameters()) | set(tail.parameters()) == set(network.parameters())


def test_held_layers():
    backbone = scrambled("resnet18").backbone
    hold_early_layers(backbone, 0.25)
    held = {name.split(".")[0] for name, p in backbone.named_parameters() if not p.requires_grad}
    assert held == {"conv1", "bn1", "layer1"}


def test_a_backbone_that_cannot_be_traced_is_trained_whole():
    network = scrambled("test_vit")  # its forward branches on the image's size
    assert split(network, 0.5) == (None, network)


@pytest.mark.parametrize("name", [*BACKBONES, "resnet18", "resnet26"])
@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 1e-5), ("auto", 0.03)])
def test_the_tuned_pass_matches_the_plain_one(name, precision, tolerance):
    backbone, runtime = scrambled(name).backbone, choose_runtime("cpu", precision)
    images = torch.randn(3, 3, 32, 32).contiguous(memory_format=torch.channels_last)
    with torch.no_grad():
        expected, tuned = backbone(images), prepared(backbone, runtime)(images.to(runtime.dtype))
    assert (tuned - expected).norm() < tolerance * expected.norm()


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")
@pytest.mark.parametrize("name", ["resnet18", "mobilenet_v2", "ghostnet_050", "repvit_m0_9"])
def test_fused_kernels_give_the_plain_outputs(name, monkeypatch):
    """In float32, so that a processor without bfloat16 runs them too."""
    monkeypatch.setattr(frozen_module, "_has_fused_kernel", lambda *_: True)
    backbone = scrambled(name).backbone if timm.is_model(name) else get_model(name).features.eval()
    images = torch.randn(3, 3, 64, 64).contiguous(memory_format=torch.channels_last)
    fused = frozen_module.frozen_copy(backbone, torch.float32, images.device)
    assert any(name.startswith("fused_") for name, _ in fused.named_children())
    with torch.no_grad():
        assert (fused(images) - backbone(images)).norm() < 1e-4 * backbone(images).norm()


def test_the_head_gives_an_image_the_same_outputs_in_any_batch():
    head, runtime = scrambled("test_resnet").head(), choose_runtime("cpu", "float32")
    pooled = torch.randn(40, head.neck.bottleneck.in_features)
    inputs = SimpleNamespace(prepare=len, pass_batch_size=40, batch=pooled.__getitem__)
    alone = [infer(head, inputs, np.array([row]), runtime)[1] for row in range(40)]
    assert np.array_equal(np.vstack(alone), infer(head, inputs, np.arange(40), runtime)[1])


@pytest.mark.parametrize("broken", [torch.nn.Flatten(), torch.nn.Linear(1, 1)])
def test_a_tuned_pass_that_fails_or_differs_is_not_used(broken, monkeypatch):
    monkeypatch.setattr("lftl.training.inference.frozen_copy", lambda *_: broken)
    backbone, images = scrambled("test_resnet").backbone, torch.randn(3, 3, 32, 32)
    forward = prepared(backbone, choose_runtime("cpu", "float32"))
    torch.testing.assert_close(forward(images), backbone(images))


@pytest.mark.parametrize("name", BACKBONES[1:])
def test_other_backbones_learn_in_a_round(source_images, pool, name):
    settings = TINY | {"backbone": name, "source_epochs": 1, "guide": "none"}
    source = rounds.train_source(source_images, **settings)
    labels = answers_for(f"{file.parent.name}/{file.name}" for file in pool.glob("*/*"))
    steps = {"depth": "backbone", "head_epochs": 0, "schedule": "steps", "steps": 20}
    adapted = rounds.adapt(source, labels, pool=pool, labelled_batch_size=12, **steps)
    assert any(name.startswith("backbone") for name in changed_parameters(source, adapted))
    errors = [1 - rounds.evaluate(checkpoint, pool).accuracy for checkpoint in (source, adapted)]
    assert errors[1] < 0.8 * errors[0]


def test_a_new_classifier_starts_as_shots_does():
    lengths = WeightNormLinear(256, 31).weight_g
    assert lengths.mean().item() == pytest.approx(3**-0.5, abs=0.02)


@pytest.mark.parametrize("by_file_name", [False, True])
def test_backbone_from_a_local_file(source_images, tmp_path, by_file_name):
    weights, file = (
        timm.create_model("test_resnet").state_dict(),
        tmp_path / "test_resnet.safetensors",
    )
    save_file(weights, file)
    settings = {"backbone" if by_file_name else "backbone_weights": file, "source_lr": 0}
    trained = rounds.train_source(source_images, **TINY | settings | {"source_epochs": 1})
    assert np.array_equal(
        trained.model.weights["backbone.conv1.0.weight"], weights["conv1.0.weight"]
    )


def test_validation_split_never_takes_a_classs_last_image():
    targets = np.array([0] * 97 + [1, 2, 3])
    training, validation = validation_split(targets, 0.9, np.random.default_rng(0))
    assert len(validation) == 90
    assert sorted([*training, *validation]) == list(range(100))
    assert set(targets[training]) == {0, 1, 2, 3}


@pytest.mark.parametrize(
    "error", [torch.OutOfMemoryError(), RuntimeError("MPS backend out of memory (MPS allocated")]
)
def test_a_pass_that_runs_out_of_memory_goes_on_with_smaller_batches(pool, error):
    runtime, rows, room = choose_runtime("cpu", "float32"), np.arange(60), 7
    inputs = ImageInputs(Pixels(open_pool(pool), Preprocessing(8, 8)), runtime)

    def forward(batch):
        if len(batch) > room:
            raise error
        return batch.flatten(1)

    assert np.array_equal(outputs_of(forward, inputs, rows, runtime), inputs.batch(rows).flatten(1))
    room = 0
    with pytest.raises(LftlError, match="--device cpu"):
        outputs_of(forward, inputs, rows, runtime)


def test_distortion_repeats_the_border():
    images = np.full((8, 20, 30, 3), 200, np.uint8)
    pixels = Pixels(pool_of_samples(images), Preprocessing((16, 24), (16, 24)))
    inputs = ImageInputs(pixels, choose_runtime("cpu", "float32"), distortion=3)
    rows = np.arange(len(inputs))
    assert torch.allclose(
        inputs.batch(rows, np.random.default_rng(0)), inputs.batch(rows), atol=1e-4
    )
