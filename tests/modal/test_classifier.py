"""VPAClassifier against stock modAL."""

import numpy as np
import pytest
from helpers import CLASSES, ok, rows_of
from modAL.models import ActiveLearner, Committee, DeepActiveLearner
from modAL.uncertainty import margin_sampling
from PIL import Image
from sklearn.base import clone, is_classifier

from lftl import LftlError, rounds
from lftl.modal import ContrastiveSampling, Sampling, VPAClassifier


@pytest.fixture
def paths(pool):
    return sorted(map(str, pool.glob("*/*.png")))


@pytest.mark.parametrize("kind", [ActiveLearner, DeepActiveLearner])
def test_the_cli_and_modal_continue_from_each_other(
    kind, paper_r1, paper_r2, pool, paths, tmp_path
):
    learner = kind(VPAClassifier(paper_r1), ContrastiveSampling())
    _, rows = learner.query(paths, n_instances=4)
    learner.teach(rows, [row.split("/")[-2] for row in rows])
    learner.estimator.save(tmp_path / "saved")
    assert ok("score", "--cur", tmp_path / "saved") == ok("score", "--cur", paper_r2)
    expected = [f"{pool}/{row['image']}" for row in rows_of(ok("score", "--cur", paper_r2))]
    assert learner.query(paths, n_instances=4)[1] == expected


def test_paths_ids_and_arrays_predict_alike(r1, pool, paths):
    model = VPAClassifier(r1)
    arrays = np.stack([np.asarray(Image.open(path)) for path in paths[:5]])
    expected = model.predict_proba(paths[:5])
    ids = [path.removeprefix(f"{pool}/") for path in paths[:5]]
    for samples in (ids, arrays, arrays.transpose(0, 3, 1, 2) / 255):
        assert np.allclose(model.predict_proba(samples), expected, atol=0.03)
    assert (
        model.score(paths, [path.split("/")[-2] for path in paths]) == rounds.evaluate(r1).accuracy
    )


@pytest.mark.parametrize(("recipe", "strategy"), [("short", "cas"), ("default", "coverage")])
def test_a_pool_of_arrays_with_class_indices(r0, paths, tmp_path, guide, recipe, strategy):
    arrays = np.stack([np.asarray(Image.open(path)) for path in paths])
    learner = ActiveLearner(
        VPAClassifier(r0, arrays, recipe=recipe, settings={"guide": guide, "steps": 2}),
        Sampling(strategy),
    )
    asked = []
    for _ in range(2):
        indices, rows = learner.query(arrays, n_instances=3)
        learner.teach(rows, indices // 20)
        asked += indices.tolist()
    checkpoint = learner.estimator.checkpoint_
    assert len(set(asked)) == 6
    assert sorted(checkpoint.labels.classes) == sorted(np.array(asked) // 20)
    learner.estimator.save(tmp_path / "saved")
    assert len(rows_of(ok("score", "--cur", tmp_path / "saved"))) == 3


def test_a_source_model_predicts_without_a_pool(r0, source_images):
    files = sorted(source_images.glob("disc/*.png"))
    assert (VPAClassifier(r0).predict(files) == "disc").mean() > 0.9


def test_it_works_with_modals_strategies_committees_and_clone(r1, paths):
    model = VPAClassifier(r1, settings={"seed": 2})
    assert is_classifier(model)
    assert clone(model).get_params() == model.get_params()
    indices, _ = ActiveLearner(model, margin_sampling).query(np.array(paths), n_instances=2)
    assert len(indices) == 2
    committee = Committee(
        [ActiveLearner(model), ActiveLearner(clone(model))], ContrastiveSampling()
    )
    assert len(committee.query(np.array(paths), n_instances=3)[0]) == 3


@pytest.mark.parametrize(
    ("samples", "labels", "cause"),
    [
        (["missing.png"], ["bar"], "neither a file"),
        (np.zeros((1, 8, 8, 3), np.uint8), ["barr"], "did you mean 'bar'"),
        (np.zeros((1, 8, 8, 3), np.uint8), [len(CLASSES)], "class index '3'"),
        (np.zeros((1, 8, 8, 3), np.uint8), [0, 1], "2 labels"),
        (np.full((1, 8, 8, 3), -2.0), [0], "normalisation"),
        (np.zeros((1, 8)), [0], "shape"),
    ],
)
def test_bad_lessons_change_nothing(r1, samples, labels, cause):
    model = VPAClassifier(r1)
    with pytest.raises(LftlError, match=cause):
        model.fit(samples, labels)
    assert model.checkpoint_.round == 1
