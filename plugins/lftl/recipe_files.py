"""Recipes as YAML files: the built-in ones by name, and users' own by path."""

from collections.abc import Mapping
from importlib import resources
from pathlib import Path

import yaml

from lftl.data.text import read_text
from lftl.errors import LftlError, raise_all, suggestion
from lftl.settings import Recipe

RecipeSource = str | Path | Recipe


def built_in_recipes() -> dict[str, Path]:
    files = (Path(str(file)) for file in resources.files("lftl.recipes").iterdir())
    return {file.stem: file for file in sorted(files) if file.suffix == ".yaml"}


def load_recipe(source: RecipeSource, settings: Mapping[str, object] | None = None) -> Recipe:
    """The recipe with this name or path, then `settings` on top of it."""
    recipe = source if isinstance(source, Recipe) else _load(str(source), Path(), ())
    return recipe.updated(settings) if settings else recipe


def _load(name: str, folder: Path, children: tuple[Path, ...]) -> Recipe:
    built_in = built_in_recipes()
    path = built_in.get(name.lower(), folder / Path(name).expanduser())
    if not path.exists() or path.is_dir():
        raise LftlError(
            f"There is no recipe {name!r}{suggestion(name, built_in)}. "
            f"Give a YAML file or one of: {', '.join(built_in)}."
        )
    if path.resolve() in children:
        raise LftlError(f"The recipe {path} is its own base.")
    values = _read(path)
    base = values.pop("base", "default")
    inherited = (
        Recipe() if base == "none" else _load(base, path.parent, (*children, path.resolve()))
    )
    return inherited.updated(values, f"The recipe {path}")


def _read(path: Path) -> dict[str, str]:
    """Values stay text, so YAML's guesses (1e-3 as a string, `no` as false) play no part."""
    try:
        document = yaml.compose(read_text(path), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise LftlError(f"The recipe {path} is not valid YAML: {error}") from None
    if not isinstance(document, yaml.MappingNode):
        raise LftlError(f"The recipe {path} must hold lines of 'key: value'.")
    values, problems = {}, []
    for key, value in document.value:
        line = key.start_mark.line + 1
        if not isinstance(key, yaml.ScalarNode) or not isinstance(value, yaml.ScalarNode):
            named = key.value if isinstance(key, yaml.ScalarNode) else "a key"
            problems.append(f"line {line}: {named} must have one plain value")
        elif Recipe.key(key.value) in values:
            problems.append(f"line {line}: {key.value} is set twice")
        else:
            values[Recipe.key(key.value)] = value.value
    raise_all(f"The recipe {path} cannot be used", problems)
    return values
