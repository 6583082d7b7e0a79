"""Recipes as YAML files: the built-in ones by name, and users' own by path."""

import math
import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from importlib import resources
from pathlib import Path

import yaml

from lftl.config.effects import idle_settings, refuse_idle
from lftl.config.settings import Recipe, SourceSettings, names_in
from lftl.errors import LftlError, raise_first, suggestion
from lftl.utils.limits import check_limit
from lftl.utils.text import read_text

RecipeSource = str | Path | Recipe
MAX_RECIPE_BYTES = 100_000
MAX_SETTINGS = 200
_DATA_AND_MACHINE = ("flip", "white_level", "source_data", "precision")
_MOST_BASES = 20
_MOST_LETTERS = 1000


def built_in_recipes() -> dict[str, Path]:
    files = (Path(str(file)) for file in resources.files("lftl.recipes").iterdir())
    return {file.stem: file for file in sorted(files) if file.suffix == ".yaml"}


def load_recipe(
    source: RecipeSource | None,
    settings: Mapping[str, object] | None = None,
    stored: Recipe | None = None,
) -> Recipe:
    """The recipe with this name or path, then `settings` on top of it.

    `stored` is the recipe of a model that exists already. It stands in for a missing `source`,
    and what it says about the data, the machine and that model's training is kept.
    A change that can have no effect is an error.
    """
    before, recipe = _resolved(source, stored)
    recipe, reasons = recipe.updated(settings or {}), {}
    if stored:
        reasons = dict.fromkeys(names_in(SourceSettings), "has no effect outside train-source")
    changed = [name for name, value in vars(recipe).items() if value != getattr(before, name)]
    refuse_idle(changed, reasons | idle_settings(recipe))
    return recipe


def effective_part(
    settings: Mapping[str, object], source: RecipeSource | None, stored: Recipe
) -> dict[str, object]:
    """Those of the `settings` that act in this recipe."""
    idle = idle_settings(_resolved(source, stored)[1].updated(settings))
    return {key: value for key, value in settings.items() if Recipe.key(key) not in idle}


def as_yaml(recipe: Recipe) -> str:
    """A recipe file with every setting. One without an effect gets a comment instead."""
    idle, lines = idle_settings(recipe), ["base: none"]
    for group in reversed(Recipe.__bases__):
        lines.append(f"\n# {group.__doc__}")
        for name in names_in(group):
            line = yaml.safe_dump({name: getattr(recipe, name)}, width=math.inf).strip()
            lines.append(f"# {name} {idle[name]}." if name in idle else line)
    return "\n".join(lines)


def _resolved(source: RecipeSource | None, stored: Recipe | None) -> tuple[Recipe, Recipe]:
    """The recipe without and with what the user's own files say."""
    if isinstance(source := source or stored or "default", Recipe):
        return source, source
    kept = {name: getattr(stored, name) for name in _DATA_AND_MACHINE} if stored else {}
    built_in = recipe = Recipe().updated(kept)
    for path, values in _layers(str(source), Path(), ()):
        recipe = recipe.updated(values, f"The recipe {path}")
        built_in = recipe if path in built_in_recipes().values() else built_in
    past = {name: getattr(stored, name) for name in names_in(SourceSettings)} if stored else {}
    return replace(built_in, **past), replace(recipe, **past)


def _layers(
    name: str, folder: Path, children: tuple[Path, ...]
) -> list[tuple[Path, dict[str, str]]]:
    """The files that make up a recipe, with their values, the first base first."""
    built_in = built_in_recipes()
    # Path.expanduser raises for an unknown user.
    path = built_in.get(name.lower(), folder / os.path.expanduser(name))  # noqa: PTH111
    if not path.exists() or path.is_dir():
        raise LftlError(
            f"There is no recipe {name!r}{suggestion(name, built_in)}. "
            f"Give a YAML file or one of: {', '.join(built_in)}."
        )
    if path.resolve() in children:
        raise LftlError(f"The recipe {path} is its own base.")
    check_limit(f"The recipe {path}", len(children), _MOST_BASES, "bases")
    values = _read(path)
    base = values.pop("base", "default")
    bases = [] if base == "none" else _layers(base, path.parent, (*children, path.resolve()))
    return [*bases, (path, values)]


def _read(path: Path) -> dict[str, str]:
    """Values stay text, so YAML's guesses (1e-3 as a string, `no` as false) play no part."""
    try:
        document = yaml.compose(read_text(path, MAX_RECIPE_BYTES), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise LftlError(f"The recipe {path} is not valid YAML: {error}") from None
    if not isinstance(document, yaml.MappingNode):
        raise LftlError(f"The recipe {path} must hold lines of 'key: value'.")
    check_limit(f"The recipe {path}", len(document.value), MAX_SETTINGS, "settings")
    raise_first(f"The recipe {path} cannot be used", _problems(document))
    return {Recipe.key(key.value): value.value for key, value in document.value}


def _problems(document: yaml.MappingNode) -> Iterator[str]:
    """Aliases are never expanded: one to a list or mapping is refused like the thing itself."""
    seen = set()
    for key, value in document.value:
        line = f"line {key.start_mark.line + 1}"
        if not _is_plain(key):
            yield f"{line}: a key must be one short name"
        elif not _is_plain(value):
            yield f"{line}: {key.value} must have one plain value"
        elif Recipe.key(key.value) in seen:
            yield f"{line}: {key.value} is set twice"
        else:
            seen.add(Recipe.key(key.value))


def _is_plain(node: yaml.Node) -> bool:
    return isinstance(node, yaml.ScalarNode) and len(node.value) <= _MOST_LETTERS
