"""Models in and out. Importing this loads torch."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any

from torch import nn

from lftl.config.preprocessing import Preprocessing
from lftl.config.recipe_files import RecipeSource, load_recipe
from lftl.config.settings import Recipe
from lftl.data.class_lists import class_names
from lftl.errors import LftlError, as_path
from lftl.evaluation.pool_labels import write_labels
from lftl.loop.arguments import CheckpointSource, check_output, open_checkpoint
from lftl.models import exporting, importing
from lftl.models.hub import from_hub
from lftl.models.own_modules import ModuleSource, register_module
from lftl.store.atomic import atomic_path
from lftl.store.checkpoint import Checkpoint
from lftl.store.checkpoint_file import save_checkpoint

__all__ = ["export_model", "import_model", "init_model", "register_module", "to_module"]
log = logging.getLogger(__name__)
_WRITERS = {
    "state-dict": exporting.write_state_dict,
    "safetensors": exporting.write_safetensors,
    "hf": exporting.write_hf,
    "pt2": exporting.write_pt2,
    "shot": exporting.write_shot,
    "onnx": exporting.write_onnx,
    "labels": write_labels,
}


def import_model(
    module: ModuleSource | None = None,
    out: str | Path | None = None,
    *,
    weights: str | Path | None = None,
    backbone: str | None = None,
    shot: str | Path | None = None,
    hub: str | Path | None = None,
    classes: Sequence[str] | str | Path | None = None,
    check: str | Path | None = None,
    recipe: RecipeSource = "default",
    settings: Mapping[str, object] | None = None,
    force: bool = False,
    **options: Any,
) -> Checkpoint:
    """A first checkpoint from a model that exists already.

    Args:
        module: an `nn.Module`, or what `--module` takes. It gets the `weights`, if there are any.
        weights: a state dict, a training checkpoint, safetensors or an ONNX file.
        backbone: their architecture in torchvision or timm. Default: the one that they fit.
        shot: a folder with SHOT's three files.
        hub: a Hugging Face repository or folder.
        classes: the names in the order of the outputs, or a file of them.
        check: labelled images, or a CSV of the model's own predictions, to test the import on.
        options: `key`, `activation`, `transform_input`, corrections to the fields of
            `Preprocessing`, and settings. Settings may also be given as `settings`.
    """
    hints = importing.Hints(**_taken(options, importing.Hints))
    changes = _taken(options, Preprocessing)
    chosen = load_recipe(recipe, {**(settings or {}), **options}, stored=Recipe())
    parts = [f for place in (shot, hub) if place for f in as_path(place, "A folder").glob("*")]
    check_output(out, force, module, weights, classes, check, recipe, *parts)
    names = None if classes is None else class_names(classes)
    file = None if weights is None else as_path(weights, "The weights")
    is_onnx = file is not None and file.suffix.lower() == ".onnx"
    given = [module is not None or file is not None, shot is not None, hub is not None]
    if sum(given) != 1 or (backbone and (module is not None or not file or is_onnx)):
        raise LftlError(
            "Give one model: --weights, with --backbone or --module or alone; --shot; or --hub."
        )
    if module is not None:
        imported = importing.from_module(module, file, hints, changes)
    elif file and is_onnx:
        imported = importing.from_onnx(file, changes)
    elif file:
        imported = importing.from_weights(file, backbone and str(backbone), hints, changes)
    elif shot:
        imported = importing.from_shot(as_path(shot, "A folder"), changes)
    else:
        imported = from_hub(str(hub), changes)
    checkpoint = Checkpoint(imported.as_model(names), chosen, packaging=imported.packaging)
    if check is not None:
        from lftl.evaluation.preprocessing_check import check_preprocessing

        check_preprocessing(imported, checkpoint.model.classes, as_path(check, "The check"))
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
    if len(names := class_names(classes)) < 2:
        raise LftlError("A model needs at least 2 classes.")
    model = importing.from_backbone(chosen, len(names)).as_model(names)
    checkpoint = Checkpoint(model, chosen)
    if out is not None:
        save_checkpoint(checkpoint, out, overwrite=force)
    return checkpoint


def export_model(
    cur: CheckpointSource, format: str, out: str | Path, *, force: bool = False
) -> None:
    """Write the model as state-dict, safetensors, onnx or pt2, or as a folder: hf or shot.

    The format labels is not the model, but a CSV with the best label of each pool image.
    """
    if str(format) not in _WRITERS:
        raise LftlError(f"The format is {format!r}, but must be one of {', '.join(_WRITERS)}.")
    checkpoint = open_checkpoint(cur)
    check_output(out, force, checkpoint)
    if checkpoint.model.architecture.library == "onnx" and format not in ("onnx", "labels"):
        raise LftlError("A model that came as ONNX can only go back as ONNX. Add --format onnx.")
    overwrite = force and format not in ("shot", "hf")
    with atomic_path(as_path(out, "The output"), overwrite=overwrite) as partial:
        _WRITERS[format](exporting.calibrated(checkpoint), partial)


def to_module(cur: CheckpointSource) -> nn.Module:
    """The model in its own architecture, in eval mode: normalised images in, logits out."""
    return exporting.plain_classifier(exporting.calibrated(open_checkpoint(cur)).model)


def _taken(options: dict[str, Any], kind: type) -> dict[str, Any]:
    """Remove the options that are fields of the dataclass `kind`, and give them."""
    return {field.name: options.pop(field.name) for field in fields(kind) if field.name in options}
