"""The torch side of a round: the paper's training, or distillation from the teacher."""

from pathlib import Path

import numpy as np

from lftl import ranks
from lftl.config.settings import Recipe
from lftl.errors import LftlError
from lftl.models.records import record, restore
from lftl.store.checkpoint import Model
from lftl.store.savepoints import Savepoint
from lftl.training.devices import choose_runtime
from lftl.training.round_data import AdaptationState, RoundData
from lftl.training.student import Student
from lftl.training.trainer import Trainer


def adapt_model(
    model: Model,
    start: AdaptationState,
    data: RoundData,
    recipe: Recipe,
    device: str,
    savepoints: Path,
) -> tuple[Model, AdaptationState]:
    runtime = choose_runtime(device, recipe.precision)
    job = (
        model.id,
        model.architecture,
        model.preprocessing,
        data.round,
        data.fingerprint(),
        runtime,
        ranks.here().world,
    )
    with runtime.seeded(recipe.seed, data.round) as rng:
        network, savepoint = (
            runtime.place(restore(model)),
            Savepoint(savepoints, *job, *data.pool.decoding),
        )
        trainer = Trainer(network, data, model.preprocessing, recipe, runtime, rng, savepoint)
        end = (Student(trainer, data.guidance) if data.guidance else trainer).run(start)
    if not np.isfinite(end.logits).all():
        raise LftlError("Training ended in NaN, so no checkpoint was written. Lower `lr`.")
    return record(network, model.architecture, model.classes, model.preprocessing), end
