import csv
import io
import subprocess
import sys
from contextlib import contextmanager

import numpy as np
import torch
from click.testing import CliRunner
from PIL import Image, ImageDraw

from lftl.modal import VPAClassifier
from lftl.models.records import new_network
from lftl.store.checkpoint import Architecture
from lftl.store.hdf5 import loaded
from lftl.training.bank import AnchorBank
from lftl.training.inference import infer
from lftl.training.objectives.base import Context
from lftl.utils.arrays import unit_rows
from lftl_cli.main import main

CLASSES = ["bar", "cross", "disc"]
TINY = {
    "backbone": "test_resnet",
    "backbone_weights": "none",
    "bottleneck": 16,
    "resize": 36,
    "crop": 32,
    "source_epochs": 8,
    "source_batch_size": 16,
    "source_backbone_lr_scale": 1,
}
# The paper's method, small. Half the layers are frozen, and there are two epochs with Mixup.
PAPER = {"steps": 4, "frozen": 0.5, "epochs": 2, "mixup_alpha": 0.75, "batch_size": 8}


def draw_shapes(folder, per_class, seed, ink, paper):
    rng = np.random.default_rng(seed)
    for name in CLASSES:
        (folder / name).mkdir(parents=True)
        for _ in range(per_class):
            image = Image.fromarray(np.uint8(rng.normal(paper, 8, (40, 40, 3)).clip(0, 255)))
            draw, (x, y), r = ImageDraw.Draw(image), rng.integers(17, 24, 2), rng.integers(8, 13)
            if name == "disc":
                draw.ellipse((x - r, y - r, x + r, y + r), ink)
            else:
                draw.line((x - r, y, x + r, y), ink, 4)
            if name == "cross":
                draw.line((x, y - r, x, y + r), ink, 4)
            image.save(folder / name / f"{rng.integers(16**8):08x}.png")
    return folder


def draw_junk(folder, count, seed):
    """Coloured tiles, which are of no class."""
    folder.mkdir(parents=True)
    rng = np.random.default_rng(seed)
    for _ in range(count):
        tiles = Image.fromarray(rng.integers(256, size=(8, 8, 3), dtype=np.uint8))
        tiles.resize((40, 40), Image.Resampling.NEAREST).save(folder / f"{rng.integers(16**8)}.png")
    return folder


def cli(*arguments):
    return CliRunner().invoke(main, [str(a) for a in arguments], catch_exceptions=False)


def ok(*arguments):
    result = cli(*arguments)
    assert result.exit_code == 0, result.stderr
    return result.stdout


def refused(*arguments):
    result = cli(*arguments)
    assert result.exit_code != 0
    assert result.stdout == ""
    return result.stderr


def python(*arguments, **options):
    command = [sys.executable, *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout


@contextmanager
def running_app(*arguments):
    """Gives the address of `lftl label`, and kills it afterwards."""
    command = [sys.executable, "-m", "lftl_cli", "label", "--no-browser", *arguments]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().strip()
        finally:
            process.kill()


def rows_of(text):
    return list(csv.DictReader(io.StringIO(text)))


def answers_for(images):
    return {image: image.split("/")[0] for image in images}


def labels_of(checkpoint):
    names, labels = [*checkpoint.model.classes, "(other)", "(skip)"], checkpoint.labels
    return {image: names[index] for image, index in zip(labels.ids, labels.classes, strict=True)}


def fill_in(text, path):
    """Play the labeller on a batch from `lftl score`."""
    header, *lines = text.splitlines()
    path.write_text("\n".join([header, *(line + line.split("/")[0] for line in lines)]))
    return path


def same_weights(first, second):
    a, b = loaded(first.model.weights), loaded(second.model.weights)
    return a.keys() == b.keys() and all(np.array_equal(a[name], b[name]) for name in a)


def clusters(sizes, seed=0):
    classes = np.repeat(np.arange(len(sizes)), sizes)
    noise = np.random.default_rng(seed).normal(0, 0.1, (len(classes), 16))
    return unit_rows(np.float32(np.eye(16)[classes] + noise)), classes


def training_context(network, inputs, labelled, classes, recipe, runtime, bank=None, **fields):
    """What `Trainer` gives an objective, for a network and inputs of a test's own."""
    rows, (class_count, width) = np.arange(len(inputs)), network.classifier.weight.shape
    bank = np.zeros((len(labelled), width)) if bank is None else bank
    anchors = AnchorBank(runtime.tensor(np.float32(bank)), recipe.bank_momentum)
    fields.setdefault("targets", np.float32(np.eye(class_count)[rows % class_count]))
    fields.setdefault("first_outputs", lambda: infer(network, inputs, rows, runtime))
    unlabelled = np.setdiff1d(rows, labelled)
    return Context(
        network, inputs, labelled, classes, unlabelled, anchors, recipe, runtime, **fields
    )


def changed_parameters(first, second):
    """The names of the weights that differ. Batch norm's statistics change without learning."""
    a, b = loaded(first.model.weights), loaded(second.model.weights)
    learnt = (name for name in a if not name.endswith(("_mean", "_var", "_tracked")))
    return {name for name in learnt if not np.array_equal(a[name], b[name])}


def lively(model, shape):
    """`model` in eval mode, with weights and statistics that let an input show in its outputs."""
    torch.manual_seed(0)
    with torch.no_grad():
        for parameter in model.parameters():
            if parameter.abs().max() < 1e-3:
                parameter.normal_(0, 0.05)
        for layer in model.eval().modules():
            if hasattr(layer, "running_mean"):
                layer.train().momentum = 1.0
        model(torch.randn(4, *shape) + torch.randn(4, shape[0], 1, 1))
        for name, buffer in model.named_buffers():
            if name.endswith("running_var"):
                buffer += 0.1 * buffer.mean()
    return model.eval()


def logits_in_lftl(checkpoint, files):
    classifier = VPAClassifier(checkpoint, files, settings={"precision": "float32"})
    return classifier.decision_function(files)


def logits_of(model, prepare, files):
    with torch.no_grad():
        output = model.eval()(torch.stack([prepare(Image.open(file)) for file in files]))
    return getattr(output, "logits", output).numpy()


def assert_same(actual, expected, share=0.01):
    """To within this share of how much the outputs differ between images."""
    assert np.ptp(expected, axis=0).max() > 1e-3  # or any preprocessing would pass
    assert np.abs(actual - expected).max() < share * np.ptp(expected, axis=0).max()


def scrambled(name):
    """Fresh networks have zeros and ones that would hide a dropped branch."""
    torch.manual_seed(0)
    network = new_network(
        Architecture(name, 8, 32 if "vit" in name else None), 3, (3, 32, 32), "none"
    )
    for tensor in network.state_dict().values():
        if tensor.ndim == 1:
            tensor.uniform_(0.3, 0.7)
    return network.eval()
