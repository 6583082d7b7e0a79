"""Several places as one pool, earlier pools, and `--keep`."""

import json
import shutil

import numpy as np
import pytest
from helpers import answers_for, cli, draw_shapes, labels_of, ok, refused

from lftl import rounds
from lftl.data.pool import open_pool
from lftl.loop.outputs import outputs_on
from lftl.modal import VPAClassifier
from lftl.store.checkpoint_file import load_checkpoint

# Hard enough to forget whatever is not replayed.
HARD = {"depth": "backbone", "schedule": "steps", "steps": 120, "lr": 0.03, "beta_replay": 0}


@pytest.fixture(scope="module")
def night(tmp_path_factory):
    return draw_shapes(tmp_path_factory.mktemp("night"), 20, 7, (10, 10, 60), (250, 230, 150))


def some_labels(pool):
    return answers_for(open_pool(pool).ids[:24])


def test_a_pool_of_several_places(r0, pool, night, tmp_path):
    ok("adapt", "--cur", r0, "--pool", pool, night, "--set", "depth=head", "--out", tmp_path / "r1")
    adapted = load_checkpoint(tmp_path / "r1")
    assert (adapted.pool.places, len(adapted.pool.ids)) == ([str(pool), str(night)], 120)
    assert rounds.evaluate(adapted).per_class.keys() == {"bar", "cross", "disc"}
    paths = [str(file) for file in night.glob("*/*")]
    fitted = VPAClassifier(r0, [pool, night], settings={"depth": "head"}).fit(paths[:1], ["bar"])
    assert fitted.checkpoint_.pool.ids == adapted.pool.ids
    (left,) = rounds.adapt(adapted, pool=night, depth="head").domains
    assert (left.places, len(left.ids)) == ([str(pool)], 60)


def test_an_earlier_pool_is_replayed_with_its_labels(r2, pool, night, tmp_path, caplog):
    before = rounds.evaluate(r2, pool).accuracy
    rounds.adapt(r2, some_labels(night), tmp_path / "r3", pool=night, **HARD)
    assert "left the pool" not in caplog.text
    forgetful = rounds.adapt(r2, some_labels(night), pool=night, beta_keep=0, **HARD)
    assert rounds.evaluate(tmp_path / "r3", pool).accuracy >= before - 0.05
    assert rounds.evaluate(tmp_path / "r3", night).accuracy > 0.85
    assert rounds.evaluate(forgetful, pool).accuracy < before - 0.15
    assert forgetful.history[-1].domains[0].after < forgetful.history[-1].domains[0].before - 0.1
    (domain,) = load_checkpoint(tmp_path / "r3").domains
    taught = dict(zip(domain.ids, domain.targets.tolist(), strict=True))
    for image, name in labels_of(load_checkpoint(r2)).items():
        assert taught[image] == [name == other for other in forgetful.model.classes]
    assert f"{pool}: " in ok("status", tmp_path / "r3")
    (left,) = rounds.adapt(tmp_path / "r3", pool=pool, depth="head").domains
    assert left.places == [str(night)]


@pytest.mark.parametrize("labelled", [True, False])
def test_keep_holds_the_old_domain(r0, source_images, night, tmp_path, labelled):
    for file in source_images.glob("*/*"):
        (folder := tmp_path / "old" / (file.parent.name * labelled)).mkdir(
            parents=True, exist_ok=True
        )
        shutil.copy(file, folder)
    unseen = draw_shapes(tmp_path / "unseen", 20, 9, (250, 250, 250), (20, 20, 20))
    before = rounds.evaluate(r0, unseen).accuracy
    kept = rounds.adapt(r0, some_labels(night), pool=night, keep=tmp_path / "old", **HARD)
    forgetful = rounds.adapt(r0, some_labels(night), pool=night, **HARD)
    assert rounds.evaluate(kept, unseen).accuracy >= before - 0.05
    assert rounds.evaluate(forgetful, unseen).accuracy < before - 0.15
    old, new = (
        outputs_on(checkpoint, open_pool(unseen), kept.recipe, "cpu").features
        for checkpoint in (load_checkpoint(r0), kept)
    )
    assert np.linalg.norm(new - old) < np.linalg.norm(old)  # over 3 times if only classes are held
    (check,) = rounds.adapt(kept, depth="head").history[-1].domains  # remembered
    assert (check.basis, check.after > 0.9) == ("labels" if labelled else "the model", True)


