"""Recipes: their values, what survives a change of recipe, and settings without an effect."""

import json
import re
from dataclasses import fields, replace
from pathlib import Path

import pytest
from helpers import TINY, ok, refused

from lftl import LftlError, rounds
from lftl.comparison import compare
from lftl.config.budget import batch_sizes, label_count
from lftl.config.recipe_files import built_in_recipes, load_recipe
from lftl.config.settings import Recipe
from lftl.store.checkpoint_file import load_checkpoint

# As the paper and its authors' code give them.
OFFICE = {
    **{"backbone": "resnet50.tv_in1k", "bottleneck": 256, "resize": 256, "crop": 224, "flip": True},
    **{"source_epochs": 20, "source_batch_size": 64, "source_lr": 0.01, "source_frozen": 0},
    **{"source_backbone_lr_scale": 0.1, "label_smoothing": 0.1, "validation_share": 0.1},
    **{"strategy": "cas", "alpha": 0.03, "lam": 0.1, "kappa": 100, "cas_space": "log"},
    **{"total_budget": "10%", "rounds": 10, "schedule": "pool", "epochs": 15},
    **{"optimiser": "sgd", "sgd_momentum": 0.9, "weight_decay": 1e-3, "gradient_clip": 0},
    **{"lr": 0.01, "backbone_lr_scale": 0.1, "relative_lr": False, "lr_decay": "power"},
    **{"batch_size": 64, "labelled_batch_size": 64, "joint_batches": False, "warm_up_epochs": 0},
    **{"beta_labels": 1, "beta_vpa": 1, "beta_ent": 0.9, "entropy": "diverse", "smoothing": 0},
    **{"bank_momentum": 0.9, "mixup_alpha": 0.75, "distortion": 0, "beta_replay": 0},
    **{"depth": "backbone", "frozen": 0, "held": 0, "freeze_classifier": False},
    **{"freeze_batch_norm": False, "renormalise": False, "beta_source": 0},
    **{"guide": "none", "pseudo_labels": "none", "objective_name": "vpa"},
}
VISDA = OFFICE | {
    **{"backbone": "resnet101.tv_in1k", "source_epochs": 10, "source_lr": 1e-3, "lr": 1e-3},
    **{"total_budget": "1%", "kappa": 500, "schedule": "sample", "epochs": 10, "beta_vpa": 10},
}


@pytest.mark.parametrize(
    ("name", "values"), [("office31", OFFICE), ("office-home", OFFICE), ("visda-c", VISDA)]
)
def test_the_papers_recipes_have_the_papers_values(name, values):
    recipe = load_recipe(name)
    assert {key: getattr(recipe, key) for key in values} == values


@pytest.mark.parametrize("name", built_in_recipes())
def test_a_printed_recipe_reads_back(name, tmp_path):
    (tmp_path / "r.yaml").write_text(printed := ok("recipe", name))
    assert ok("recipe", tmp_path / "r.yaml") == printed
    assert all(re.search(rf"^(# )?{setting.name}\b", printed, re.M) for setting in fields(Recipe))


def test_recipe_prints_what_adapt_uses(r1):
    printed = json.loads(ok("recipe", "shot", "--cur", r1, "--set", "steps=2", "--json"))
    assert printed == vars(rounds.adapt(r1, recipe="shot", steps=2).recipe)
    assert json.loads(ok("recipe", "--cur", r1, "--json")) == vars(load_checkpoint(r1).recipe)
    assert "# guide_size has no effect while guide is none." in ok("recipe", "short")


def test_facts_survive_a_change_of_recipe(r0, tmp_path):
    source = load_checkpoint(r0)
    facts = {"flip": False, "precision": "float32", "source_data": "photos"}
    checkpoint = replace(source, recipe=replace(source.recipe, **facts, lr=0.3))
    changed = rounds.recipe_in_force(checkpoint, recipe="visda-c")
    assert vars(changed).items() >= (facts | TINY | {"lr": 0.001}).items()
    (tmp_path / "r.yaml").write_text("flip: true")
    assert rounds.recipe_in_force(checkpoint, recipe=tmp_path / "r.yaml").flip
    assert rounds.recipe_in_force(checkpoint, recipe="short", flip=True).flip


@pytest.mark.parametrize(
    ("recipe", "setting", "cause"),
    [
        ("default", "source_data=photos", "beta_source is 0"),
        ("default", "crop=16", "outside train-source"),
        ("default", "beta_fd=1", "unless the objective is sfda2"),
        ("short", "head_epochs=3", "unless pseudo_labels is propagation"),
        ("short", "beta_pseudo=2", "pseudo_labels is none"),
        ("short", "guide_size=64", "guide is none"),
        ("office31", "steps=5", "unless schedule is"),
        ("sfda2", "beta_ent=1", "sfda2"),
        ("sfda2", "pseudo_labels=centroids", "unless the objective is shot"),
    ],
)
def test_a_setting_without_an_effect_is_refused(r1, tmp_path, recipe, setting, cause):
    adapt = ("adapt", "--cur", r1, "--out", tmp_path / "r2")
    assert cause in refused(*adapt, "--recipe", recipe, "--set", setting)
    if "train-source" not in cause:  # one file may serve all commands
        (tmp_path / "r.yaml").write_text(f"base: {recipe}\n{setting.replace('=', ': ')}")
        assert cause in refused(*adapt, "--recipe", tmp_path / "r.yaml")


def test_in_a_comparison_a_setting_need_only_act_in_one_recipe(r0, pool, source_images):
    small = {"total_budget": 2, "rounds": 1, "steps": 1, "source_data": source_images}
    runs = compare(r0, pool, None, recipes=["s-lftl", "shot"], **small)
    assert [run.name for run in runs] == ["s-lftl", "shot"]
    with pytest.raises(LftlError, match="source_data has no effect"):
        list(compare(r0, pool, None, recipes=["short", "shot"], **small))


def test_recipe_file(tmp_path):
    (tmp_path / "r.yaml").write_text("base: visda-c\nLR: 1e-4\nflip: no\n")
    recipe = load_recipe(tmp_path / "r.yaml", {"seed": "3"})
    assert (recipe.lr, recipe.flip, recipe.kappa, recipe.seed) == (1e-4, False, 500, 3)


def test_all_recipe_errors_come_at_once(tmp_path):
    (tmp_path / "r.yaml").write_text("alpah: 1\nkappa: 2.5\nlr: .nan\nentropy: high\n")
    with pytest.raises(LftlError, match=r"(?s)'alpah'.*kappa is '2.5'.*lr is.*diverse, plain"):
        load_recipe(tmp_path / "r.yaml")


def test_the_settings_tables_show_the_defaults():
    page = (Path(__file__).parents[2] / "docs" / "recipes.md").read_text()
    default = load_recipe("default")
    tables = page[page.index("## Settings") : page.index("## Where the paper")].replace(r"\|", "¦")
    shown = {}
    for names, values in re.findall(r"^\| (`\w+`(?:, `\w+`)*) \| (.*?) \|", tables, re.M):
        if names != "`train-source`":  # a table's heading
            values = re.sub(r" \(.*?\)|`|empty", "", values).replace("¦", "|").split(", ")
            shown |= dict(zip(names.replace("`", "").split(", "), values, strict=True))
    assert shown.keys() == vars(default).keys()
    assert default.updated(shown) == default


def test_budgets():
    assert [label_count(budget, 795) for budget in (50, "50", "5%", " .01 %")] == [50, 50, 40, 1]
    assert batch_sizes(25, 10) == [3, 2] * 5
