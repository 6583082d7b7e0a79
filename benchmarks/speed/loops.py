"""A plain float32 PyTorch loop with a stock DataLoader, and lftl's, in images a second."""

import os
import time
from dataclasses import replace
from itertools import islice

import numpy as np
import torch
from torch.utils.data import DataLoader
from torch.utils.flop_counter import FlopCounterMode
from torchvision import datasets, transforms

from benchmarks.speed.generated import embedding
from lftl.config.preprocessing import Preprocessing
from lftl.config.settings import Recipe
from lftl.data.pixels import Pixels, readable
from lftl.data.pool import open_pool
from lftl.models.records import restore
from lftl.store.checkpoint_file import load_checkpoint
from lftl.store.hdf5 import loaded
from lftl.teacher.graph import nearest, neighbour_graph
from lftl.training.bank import AnchorBank
from lftl.training.devices import choose_runtime
from lftl.training.epochs import StepRows, Training
from lftl.training.inference import infer
from lftl.training.inputs import ImageInputs
from lftl.training.objectives.base import Context, Position
from lftl.training.passes import pool_pass

BATCH = 64
WORKERS = min(4, os.cpu_count())  # the authors' default is 4
WARM_UP = {"cpu": 1, "cuda": 12}


def seconds(work):
    started = time.perf_counter()
    work()
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter() - started


def seconds_a_step(steps, count, device):
    seconds(lambda: list(islice(steps, WARM_UP[device])))
    return seconds(lambda: [next(steps) for _ in range(count)]) / count


def loader(pool, *crop, batch=BATCH, **options):
    sizes = Preprocessing()
    resize = transforms.Resize((sizes.resize, sizes.resize))
    finish = [transforms.ToTensor(), transforms.Normalize(sizes.mean, sizes.std)]
    images = datasets.ImageFolder(pool, transforms.Compose([resize, *crop, *finish]))
    return DataLoader(images, batch, num_workers=WORKERS, multiprocessing_context="fork", **options)


def plain_pass(checkpoint, pool, device):
    """Seconds."""
    network = restore(load_checkpoint(checkpoint).model).to(device)
    batches = loader(pool, transforms.CenterCrop(224))
    with torch.no_grad():
        return seconds(lambda: [network(x.to(device))[1].cpu() for x, _ in batches])


def plain(checkpoint, pool, device, step_count):
    passed = plain_pass(checkpoint, pool, device)
    network = restore(load_checkpoint(checkpoint).model).to(device)

    def steps():
        sgd = torch.optim.SGD(network.parameters(), 1e-3, 0.9, weight_decay=1e-3, nesterov=True)
        augment = transforms.RandomCrop(224), transforms.RandomHorizontalFlip()
        for x, y in loader(pool, *augment, shuffle=True, drop_last=True):
            sgd.zero_grad()
            logits = network.train()(x.to(device))[1]
            torch.nn.functional.cross_entropy(logits, y.to(device)).backward()
            yield sgd.step()

    step = seconds_a_step(steps(), 2 * step_count, device)
    return {"pass": len(datasets.ImageFolder(pool)) / passed, "step": BATCH / step}


def tuned(checkpoint, folder, device, step_count):
    """A step is the paper's: 64 labelled and 64 unlabelled images through all layers."""
    model, runtime, recipe = load_checkpoint(checkpoint).model, choose_runtime(device), Recipe()
    model = replace(model, weights=loaded(model.weights))  # neither side's clock covers that
    network, rng, pools = runtime.place(restore(model)), np.random.default_rng(0), []
    decoded = seconds(lambda: pools.append(readable(open_pool(folder), model.preprocessing)))
    passed = seconds(lambda: pool_pass(model, pools[0], recipe, device))
    inputs, count = ImageInputs(Pixels(pools[0], model.preprocessing), runtime), len(pools[0])
    again = seconds(lambda: infer(network, inputs, np.arange(count), runtime))

    def steps():
        anchors = np.arange(BATCH)
        bank = AnchorBank(torch.randn(BATCH, 256, device=runtime.device), recipe.bank_momentum)
        rows = (anchors, anchors % len(model.classes), np.arange(BATCH, count))
        training = Training(Context(network, inputs, *rows, bank, recipe, runtime, None))
        while True:
            unlabelled = rng.choice(count, BATCH, replace=False)
            yield training.step(StepRows(anchors, unlabelled), Position(), rng)

    step = seconds_a_step(steps(), step_count, device) / (2 * BATCH)
    return {
        "pass": [count / (decoded + passed), count / again],
        "step": [1 / (decoded / count + step), 1 / step],
    }


def limits(checkpoint, device):
    """The rates if all arithmetic ran as fast as the best large matrix product."""
    runtime, products = choose_runtime(device), []
    for side in (1024, 2048, 4096, 8192)[: 2 if device == "cpu" else None]:
        a, b = torch.randn(2, side, side, dtype=runtime.dtype, device=runtime.device)
        best = min(seconds(lambda a=a, b=b: [a @ b for _ in range(5)]) for _ in range(5))
        products.append(5 * 2 * side**3 / best)
    network = restore(load_checkpoint(checkpoint).model)
    with FlopCounterMode(display=False) as counter:
        logits = network(torch.randn(1, 3, 224, 224))[1]
        forward = counter.get_total_flops()
        logits.sum().backward()
    rate = max(products)
    return {"pass": rate / forward, "step": rate / counter.get_total_flops(), "product": rate}


def plain_decoding(pool):
    """Small batches, so that a few pictures still keep every worker busy."""
    batches = loader(pool, transforms.CenterCrop(224), batch=2)
    return len(batches.dataset) / seconds(lambda: [len(x) for x, _ in batches])


def tuned_decoding(pool):
    count = len(datasets.ImageFolder(pool))
    return count / seconds(lambda: readable(open_pool(pool), Preprocessing()))


def graph(count):
    """Seconds for the neighbour graph, and the share of true neighbours that it holds."""
    points, built, rows = embedding(count, 65, 256, 0), [], np.arange(300)
    taken = seconds(lambda: built.append(neighbour_graph(points, Recipe())))
    return taken, (built[0][rows.repeat(7), nearest(points, rows, 7)[0].ravel()] > 0).mean()
