"""The default never leaves a model worse on unseen images than it was."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
from helpers import CLASSES, answers_for, draw_shapes

from lftl import rounds
from lftl.models.records import record, restore
from lftl.store.checkpoint_file import load_checkpoint

STYLES = {"same": ((250, 250, 250), (20, 20, 20)), "shifted": ((160, 60, 220), (90, 140, 60))}


@pytest.fixture(scope="module", params=STYLES)
def domain(request, tmp_path_factory):
    """Images for pools, and others to measure on."""
    folder, style = tmp_path_factory.mktemp("domain"), STYLES[request.param]
    return draw_shapes(folder / "all", 40, 5, *style), draw_shapes(folder / "unseen", 40, 6, *style)


def pool_of(images, counts, folder):
    for name, count in zip(CLASSES, counts, strict=True):
        (folder / name).mkdir()
        for file in sorted((images / name).iterdir())[:count]:
            shutil.copy(file, folder / name)
    return folder


def accuracies(checkpoint, pool, unseen, batches, guide, wrong=0):
    """The source model's, and each round's."""
    options, mistaken = {"pool": pool, "guide": guide}, set()
    results = [rounds.evaluate(checkpoint, unseen).accuracy]
    for size in batches:
        labels = answers_for(
            rounds.score(checkpoint, budget=size, **options).images if size else ()
        )
        # Of another class each time: two neighbours that agree look like an error of the model's.
        for image in [image for image in labels if labels[image] not in mistaken][:wrong]:
            mistaken.add(labels[image])
            labels[image] = CLASSES[CLASSES.index(labels[image]) - 1]
        assert len(labels.items() - answers_for(labels).items()) == wrong
        checkpoint = rounds.adapt(checkpoint, labels, **options)
        results.append(rounds.evaluate(checkpoint, unseen).accuracy)
    return np.array(results)


@pytest.mark.parametrize(
    ("counts", "batches"),
    [
        ((1, 0, 0), (0, 1)),
        ((2, 2, 1), (0, 3)),
        ((14, 13, 13), (0, 3, 7)),
        ((14, 13, 13), (10,)),
        ((34, 33, 33), (0, 3, 7)),
        ((40, 3, 0), (0, 3, 7)),
    ],
)
def test_small_and_skewed_pools(r0, domain, guide, tmp_path, counts, batches):
    """The guide is a random network, so it offers nothing to trust."""
    pool = pool_of(domain[0], counts, tmp_path)
    source, *adapted = accuracies(r0, pool, domain[1], batches, guide)
    assert min(adapted) >= source - 0.01


def test_a_tenth_of_the_labels_wrong(r0, domain):
    source, *adapted = accuracies(r0, *domain, (10, 10), "none", wrong=1)
    assert min(adapted) >= source - 0.01


def test_a_few_labels_mend_a_model_that_gives_one_class(r0, domain):
    checkpoint = load_checkpoint(r0)
    model, network = checkpoint.model, restore(checkpoint.model)
    network.classifier.bias.data[0] += 20
    collapsed = record(network, model.architecture, model.classes, model.preprocessing)
    results = accuracies(replace(checkpoint, model=collapsed), *domain, (0, 3, 7), "none")
    assert results[0] == results.min() == 1 / 3
    assert results[-1] > 0.6
