"""The tuned pool pass and training step beside a plain float32 PyTorch loop.

    python benchmarks/tuned_path.py CHECKPOINT LABELLED_POOL [--device cpu]

Each side runs in a process of its own, because the tuned path also tunes the allocator.
"""

import argparse
import os
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from itertools import islice
from multiprocessing import get_context

import numpy as np
import torch
from torch.utils.data import DataLoader
from torchvision import datasets, transforms

from lftl.data.pixels import Pixels
from lftl.data.pool import open_pool
from lftl.data.truth import Truth
from lftl.models.records import restore
from lftl.settings import Recipe
from lftl.store.checkpoint_file import load_checkpoint
from lftl.training.bank import AnchorBank
from lftl.training.inputs import ImageInputs
from lftl.training.passes import pool_pass
from lftl.training.runtime import choose_runtime
from lftl.training.vpa import Examples, VpaRound

BATCH = 64


def clock():
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter()


def training_rate(steps, count):
    """Images a second over `count` steps, after one that warms up."""
    next(steps)
    started = clock()
    assert len(list(islice(steps, count))) == count, "the pool is too small for --steps"
    return count * BATCH / (clock() - started)


def plain(arguments, device):
    model = load_checkpoint(arguments.checkpoint).model
    network, sizes = restore(model).to(device), model.preprocessing

    def loader(*crop, **options):
        resize = transforms.Resize((sizes.resize, sizes.resize))
        finish = [transforms.ToTensor(), transforms.Normalize(sizes.mean, sizes.std)]
        images = datasets.ImageFolder(arguments.pool, transforms.Compose([resize, *crop, *finish]))
        return DataLoader(images, BATCH, num_workers=min(4, os.cpu_count()), **options)

    batches, started = loader(transforms.CenterCrop(sizes.crop)), clock()
    with torch.no_grad():
        right = torch.cat([network(x.to(device))[1].argmax(1).cpu() == y for x, y in batches])
    pass_rate = len(right) / (clock() - started)

    def steps():
        sgd = torch.optim.SGD(network.parameters(), 1e-3, 0.9, weight_decay=1e-3, nesterov=True)
        augment = transforms.RandomCrop(sizes.crop), transforms.RandomHorizontalFlip()
        for x, y in loader(*augment, shuffle=True, drop_last=True):
            sgd.zero_grad()
            logits = network.train()(x.to(device))[1]
            torch.nn.functional.cross_entropy(logits, y.to(device)).backward()
            yield sgd.step()

    return pass_rate, training_rate(steps(), arguments.steps), 100 * right.float().mean().item()


def tuned(arguments, device):
    model = load_checkpoint(arguments.checkpoint).model
    runtime, recipe = choose_runtime(device), Recipe()
    network = runtime.place(restore(model))
    started = clock()
    pixels = Pixels(open_pool(arguments.pool), model.preprocessing)
    features, logits = pool_pass(model, pixels, recipe, device)
    pass_rate = len(logits) / (clock() - started)
    truth = Truth(arguments.pool).of(pixels.pool.ids, model.classes)

    def steps():
        rng, half = np.random.default_rng(0), np.arange(BATCH // 2)
        labelled = Examples(ImageInputs(pixels, runtime), half, truth[half])
        bank = AnchorBank(runtime.tensor(features[half]), recipe.bank_momentum)
        vpa = VpaRound(network, labelled, bank, recipe, runtime, rng)
        while True:
            yield vpa.step(half, rng.choice(len(truth), len(half), replace=False), half[:0])

    accuracy = 100 * (logits.argmax(axis=1) == truth).mean()
    return pass_rate, training_rate(steps(), arguments.steps), accuracy


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint")
    parser.add_argument("pool")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--steps", type=int, default=3)
    arguments, results = parser.parse_args(), []
    with tempfile.TemporaryDirectory() as cold_cache:
        os.environ["LFTL_CACHE"] = cold_cache
        for side in (plain, tuned):
            with ProcessPoolExecutor(1, get_context("spawn")) as process:
                results.append(process.submit(side, arguments, arguments.device).result())
    names = ("pool pass, images/s", "training step, images/s", "pool accuracy, %")
    print("| | plain float32 | lftl | ratio |\n|---|---|---|---|")
    for name, before, after in zip(names, *results, strict=True):
        print(f"| {name} | {before:.2f} | {after:.2f} | {after / before:.2f} |")


if __name__ == "__main__":
    main()
