"""Wrong input gets its cause, a non-zero exit and no traceback."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
from helpers import ok, refused

from lftl import LftlError, rounds
from lftl.store.checkpoint_file import load_checkpoint, save_checkpoint


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("score --cur {r0}", "--pool"),
        ("score --cur {tmp}/nothing", "does not exist"),
        ("score --cur {r0} --pool {tmp}", "holds no images"),
        ("score --cur {r1} --budget 0", "above zero"),
        ("score --cur {r1} --budget lots", "'lots'"),
        ("score --cur {r1} --budget 55", "from 1 to 54"),
        ("score --cur {r1} --prev {r2}", "Swap"),
        ("score --cur {r0} --pool {pool} --prev {r1}", "Swap"),
        ("score --cur {r1} --prev {r1}", "same model"),
        ("score --cur {r1} --prev {tmp}/a.npy", "other .npy"),
        ("score --cur {r1} --strategy marginn", "did you mean 'margin'"),
        ("score --cur {r1} --strategy no.such:thing", "cannot be imported"),
        ("score --cur {r1} --set kapa=3", "did you mean 'kappa'"),
        ("score --cur {r1} --set pool=3", "unknown key 'pool'"),
        ("score --cur {r1} --set kappa", "KEY=VALUE"),
        ("score --cur {r1} --recipe office", "office31"),
        ("adapt --cur {r1} --out {r2}", "--force"),
        ("adapt --cur {r1} --out {tmp}", "is a folder"),
        ("adapt --cur {r1} --out {tmp}/o --labels {tmp}/no.csv", "does not exist"),
        ("adapt --cur {r1} --out {tmp}/o --device tpu", "no device 'tpu'"),
        ("adapt --cur {r1} --out {tmp}/o --recipe short --set lr=1e30", "NaN"),
        ("adapt --cur {r1} --out {tmp}/o --recipe s-lftl", "source_data"),
        ("evaluate --cur {r0}", "--data"),
        ("evaluate --cur {r0} --data {pool}/bar", "have no label"),
        ("run --cur {r0} --pool {pool} --out {tmp}/o --budget 61", "only 60"),
        ("run --cur {r0} --pool {pool} --out {tmp}/o --budget 2 --rounds 3", "cannot fill 3"),
        ("train-source --data {pool} --out {tmp}/o --backbone resnt18", "did you mean 'resnet18'"),
        ("train-source --data {pool} --out {tmp}/o --weights {tmp}/w.pt", "does not exist"),
        ("train-source --data {pool} --out {tmp}/o --epochs 0", "source_epochs is '0'"),
    ],
)
def test_mistake(command, cause, r0, r1, r2, pool, tmp_path):
    arguments = command.format(r0=r0, r1=r1, r2=r2, pool=pool, tmp=tmp_path).split()
    assert cause in refused(*arguments)
    assert not list(tmp_path.iterdir())


def test_nan_logits(tmp_path):
    np.save(tmp_path / "a.npy", [[0, 1], [np.nan, 1]])
    assert "row 1" in refused("score", "--cur", tmp_path / "a.npy", "--budget", 1)


def test_exhausted_pool(r0, pool):
    done = rounds.adapt(
        r0, {file.name: "bar" for file in (pool / "bar").iterdir()}, pool=pool / "bar"
    )
    with pytest.raises(LftlError, match="no unlabelled"):
        rounds.score(done)


def test_checkpoints_from_another_pool_or_class_list(r0, r2, source_images):
    with pytest.raises(LftlError, match="another pool"):
        rounds.score(r2, prev=rounds.adapt(r0, pool=source_images))
    source = load_checkpoint(r0)
    with pytest.raises(LftlError, match="different classes"):
        rounds.score(r2, prev=replace(source, model=replace(source.model, classes=list("abc"))))


def test_evaluation_folders_are_matched_by_name(r1, own_pool):
    whole = rounds.evaluate(r1).per_class
    shutil.rmtree(own_pool / "bar")
    (own_pool / "disc").rename(own_pool / "Disc")
    assert rounds.evaluate(r1, own_pool).per_class == {k: whole[k] for k in ("cross", "disc")}
    (own_pool / "Disc").rename(own_pool / "disk")
    assert "unknown class 'disk'" in refused("evaluate", "--cur", r1, "--data", own_pool)


def test_a_checkpoint_cannot_name_code_to_run(r1, tmp_path):
    checkpoint, target = load_checkpoint(r1), "modAL.uncertainty:margin_sampling"
    save_checkpoint(
        replace(checkpoint, recipe=replace(checkpoint.recipe, strategy=target)), tmp_path / "c"
    )
    assert "yourself" in refused("score", "--cur", tmp_path / "c")
    assert ok("score", "--cur", tmp_path / "c", "--strategy", target)