def test_each_round_says_what_was_checked(r0, own_pool, night, source_images, tmp_path):
    def said(*options):
        result = cli("adapt", *options, "--set", "depth=head")
        assert result.exit_code == 0
        return " ".join(result.stderr.split())

    first, second, report = (tmp_path / name for name in ("r1", "r2", "report.html"))
    assert "old domain was not checked" in said("--cur", r0, "--pool", own_pool, "--out", first)
    shutil.rmtree(own_pool)
    message = said("--cur", first, "--pool", night, "--keep", source_images, "--out", second)
    assert "old domain was not checked" not in message
    ok("report", "--cur", second, "--out", report)
    for text in (message, report.read_text()):
        assert "too few of its images are on disk" in text
        assert "agree with its labels" in text
    checks = json.loads(ok("status", second, "--json"))["history"][-1]["domains"]
    assert [check["images"] > 0 for check in checks] == [False, True]


def test_keep_brings_in_no_label_of_the_pool(r0, pool, source_images, tmp_path):
    assert "only pool images" in refused(
        "adapt", "--cur", r0, "--pool", pool, "--keep", pool, "--out", tmp_path / "r1"
    )
    for place in (pool, source_images):
        shutil.copytree(place, tmp_path / "both", dirs_exist_ok=True)
    (domain,) = rounds.adapt(r0, pool=pool, keep=tmp_path / "both", depth="head").domains
    assert domain.digests.tolist() == open_pool(source_images).digests.tolist()


def test_images_that_were_taken_out_of_a_pool_are_not_replayed(r1, pool, tmp_path):
    (tmp_path / "fewer.txt").write_text("\n".join(map(str, pool.glob("[bc]*/*"))))
    assert not rounds.adapt(r1, pool=tmp_path / "fewer.txt", depth="head").domains


@pytest.mark.parametrize("shared", [0, 5])
def test_a_list_that_is_written_anew_leaves_a_domain_each_time(
    r0, pool, night, source_images, tmp_path, shared
):
    listed, checkpoint = tmp_path / "pool.txt", r0
    contents = [sorted(folder.glob("*/*")) for folder in (pool, night, source_images)]
    for files in contents:
        listed.write_text("\n".join(map(str, {*files, *contents[0][:shared]})))
        checkpoint = rounds.adapt(checkpoint, pool=listed, depth="head")
    remembered = [sorted(d.root / name for name in d.ids) for d in checkpoint.domains]
    assert remembered == [contents[0][shared:], contents[1]]
    assert [check.images > 0 for check in checkpoint.history[-1].domains] == [True, True]


def test_a_folder_whose_files_have_all_changed_leaves_no_domain(r0, own_pool, night, caplog):
    first = rounds.adapt(r0, some_labels(own_pool), pool=own_pool, depth="head")
    shutil.rmtree(own_pool)
    shutil.copytree(night, own_pool)
    assert not rounds.adapt(first).domains
    assert "24 answered images have changed" in caplog.text


def test_a_resumed_run_notices_another_keep(r0, pool, source_images, tmp_path):
    run = ("run", "--cur", r0, "--pool", pool, "--budget", 4, "--rounds", 1, "--out", tmp_path)
    for _ in range(2):
        ok(*run, "--set", "depth=head", "--keep", source_images)
    assert "another --keep" in refused(*run, "--set", "depth=head")
