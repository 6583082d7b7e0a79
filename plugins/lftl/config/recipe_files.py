"""Recipes as YAML files: the built-in ones by name, and users' own by path."""

import os
from collections.abc import Iterator, Mapping
from importlib import resources
from pathlib import Path

import yaml

from lftl.config.settings import Recipe
from lftl.errors import LftlError, raise_first, suggestion
from lftl.utils.limits import check_limit
from lftl.utils.text import read_text

RecipeSource = str | Path | Recipe
MAX_RECIPE_BYTES = 100_000
MAX_SETTINGS = 200
_MOST_BASES = 20
_MOST_LETTERS = 1000


def built_in_recipes() -> dict[str, Path]:
    files = (Path(str(file)) for file in resources.files("lftl.recipes").iterdir())
    return {file.stem: file for file in sorted(files) if file.suffix == ".yaml"}


def load_recipe(source: RecipeSource, settings: Mapping[str, object] | None = None) -> Recipe:
    """The recipe with this name or path, then `settings` on top of it."""
    recipe = source if isinstance(source, Recipe) else _load(str(source), Path(), ())
    return recipe.updated(settings) if settings else recipe


def _load(name: str, folder: Path, children: tuple[Path, ...]) -> Recipe:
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
    inherited = (
        Recipe() if base == "none" else _load(base, path.parent, (*children, path.resolve()))
    )
    return inherited.updated(values, f"The recipe {path}")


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
