"""What can be checked of the GPU path without a GPU."""

import numpy as np
import pytest
import torch
from helpers import training_context

from lftl import rounds
from lftl.config.settings import Recipe
from lftl.data.pixels import Pixels
from lftl.data.pool import open_pool
from lftl.models.records import restore
from lftl.store.checkpoint_file import load_checkpoint
from lftl.store.hdf5 import loaded
from lftl.training.epochs import SourceImages, StepRows, Training
from lftl.training.inputs import ImageInputs
from lftl.training.objectives.base import Position
from lftl.training.optimiser import Optimiser
from lftl.training.runtime import Runtime

ROWS = np.arange(60)


def test_steps_stay_on_the_device_and_never_read_it(r0, pool, monkeypatch):
    """Meta tensors hold no values: reading one raises, and so does arithmetic with the host's."""
    runtime, model = Runtime(torch.device("meta"), torch.float32), load_checkpoint(r0).model
    losses, network = [], runtime.place(restore(model))
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: torch.enable_grad())  # meta has none
    monkeypatch.setattr(Optimiser, "step", lambda _, loss: losses.append(loss))
    inputs = ImageInputs(Pixels(open_pool(pool), model.preprocessing), runtime, distortion=1)
    recipe, rng = Recipe(pseudo_labels="propagation"), np.random.default_rng(0)
    context = training_context(network, inputs, ROWS[:6], ROWS[:6] % 3, recipe, runtime)
    training = Training(context, SourceImages(inputs, ROWS % 3))
    training.step(StepRows(ROWS[:6], ROWS[6:20], ROWS[:4]), Position(), rng)
    training._mixup_step(ROWS[:3], ROWS[3:6], rng)
    torch.stack(losses).sum().backward()
    assert len(losses) == 2
    assert all(parameter.grad.is_meta for parameter in network.parameters())


@pytest.mark.filterwarnings("error")
def test_float16_with_loss_scaling_learns_what_float32_does(paper_r1):
    full, half = (
        rounds.adapt(paper_r1, precision=precision, frozen=0, steps=10, lr=1e-3).pool.logits
        for precision in ("float32", "float16")
    )
    moved = np.linalg.norm(full - loaded(load_checkpoint(paper_r1).pool.logits))
    assert np.linalg.norm(half - full) < moved / 3
