"""When to stop labelling."""

import json
from dataclasses import replace

import numpy as np
import pytest
from helpers import answers_for, cli, ok

from lftl import rounds
from lftl.config.settings import Recipe
from lftl.evaluation.advice import advise, gain_per_doubling
from lftl.evaluation.audit import audit
from lftl.status import status_of
from lftl.store.checkpoint_file import save_checkpoint
from lftl.training.targets import Targets


@pytest.fixture(scope="module")
def settled(r0, pool):
    """With an audit, and a second round of labels that has left the model as it was."""
    options = {"pool": pool, "depth": "head", "stop_labels": 4}
    images = rounds.score(r0, budget=8, audit=20, **options).images
    first = rounds.adapt(r0, answers_for(images), **options)
    second = rounds.adapt(first, answers_for(rounds.score(first, budget=8).images))
    return replace(second, pool=replace(second.pool, logits=first.pool.logits))


@pytest.mark.parametrize(
    ("labels", "wrong", "gain"),
    [
        ([0, 30, 50], [50, 20, 10], None),
        ([0, 200], [50, 10], None),
        ([0, 30, 60], [50, 20, 10], 0.1),
        ([0, 30, 60, 90, 120], [50, 40, 13, 11, 10], 0.03),
        ([0, 30, 120], [50, 20, 10], 0.05),
    ],
)
def test_the_gain_is_measured_over_the_last_doubling(labels, wrong, gain):
    targets = Targets.of_labels(np.zeros(100, int), 2)
    predictions = (np.arange(100)[:, None] < wrong).astype(int)
    assert gain_per_doubling(targets, predictions, np.array(labels), Recipe()) == pytest.approx(
        gain
    )


def test_it_is_too_early_until_two_rounds_can_be_compared(r0, r2):
    assert [status_of(cur).advice.stop for cur in (r0, r2)] == [False, False]
    assert "30 labels" in status_of(r2).advice.reason


def test_labels_that_bring_nothing_lead_to_the_export(settled, tmp_path):
    save_checkpoint(settled, tmp_path / "r2")
    status = json.loads(ok("status", tmp_path / "r2", "--json"))
    assert status["advice"]["stop"] is True
    assert status["next"].startswith("lftl export")
    assert "You can stop. " in ok("status", tmp_path / "r2")
    assert "such as 0.9" in cli("status", tmp_path / "r2", "--target", "120%").stderr


def test_labels_that_bring_much_lead_on(settled):
    past = (settled.pool.past_predictions + 1) % 3
    assert not advise(
        replace(settled, pool=replace(settled.pool, past_predictions=past)), None
    ).stop


def test_a_target_is_met_only_by_the_audits_whole_interval(settled):
    early = replace(settled, recipe=replace(settled.recipe, stop_labels=30))
    measured = replace(audit(early), interval=(0.7, 0.9))
    met, unsure, missed = (advise(early, measured, target) for target in (0.7, 0.8, 0.95))
    assert [met.stop, unsure.stop, missed.stop] == [True, False, False]
    assert "too small" in unsure.reason
    assert "misses the target of 95%" in missed.reason
    assert "Only an audit" in advise(early, None, 0.1).reason
    assert all(status_of(early, target=text).advice.stop for text in ("5%", " 5 ", 0.05))
