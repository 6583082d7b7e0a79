"""Inputs for timing: pictures that compress like photos, random weights, and stored outputs."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import timm
import torch
from timm.models._hub import save_for_hf

from benchmarks.speed.pictures import draw
from lftl.config.preprocessing import Preprocessing
from lftl.config.recipe_files import load_recipe
from lftl.models.records import new_network, record
from lftl.porting import import_model
from lftl.store.atomic import atomic_path
from lftl.store.checkpoint import Architecture, Checkpoint, PoolOutputs, Round
from lftl.store.checkpoint_file import save_checkpoint
from lftl.utils.arrays import blocks, softmax, unit_rows
from lftl.utils.parallel import in_parallel


def write(maker, path, *arguments):
    torch.manual_seed(0)
    with atomic_path(path, durable=False) as partial:
        globals()[maker](partial, *arguments)


def class_names(count):
    return [f"class{number:04}" for number in range(count)]


def names(path, count):
    path.write_text("\n".join(class_names(count)))


def pictures(folder, count, width, height, classes):
    jobs = [
        (folder, range(count)[block], width, height, class_names(classes))
        for block in blocks(count, max(count // 32, 16))
    ]
    list(in_parallel(draw, jobs, processes=True))


def model(backbone, classes):
    """No weight is zero, because arithmetic on zeros can run faster."""
    architecture = Architecture(backbone, 256)
    network = new_network(architecture, classes, (3, 224, 224), "none").train()
    for norm in network.backbone.modules():
        if isinstance(norm, torch.nn.BatchNorm2d):
            norm.weight.data.uniform_(0.2, 0.6)
            norm.momentum = None
    with torch.no_grad():
        network(torch.randn(4, 3, 224, 224))
    return record(network, architecture, class_names(classes), Preprocessing())


def source(path, backbone, classes):
    save_checkpoint(Checkpoint(model(backbone, classes), load_recipe("default")), path)


def weights(path, classes):
    network = timm.create_model("resnet18", num_classes=classes, zero_init_last=False)
    torch.save(network.state_dict(), path)


def imported(path, classes, side):
    """A ResNet-18 as a user brings it, for pictures of this side."""
    weights(path, classes)
    sizes = {"resize": side * 8 // 7, "crop": side}
    checkpoint = import_model(
        weights=path, backbone="resnet18", classes=class_names(classes), **sizes
    )
    save_checkpoint(checkpoint, path, overwrite=True)


def guide(folder):
    """The default guide's image side."""
    save_for_hf(timm.create_model("vit_base_patch16_siglip_224"), folder, safe_serialization=True)


def embedding(count, classes, width, seed):
    """Unit rows in clusters, each of which spreads over a few directions, as images' do."""
    rng, topics = np.random.default_rng(seed), np.arange(count) % classes
    latent = 1.5 * rng.standard_normal((classes, 24), np.float32)[topics]
    latent += rng.standard_normal(latent.shape, np.float32)
    points = latent @ rng.standard_normal((24, width), np.float32)
    return unit_rows(points + 2 * rng.standard_normal(points.shape, np.float32))


def logits(path, count, classes, seed):
    with path.open("wb") as file:
        np.save(file, 3 * np.random.default_rng(seed).standard_normal((count, classes), np.float32))


def adapted(path, count, classes):
    """A checkpoint as one round of the default recipe leaves it."""
    rng = np.random.default_rng(0)
    now, before, agreed = (3 * rng.standard_normal((count, classes), np.float32) for _ in range(3))
    outputs = PoolOutputs(
        places=(),
        root=Path(),
        ids=[f"site{row % 50}/camera{row % 7}/{row:09}.jpg" for row in range(count)],
        digests=np.sort(rng.integers(2**64, size=count, dtype=np.uint64)),
        features=rng.standard_normal((count, 256), np.float32),
        logits=now,
        parent_logits=before,
        past_predictions=before.argmax(axis=1).astype(np.int32)[:, None],
    )
    recipe = load_recipe("default")
    size = recipe.teacher_images + recipe.teacher_images_per_class * classes
    columns = ("ids", "digests", "features", "logits", "parent_logits", "past_predictions")
    sample = replace(
        outputs,
        **{name: getattr(outputs, name)[:size] for name in columns},
        embedding=embedding(size, classes, 128, 1),
        guide=embedding(size, classes, 128, 2),
        consensus=softmax(agreed[:size]),
    )
    history = [Round(1, "", asked=50, labels=0, changed=0, deep=False, seconds=1)]
    checkpoint = Checkpoint(model("resnet18", classes), recipe, outputs, sample=sample)
    save_checkpoint(replace(checkpoint, history=history), path)
