"""Which settings only act together with another one."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from lftl.config import settings
from lftl.config.settings import Recipe, names_in
from lftl.errors import raise_all


class _Condition(NamedTuple):
    names: list[str]
    holds: Callable[[Recipe], object]
    wording: str  # follows "has no effect"


# None depends on `strategy` or `depth`, which are often chosen anew for one call.
_CONDITIONS = [
    _Condition(["source_data"], lambda r: r.beta_source, "while beta_source is 0"),
    _Condition(
        ["guide_size", "prompts", "guide_share", "prior_names", "names_gain", "names_weight"],
        lambda r: r.guide != "none",
        "while guide is none",
    ),
    _Condition(
        [*names_in(settings.TeacherSettings), *names_in(settings.StudentSettings)],
        lambda r: r.has_teacher,
        "unless pseudo_labels is propagation",
    ),
    _Condition(
        ["pseudo_labels"],
        lambda r: r.pseudo_labels != "centroids" or r.objective_name.startswith("shot"),
        "as centroids unless the objective is shot or shot-plus-plus",
    ),
    _Condition(
        ["beta_pseudo"],
        lambda r: r.has_teacher or r.objective_name not in ("vpa", "sfda2"),
        "while pseudo_labels is none",
    ),
    _Condition(
        ["beta_vpa", "beta_ent", "entropy"],
        lambda r: r.objective_name != "sfda2",
        "with the objective sfda2",
    ),
    _Condition(["entropy"], lambda r: r.beta_ent, "while beta_ent is 0"),
    _Condition(
        ["steps"], lambda r: r.schedule in ("steps", "auto"), "unless schedule is steps or auto"
    ),
    _Condition(
        ["pool_passes"],
        lambda r: r.schedule == "auto" or r.warm_up_epochs,
        "unless schedule is auto",
    ),
    _Condition(
        [name for name in names_in(Recipe) if name.startswith("replay_")],
        lambda r: r.beta_replay,
        "while beta_replay is 0",
    ),
    _Condition(
        ["keep_batch_size", "keep_feature_weight"], lambda r: r.beta_keep, "while beta_keep is 0"
    ),
    _Condition(
        names_in(settings.ShotPlusPlusSettings),
        lambda r: r.objective_name == "shot-plus-plus",
        "unless the objective is shot-plus-plus",
    ),
    _Condition(
        names_in(settings.Sfda2Settings),
        lambda r: r.objective_name == "sfda2",
        "unless the objective is sfda2",
    ),
]


def idle_settings(recipe: Recipe) -> dict[str, str]:
    """The settings that change nothing in this recipe, each with the reason."""
    return {
        name: f"has no effect {condition.wording}"
        for condition in reversed(_CONDITIONS)
        if not condition.holds(recipe)
        for name in condition.names
    }


def refuse_idle(names: Iterable[str], reasons: dict[str, str]) -> None:
    """Raise if any of the settings `names` is among the `reasons`."""
    problems = [f"{name} {reasons[name]}" for name in names if name in reasons]
    raise_all("Leave these settings out, or turn on what they belong to", problems)
