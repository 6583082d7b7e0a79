"""The torch side of a round, which all ranks run: the paper's training, or the student's."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import torch

from lftl import ranks
from lftl.models.records import record, restore
from lftl.store.checkpoint import Model
from lftl.store.savepoints import Savepoint
from lftl.training.devices import choose_runtime
from lftl.training.inference import infer
from lftl.training.round_data import AdaptationState, Intensity, RoundJob
from lftl.training.trainer import Trainer
from lftl.utils.arrays import Floats, Rows


class TrainedBackbone(NamedTuple):
    model: Model
    steps: int
    bank: Floats
    left_out_logits: Floats | None  # None if no row was left out


def adapt_model(
    model: Model, start: AdaptationState, job: RoundJob
) -> tuple[Model, AdaptationState]:
    """A whole round without the teacher."""
    with _trainer(model, job) as trainer:
        end = trainer.run(start)
    return _recorded(trainer, model), end


def train_backbone(
    model: Model, start: AdaptationState, job: RoundJob, left_out: Rows, intensity: Intensity
) -> TrainedBackbone:
    """The student's gradient steps, which never see the pool rows `left_out`."""
    with _trainer(model, job) as trainer:
        trainer.prepare_batch_norm(start.deep)
        network, recipe, logits = trainer.network, job.recipe, None
        before = [parameter.detach().clone() for parameter in network.parameters()]
        training = trainer.training(
            start.bank, recipe.frozen, trainer.pool_outputs, left_out, intensity
        )
        steps = training.run(trainer.rng, trainer.savepoint)
        # Weights part of the way keep more of the old domain, and lose little of the new one.
        with torch.no_grad():
            for parameter, old in zip(network.parameters(), before, strict=True):
                parameter.lerp_(old, 1 - recipe.kept_share)
        if len(left_out):
            logits = infer(network, trainer.images, left_out, trainer.runtime)[1]
    bank = training.context.bank.features.cpu().numpy()
    return TrainedBackbone(_recorded(trainer, model), steps, bank, logits)


@contextmanager
def _trainer(model: Model, job: RoundJob) -> Iterator[Trainer]:
    data, recipe, runtime = job.data, job.recipe, choose_runtime(job.device, job.recipe.precision)
    savepoint = Savepoint(
        job.savepoints,
        *(model.id, model.architecture, model.preprocessing),
        *(data.round, data.fingerprint(), *data.pool.decoding),
        *(runtime, ranks.here().world),
    )
    with runtime.seeded(recipe.seed, data.round) as rng:
        network = runtime.place(restore(model))
        yield Trainer(network, data, model.preprocessing, recipe, runtime, rng, savepoint)


def _recorded(trainer: Trainer, start: Model) -> Model:
    return record(trainer.network, start.architecture, start.classes, start.preprocessing)
