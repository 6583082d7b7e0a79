"""A long training goes on from its saved progress, and ends as an unbroken one does."""

import itertools

import numpy as np
import pytest
from helpers import TINY, answers_for

from lftl import rounds
from lftl.store import savepoints
from lftl.training.optimiser import Optimiser


@pytest.fixture
def steps_of(monkeypatch, cold_cache):
    """Runs some work, and gives its result and its steps. The step `until` gets a Ctrl-C."""
    real = Optimiser.step

    def run(work, until=None):
        count = itertools.count()

        def step(optimiser, loss):
            if next(count) == until:
                raise KeyboardInterrupt
            real(optimiser, loss)

        monkeypatch.setattr(Optimiser, "step", step)
        monkeypatch.setattr(savepoints, "SECONDS_BETWEEN_SAVES", 60 if until is None else 0)
        if until is None:
            return work(), next(count)
        with pytest.raises(KeyboardInterrupt):
            work()
        return None

    return run


def test_train_source(steps_of, source_images, cold_cache):
    def train():
        return rounds.train_source(source_images, **TINY | {"source_epochs": 2})

    unbroken, steps = steps_of(train)
    steps_of(train, until=9)
    resumed, rest = steps_of(train)
    assert (resumed.model.id, rest) == (unbroken.model.id, steps - 9)
    assert not list(cold_cache.glob("progress*"))


@pytest.mark.parametrize(("recipe", "until"), [("shot", 3), ("shot", 9), ("default", 4)])
def test_adapt(steps_of, r1, recipe, until):
    def adapt():
        deep = {"depth": "backbone", "steps": 6, "epochs": 2, "mixup_alpha": 0.75, "distortion": 1}
        return rounds.adapt(r1, recipe=recipe, guide="none", labelled_batch_size=8, **deep)

    unbroken, steps = steps_of(adapt)
    steps_of(adapt, until)
    resumed, rest = steps_of(adapt)
    assert (resumed.model.id, rest) == (unbroken.model.id, steps - until)
    assert np.array_equal(resumed.anchors.features, unbroken.anchors.features)


@pytest.mark.parametrize("cause", ["other labels", "other settings", "damage"])
def test_progress_that_does_not_fit_is_not_used(steps_of, paper_r1, cold_cache, cause):
    labels = answers_for(rounds.score(paper_r1, budget=2).images) if cause == "other labels" else {}

    def adapt():
        return rounds.adapt(paper_r1, labels, lr=0.02 if cause == "other settings" else 0.01)

    unbroken, steps = steps_of(adapt)
    steps_of(lambda: rounds.adapt(paper_r1), until=3)
    (saved,) = cold_cache.glob("progress*/*")
    if cause == "damage":
        saved.write_bytes(saved.read_bytes()[:9000])
    again, taken = steps_of(adapt)
    assert (again.model.id, taken) == (unbroken.model.id, steps)
