"""Every label lands on its own picture."""

import os
import shutil
from dataclasses import replace

import numpy as np
import pytest
from helpers import CLASSES, fill_in, labels_of, ok, rows_of
from hypothesis import given, settings
from hypothesis import strategies as st
from modAL.models import ActiveLearner
from sklearn.linear_model import LogisticRegression

from lftl import LftlError, rounds
from lftl.cache import clear_cache
from lftl.modal import Sampling, VPAClassifier
from lftl.store.checkpoint_file import load_checkpoint
from lftl.utils.arrays import digest

QUICK = {"depth": "head", "head_epochs": 0, "guide": "none"}


@pytest.fixture(scope="module")
def pictures(pool):
    """Content and class, the classes taking turns."""
    files = zip(*(sorted((pool / name).iterdir()) for name in CLASSES), strict=True)
    return [(file.read_bytes(), file.parent.name) for trio in files for file in trio]


def folder_of(path, pictures, **numbers):
    path.mkdir(exist_ok=True)
    for name, number in numbers.items():
        (path / f"{name}.png").write_bytes(pictures[number][0])
    return path


def table(path, *rows):
    path.write_text("\n".join(["image,label,ticket", *rows]))
    return path


def by_content(checkpoint):
    labels = checkpoint.labels
    return {d: CLASSES[c] for d, c in zip(labels.digests.tolist(), labels.classes, strict=True)}


def test_scoring_changes_no_answer_and_neither_does_the_cache(r0, pictures, tmp_path, cold_cache):
    images = folder_of(tmp_path / "pool", pictures, a=0, b=1, c=2, d=3)
    rounds.score(r0, pool=images, budget=1, audit=3)
    own = table(tmp_path / "own.csv", "a.png,bar", "b.png,cross", "c.png,disc", "d.png,bar")
    first = rounds.adapt(r0, own, pool=images)
    clear_cache()
    assert first.labels.trained.tolist() == [True] * 4
    assert rounds.adapt(r0, own, pool=images).model.id == first.model.id


def test_a_label_follows_a_rename_before_the_first_round(r0, own_pool, tmp_path, cold_cache):
    file = fill_in(ok("score", "--cur", r0, "--pool", own_pool, "--budget", 2), tmp_path / "1.csv")
    first = rows_of(file.read_text())[0]["image"]
    (own_pool / first).rename(own_pool / "renamed.png")
    clear_cache()
    assert labels_of(rounds.adapt(r0, file, pool=own_pool))["renamed.png"] == first.split("/")[0]


def test_a_ticket_of_another_image_is_refused(r0, pool, tmp_path):
    one, other = rounds.score(r0, pool=pool, budget=2).images
    with pytest.raises(LftlError, match=f"{one!r} has the ticket of {other!r}"):
        rounds.adapt(r0, table(tmp_path / "l.csv", f"{one},bar,{other.ticket}"), pool=pool)


def test_a_second_pool_with_the_same_names(r0, pictures, tmp_path):
    days = [folder_of(tmp_path / f"day{n}", pictures, a=n, card=5) for n in (0, 1)]
    first = rounds.adapt(r0, {"a.png": "bar"}, pool=days[0], **QUICK)
    second = rounds.adapt(first, {"a.png": "cross"}, pool=days[1])
    assert by_content(second) == {digest(content): name for content, name in pictures[:2]}
    assert second.history[-1].labels == 1


def test_a_replaced_file_without_a_ticket_is_refused_or_reported(r0, pictures, tmp_path, caplog):
    images = folder_of(tmp_path / "pool", pictures, a=0, b=1)
    answers = table(tmp_path / "l.csv", "a.png,bar", "b.png,cross")
    started = rounds.adapt(r0, pool=images, **QUICK)
    os.utime(folder_of(images, pictures, a=2) / "a.png", (2**31, 2**31))
    with pytest.raises(LftlError, match="another picture than in the last round"):
        rounds.adapt(started, answers)
    rounds.adapt(r0, answers, pool=images, **QUICK)
    assert "a.png changed after" in caplog.text


def test_a_skip_never_replaces_a_label_and_disagreement_is_reported(r1, tmp_path, caplog):
    image = rounds.score(r1).images[0]
    one, other, skip = (
        table(tmp_path / f"{name}.csv", f"{image},{name}") for name in ("bar", "disc", "skip")
    )
    assert labels_of(rounds.adapt(rounds.adapt(r1, [one, skip], **QUICK), skip))[image] == "bar"
    assert labels_of(rounds.adapt(r1, [skip, one, other], **QUICK))[image] == "disc"
    assert f"is 'disc' here, but 'bar' in {one}" in caplog.text


