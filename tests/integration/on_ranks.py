"""What test_ranks runs under torchrun. Each rank writes down what it did."""

import json
import os
import sys
from pathlib import Path

import numpy as np

from lftl import ranks, rounds
from lftl.training import adaptation, trainer
from lftl.training.inputs import ImageInputs

source_images, pool, r0, out = map(Path, sys.argv[1:5])
tiny, seen = json.loads(sys.argv[5]), {"passed": 0}
record, batch = adaptation.record, ImageInputs.batch
AnchorBank, banks = trainer.AnchorBank, []


def noted_batch(inputs, rows, rng=None):
    if rng is not None:
        seen["trained_on"] = rows
    return batch(inputs, rows, rng)


def noted_record(*arguments):
    model = record(*arguments)
    seen.setdefault("models", []).append(model.id)
    seen.update(bank=banks[-1].features.cpu().numpy())
    return model


def count_rows(model, images):
    from lftl.training.devices import choose_runtime
    from lftl.training.inference import outputs_of

    def forward(images):
        seen["passed"] += len(images)
        return images.flatten(1)

    runtime = choose_runtime()
    inputs = ImageInputs(trainer.Pixels(images, model.preprocessing), runtime)
    inputs.pass_batch_size = 2
    whole = inputs.batch(rows := np.arange(len(images))).flatten(1).float().cpu()
    assert np.array_equal(outputs_of(forward, inputs, rows, runtime), whole)


def work():
    rounds.train_source(source_images, out / "r0", **tiny | {"source_batch_size": 8})
    ranks.everywhere(count_rows, rounds.open_checkpoint(r0).model, rounds.open_pool(pool))
    labels = {name: name.split("/")[0] for name in rounds.score(r0, pool=pool, budget=12).images}
    taught = {"recipe": "default", "guide": "none", "depth": "backbone", "steps": 6}
    taught["confidence"] = 0.9999  # so that chance does not undo so short a training
    rounds.adapt(r0, labels, out / "taught", pool=pool, **taught)
    rounds.adapt(r0, labels, pool=pool, recipe="shot-plus-plus", steps=4)  # extra parameters
    rounds.adapt(r0, labels, pool=pool, recipe="sfda2", steps=4)
    rounds.adapt(r0, labels, out / "r1", pool=pool, frozen=0, steps=12)


trainer.AnchorBank = lambda *arguments: banks.append(AnchorBank(*arguments)) or banks[-1]
adaptation.record, ImageInputs.batch = noted_record, noted_batch
ranks.lead(work)
np.savez(out / f"rank{os.environ['RANK']}.npz", **seen)
