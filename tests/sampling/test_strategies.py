"""One contract for every strategy, from the CLI and from modAL."""

import numpy as np
import pytest
from helpers import answers_for, ok, refused, rows_of
from modAL import uncertainty
from modAL.models import ActiveLearner
from sklearn.datasets import make_classification
from sklearn.linear_model import LogisticRegression

from lftl import LftlError, rounds
from lftl.config.settings import Recipe
from lftl.modal import Sampling, VPAClassifier
from lftl.sampling.candidates import Candidates
from lftl.sampling.registry import STRATEGIES, pick
from lftl.store.checkpoint_file import load_checkpoint

X, Y = make_classification(150, n_informative=6, n_classes=3, random_state=0)
EVERY = pytest.mark.parametrize("name", [*STRATEGIES, "modAL.uncertainty:entropy_sampling"])


def learner_with(strategy):
    return ActiveLearner(LogisticRegression(), strategy, X[:15], Y[:15])


@EVERY
def test_contract_on_a_checkpoint(name, r2):
    labelled = set(load_checkpoint(r2).labels.ids)
    for count in (1, 2, 50):
        batch = rounds.score(r2, budget=count, strategy=name)
        assert len(set(batch.images) - labelled) == len(batch.images) == count
        assert np.isfinite(batch.scores).all()
        assert batch == rounds.score(r2, budget=count, strategy=name)


@EVERY
def test_contract_in_modal(name):
    learner, state = learner_with(Sampling(name)), np.random.get_state()[1].copy()
    for count in (1, 2, 135):
        indices, rows, scores = learner.query(X[15:], n_instances=count, return_metrics=True)
        assert len(set(indices)) == len(scores) == count
        assert np.isfinite(scores).all()
        assert np.array_equal(rows, learner.query(X[15:][::-1], n_instances=count)[1])
    assert np.array_equal(state, np.random.get_state()[1])
    for count in (0, 136, 2.5):
        with pytest.raises(LftlError, match="from 1 to 135"):
            learner.query(X[15:], n_instances=count)


@EVERY
def test_contract_on_identical_samples_and_an_unfitted_model(name):
    assert len(set(learner_with(Sampling(name)).query(np.ones((6, 20)), n_instances=4)[0])) == 4
    unfitted = ActiveLearner(LogisticRegression(), Sampling(name))
    assert len(set(unfitted.query(X, n_instances=4)[0])) == 4


@EVERY
def test_modal_and_the_cli_pick_the_same_images(name, r0, pool):
    paths = np.array(sorted(map(str, pool.glob("*/*.png"))))
    estimator = VPAClassifier(r0, pool=pool, settings={"seed": 3})
    learner, checkpoint = ActiveLearner(estimator, Sampling(name)), r0
    for _ in range(3):
        indices, rows = learner.query(paths, n_instances=4)
        images = [row.removeprefix(f"{pool}/") for row in rows]
        assert images == rounds.score(checkpoint, pool=pool, budget=4, strategy=name, seed=3).images
        learner.teach(rows, list(answers_for(images).values()))
        checkpoint = rounds.adapt(checkpoint, answers_for(images), pool=pool, seed=3)
        paths = np.delete(paths, indices)
    assert estimator.checkpoint_.model.id == checkpoint.model.id


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [("margin", "margin"), ("entropy", "entropy"), ("least-confidence", "uncertainty")],
)
def test_baselines_match_modals_own(ours, theirs, r1):
    stock = learner_with(getattr(uncertainty, f"{theirs}_sampling"))
    assert set(learner_with(Sampling(ours)).query(X, 9)[0]) == set(stock.query(X, n_instances=9)[0])
    foreign = rounds.score(r1, strategy=f"modAL.uncertainty:{theirs}_sampling")
    assert set(foreign.images) == set(rounds.score(r1, strategy=ours).images)


def picks_on_a_line(name, points, labelled, count):
    points, labelled = np.float32(points)[:, None], np.float32(labelled)[:, None]
    candidates = Candidates(
        logits=np.zeros((len(points), 2)),
        previous=None,
        features=lambda: points,
        labelled_features=lambda: labelled,
        classify=lambda x: np.hstack([x, 0 * x]),
        recipe=Recipe(strategy=name),
    )
    return points[pick(candidates, count).rows, 0].tolist()


def test_kcenter_takes_the_farthest():
    assert picks_on_a_line("kcenter", [1, 2, 5, 9, 10], [0], 3) == [10, 5, 2]


def test_kmeans_takes_the_middle_of_each_cluster():
    assert picks_on_a_line("kmeans", [0, 1, 2, 50, 51, 52, 53, 54], [], 2) == [52, 1]


def test_bald_prefers_disagreement_to_mere_doubt():
    assert picks_on_a_line("bald", [0, 3, 0.2], [], 3) == pytest.approx([3, 0.2, 0])


def test_a_users_function_and_an_entry_point(r1, tmp_path, monkeypatch):
    (tmp_path / "my_picks.py").write_text(
        "def last(learner, X, n_instances): return list(range(len(X)))[-n_instances:]\n"
        "def twice(learner, X, n_instances): return [0] * n_instances\n"
    )
    (info := tmp_path / "my_picks-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: my-picks\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[lftl.strategies]\nlast = my_picks:last\n")
    monkeypatch.chdir(tmp_path)
    score = ("score", "--cur", r1, "--budget", 2, "--strategy")
    by_path = ok(*score, "my_picks:last")
    checkpoint = load_checkpoint(r1)
    free = [name for name in checkpoint.pool.ids if name not in checkpoint.labels.ids]
    assert [row["image"] for row in rows_of(by_path)] == free[-2:]
    assert "2 different row numbers" in refused(*score, "my_picks:twice")
    monkeypatch.syspath_prepend(tmp_path)
    assert ok(*score, "last") == by_path


def test_modals_ranked_batch_runs_on_stored_outputs(r1):
    batch = rounds.score(r1, budget=3, strategy="modAL.batch:uncertainty_batch_sampling")
    assert len(set(batch.images)) == 3