@pytest.mark.parametrize("strategy", ["cas", "margin", "coverage"])
def test_copies_are_one_picture(r0, pictures, tmp_path, strategy):
    images = folder_of(tmp_path / "pool", pictures, a1=0, a2=0, b1=1, b2=1)
    picks = rounds.score(r0, pool=images, budget="100%", strategy=strategy).images
    assert sorted(picks) == ["a1.png", "b1.png"]
    paths = sorted(map(str, images.iterdir()))
    assert sorted(Sampling(strategy)(VPAClassifier(r0, images), paths[1:], 2)[0]) == [0, 1]
    points = np.repeat(np.eye(3), 4, axis=0)
    learner = ActiveLearner(LogisticRegression(), Sampling(strategy), np.eye(3), np.arange(3))
    assert sorted(learner.query(points, n_instances=3)[0] // 4) == [0, 1, 2]


def test_copies_share_one_label(r0, pictures, tmp_path):
    images = folder_of(tmp_path / "pool", pictures, a1=0, a2=0, b=1)
    with pytest.raises(LftlError, match=r"'a2.png' is 'disc' here, but 'bar' for 'a1.png'"):
        rounds.adapt(r0, {"a1.png": "bar", "a2.png": "disc"}, pool=images)
    adapted = rounds.adapt(r0, {"a2.png": "bar"}, pool=images, **QUICK)
    with pytest.raises(LftlError, match="from 1 to 1"):
        rounds.score(adapted, budget=2)


NAMES = st.sampled_from("abcde")
EVENTS = st.one_of(
    st.tuples(st.sampled_from(["rename", "copy"]), NAMES, NAMES),
    st.tuples(st.sampled_from(["overwrite", "label by name", "ask"]), NAMES),
    st.tuples(st.just("send"), st.integers(0, 9)),
    st.tuples(st.sampled_from(["clear the cache", "adapt"])),
)


class World:
    """A folder that changes, and a labeller who is always right about the picture shown."""

    def __init__(self, checkpoint, folder, pictures):
        self.checkpoint, self.folder, self.spare = checkpoint, folder, iter(pictures[3:])
        self.pool = folder_of(folder / "pool", pictures, a=0, b=1, c=2)
        self.truth = {digest(content): name for content, name in pictures}
        self.files = []

    def happen(self, event, *names):
        path, *other = (self.pool / f"{name}.png" for name in names or "a")
        if event == "overwrite":
            path.write_bytes(next(self.spare)[0])
        elif event == "clear the cache":
            clear_cache()
        elif event in ("send", "adapt"):  # any earlier file, whether it was sent before or not
            self.adapt([self.files[n % len(self.files)] for n in names if self.files])
        elif path.exists() and event in ("rename", "copy") and [path] != other:
            (shutil.move if event == "rename" else shutil.copy)(path, *other)
        elif path.exists() and event in ("ask", "label by name"):
            content = digest(path.read_bytes())
            ticket = f"q{content:016x}" * (event == "ask")
            file = self.folder / f"{len(self.files)}.csv"
            table(file, f"{path.name},{self.truth[content]},{ticket}")
            if ticket or self.adapt([file]):  # a name alone means the picture of that moment
                self.files.append(file)

    def adapt(self, files):
        before = by_content(self.checkpoint)
        try:
            self.checkpoint = rounds.adapt(self.checkpoint, files, pool=self.pool)
        except LftlError as error:
            assert "ticket" in str(error)
            return False
        assert before.items() <= by_content(self.checkpoint).items() <= self.truth.items()
        return True


@settings(max_examples=25)
@given(st.lists(EVENTS, min_size=6, max_size=14))
def test_nothing_moves_a_label_to_another_picture(r0, pictures, tmp_path_factory, events):
    source = load_checkpoint(r0)
    source = replace(source, recipe=rounds.recipe_in_force(source, **QUICK))
    world = World(source, tmp_path_factory.mktemp("world"), pictures)
    for event in [("label by name", "a"), ("ask", "b"), *events, ("send", 0), ("send", 1)]:
        world.happen(*event)
    assert digest(pictures[0][0]) in by_content(world.checkpoint)
