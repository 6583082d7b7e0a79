"""Models in and out. Importing this loads torch."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from torch import nn

from lftl.config.recipe_files import RecipeSource, load_recipe
from lftl.config.settings import Recipe
from lftl.data.class_lists import read_class_list
from lftl.errors import LftlError
from lftl.loop.arguments import (
    CheckpointSource,
    check_output,
    open_checkpoint,
)
from lftl.models import exporting, importing
from lftl.models.users_models import register_module
from lftl.store.atomic import atomic_path
from lftl.store.checkpoint import Checkpoint, ClassChanges
from lftl.store.checkpoint_file import save_checkpoint

__all__ = ["export_model", "import_model", "init_model", "register_module", "to_module"]
log = logging.getLogger(__name__)
_WRITERS = {
    "state-dict": exporting.write_state_dict,
    "safetensors": exporting.write_safetensors,
    "shot": exporting.write_shot,
    "onnx": exporting.write_onnx,
}


def import_model(
    module: nn.Module | None = None,
    out: str | Path | None = None,
    *,
    weights: str | Path | None = None,
    backbone: str | None = None,
    shot: str | Path | None = None,
    hub: str | None = None,
    classes: Sequence[str] | str | Path | None = None,
    recipe: RecipeSource = "default",
    settings: Mapping[str, object] | None = None,
    force: bool = False,
    **preprocessing: Any,
) -> Checkpoint:
    """A first checkpoint from a module, `weights` and `backbone`, SHOT's folder or a `hub` name.

    `classes` are the names in the order of the logits, or a file of them. `settings` change
    the `recipe` that the checkpoint remembers. Further arguments correct the fields of
    `Preprocessing`, which default to those of the model's library.
    """
    chosen = load_recipe(recipe, settings, stored=Recipe())
    parts = [file for folder in (shot, hub) if folder for file in Path(folder).glob("*")]
    check_output(out, force, weights, classes, recipe, *parts)
    names = read_class_list(Path(classes)) if isinstance(classes, str | Path) else classes
    given = [source for source in (module, weights, shot, hub) if source is not None]
    if len(given) != 1 or (weights is None) != (backbone is None):
        raise LftlError("Give one model: --weights with --backbone, --shot, or --hub.")
    if module is not None:
        imported = importing.from_module(module, preprocessing)
    elif weights and backbone:
        imported = importing.from_weights(Path(weights), backbone, preprocessing)
    elif shot:
        imported = importing.from_shot(Path(shot), preprocessing)
    else:
        imported = importing.from_hub(str(hub), preprocessing)
    checkpoint = Checkpoint(imported.as_model(names), chosen)
    if not names and not imported.classes:
        log.warning("The classes are named 0, 1, 2 and so on. --classes gives them names.")
    if out is not None:
        save_checkpoint(checkpoint, out, overwrite=force)
    return checkpoint


def init_model(
    classes: Sequence[str] | str | Path,
    out: str | Path | None = None,
    *,
    recipe: RecipeSource = "default",
    force: bool = False,
    **settings: object,
) -> Checkpoint:
    """A first checkpoint from class names, or a file of them, and a pretrained backbone.

    The model is equally unsure of every class until the first round. The settings `backbone` and
    `backbone_weights` choose it, and `resize` and `crop` the size of its inputs.
    """
    # There is no old domain to rehearse.
    chosen = load_recipe(load_recipe(recipe).updated({"beta_replay": 0}), settings)
    check_output(out, force, classes, recipe, chosen.backbone, chosen.backbone_weights)
    names = read_class_list(Path(classes)) if isinstance(classes, str | Path) else list(classes)
    if len(names) < 2:
        raise LftlError("A model needs at least 2 classes.")
    model = importing.from_backbone(chosen, len(names)).as_model(names)
    checkpoint = Checkpoint(model, chosen, class_changes=ClassChanges(dict.fromkeys(names, 0)))
    if out is not None:
        save_checkpoint(checkpoint, out, overwrite=force)
    return checkpoint


def export_model(
    cur: CheckpointSource, format: str, out: str | Path, *, force: bool = False
) -> None:
    """Write the model as state-dict, safetensors, onnx, or shot (a folder)."""
    if format not in _WRITERS:
        raise LftlError(f"The format is {format!r}, but must be one of {', '.join(_WRITERS)}.")
    checkpoint = open_checkpoint(cur)
    check_output(out, force, checkpoint)
    with atomic_path(Path(out), overwrite=force and format != "shot") as partial:
        _WRITERS[format](checkpoint, partial)


def to_module(cur: CheckpointSource) -> nn.Module:
    """The model in its own architecture, in eval mode: normalised images in, logits out."""
    return exporting.plain_classifier(open_checkpoint(cur).model)
