"""The checkpoint format, as docs/checkpoints.md describes it."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from lftl.config.preprocessing import Preprocessing
from lftl.config.settings import Recipe
from lftl.errors import LftlError
from lftl.store import hdf5
from lftl.store.atomic import atomic_path
from lftl.store.checkpoint import (
    NO_CLASS,
    Anchors,
    AnswerLog,
    Architecture,
    Checkpoint,
    ClassChanges,
    Domain,
    DomainCheck,
    Labels,
    Model,
    Packaging,
    PoolOutputs,
    Round,
    Weights,
)
from lftl.store.hdf5 import InCheckpoint, Stored, loaded
from lftl.store.migrations import answers_from_format_1, migrated_settings
from lftl.utils.arrays import Floats
from lftl.utils.limits import MAX_CLASSES, check_limit
from lftl.utils.white_levels import WhiteLevels

FORMAT_VERSION = 2
_EMBEDDINGS = ("embedding", "guide")
_CLASS_TABLES = (
    "consensus",
    "source_logits",
    "renormalised_logits",
    "name_logits",
    "held_out_logits",
)


def save_checkpoint(checkpoint: Checkpoint, path: str | Path, *, overwrite: bool = False) -> None:
    with atomic_path(Path(path), overwrite=overwrite) as partial, hdf5.writing(partial) as file:
        file.attrs["lftl_format"] = FORMAT_VERSION
        _write(file, checkpoint)


def load_checkpoint(path: str | Path) -> Checkpoint:
    """Weights, features and logits stay on disk until they are used."""
    path = Path(path).expanduser()
    with hdf5.reading(path) as file:
        version = file.attrs.get("lftl_format")
        if version is None:
            raise LftlError(f"{path} is an HDF5 file, but not an lftl checkpoint.")
        if version > FORMAT_VERSION:
            raise LftlError(
                f"{path} has format version {version}, and this lftl reads up to "
                f"{FORMAT_VERSION}. Upgrade lftl."
            )
        return _read(file, path.absolute(), version)


def _write(file: h5py.File, checkpoint: Checkpoint) -> None:
    model = checkpoint.model
    description = {
        "id": model.id,
        "architecture": asdict(model.architecture),
        "preprocessing": asdict(model.preprocessing),
    }
    hdf5.write_json(file, "model", description)
    hdf5.write_json(file, "recipe", asdict(checkpoint.recipe))
    hdf5.write_json(file, "history", [asdict(entry) for entry in checkpoint.history])
    hdf5.write_names(file, "classes", model.classes)
    hdf5.write_array(file, "classifier", loaded(model.classifier))
    if checkpoint.descriptions:
        hdf5.write_json(file, "descriptions", dict(checkpoint.descriptions))
    if checkpoint.base_classifier is not None:
        hdf5.write_array(file, "base_classifier", loaded(checkpoint.base_classifier))
    for name, tensor in loaded(model.weights).items():
        hdf5.write_array(file, f"weights/{name}", tensor)
    _write_table(file, "labels", vars(checkpoint.labels))
    _write_table(file, "answers", vars(checkpoint.answers))
    _write_table(file, "anchors", vars(checkpoint.anchors))
    hdf5.write_json(file, "class_changes", asdict(checkpoint.class_changes))
    _write_packaging(file, checkpoint.packaging)
    for name, outputs in {"pool": checkpoint.pool, "sample": checkpoint.sample}.items():
        if outputs:
            _write_images(file, name, {k: v for k, v in vars(outputs).items() if k != "arrays"})
    for number, domain in enumerate(checkpoint.domains):
        columns = dict(vars(domain))
        hdf5.write_json(file, f"domains/{number}/basis", columns.pop("basis"))
        _write_images(file, f"domains/{number}", columns)


def _write_packaging(file: h5py.File, packaging: Packaging) -> None:
    hdf5.write_json(file, "packaging", {"keys": packaging.keys, "processor": packaging.processor})
    for name, tensor in loaded(packaging.extras).items():
        hdf5.write_array(file, f"extras/{name}", tensor)


def _write_images(file: h5py.File, name: str, columns: dict[str, Any]) -> None:
    places, root, white = (columns.pop(key) for key in ("places", "root", "white"))
    location = list(places) if len(places) > 1 else "".join(places)
    hdf5.write_json(
        file, f"{name}/place", {"location": location, "root": str(root), "white": white}
    )
    _write_table(file, name, columns)


def _write_table(file: h5py.File, name: str, columns: dict[str, Any]) -> None:
    for column, values in columns.items():
        if column == "ids":
            hdf5.write_names(file, f"{name}/ids", values)
        elif values is not None:
            hdf5.write_array(file, f"{name}/{column}", values)


def _read(file: h5py.File, path: Path, version: int) -> Checkpoint:
    description = hdf5.read_json(file, "model")
    check_limit(path, len(hdf5.member(file, "classes")), MAX_CLASSES, "classes")
    model = Model(
        id=description["id"],
        architecture=Architecture(**description["architecture"]),
        classes=hdf5.read_names(file, "classes"),
        preprocessing=Preprocessing(**description["preprocessing"]),
        weights=InCheckpoint(path, description["id"], "weights"),
        classifier=InCheckpoint(path, description["id"], "classifier"),
    )
    labels, answers = _read_answers(file, version)
    changes = ClassChanges(
        **hdf5.read_json(file, "class_changes") if "class_changes" in file else {}
    )
    given = np.r_[labels.classes, answers.classes, [*changes.former.values()]]
    if not np.isin(given, np.arange(NO_CLASS, len(model.classes))).all():
        raise ValueError("a label is not one of the classes")
    if not changes.added.keys() <= {*model.classes}:
        raise ValueError("an added class is not one of the classes")
    history = [_round(entry) for entry in hdf5.read_json(file, "history")]
    domains = range(len(hdf5.member(file, "domains")) if "domains" in file else 0)
    settings = migrated_settings(hdf5.read_json(file, "recipe"), version)
    descriptions = hdf5.read_json(file, "descriptions") if "descriptions" in file else {}
    return Checkpoint(
        model=model,
        recipe=Recipe().updated(settings, f"The recipe in {path}"),
        pool=_read_outputs(file, "pool", path, model, len(history)),
        sample=_read_outputs(file, "sample", path, model, len(history)),
        labels=labels,
        anchors=Anchors(**_read_table(file, "anchors", "features")),
        history=history,
        descriptions={name: str(phrase) for name, phrase in descriptions.items()},
        base_classifier=_base_classifier(file, path, model),
        answers=answers,
        domains=[_read_domain(file, f"domains/{number}", model) for number in domains],
        class_changes=changes,
        packaging=_read_packaging(file, path, model),
    )


def _read_packaging(file: h5py.File, path: Path, model: Model) -> Packaging:
    if "packaging" not in file:
        return Packaging()
    stored = hdf5.read_json(file, "packaging")
    extras: Weights | Stored[Weights] = {}
    if "extras" in file:
        extras = InCheckpoint(path, model.id, "extras")
    return Packaging(dict(stored["keys"]), extras, str(stored["processor"]))


def _round(entry: dict[str, Any]) -> Round:
    checks = tuple(DomainCheck(**check) for check in entry.pop("domains", ()))
    return Round(**entry, domains=checks)


def _read_domain(file: h5py.File, name: str, model: Model) -> Domain:
    table = _read_images(file, name, "targets", "answered", "predicted")
    if table["targets"].shape[1:] != (len(model.classes),):
        raise ValueError(f"{name}/targets does not have a column for each class")
    return Domain(**table, basis=str(hdf5.read_json(file, f"{name}/basis")))


def _read_images(file: h5py.File, name: str, *columns: str) -> dict[str, Any]:
    place = hdf5.read_json(file, f"{name}/place")
    location, white = place["location"], place.get("white")
    return _read_table(file, name, *columns) | {
        "places": [str(p) for p in (location if isinstance(location, list) else [location]) if p],
        "root": Path(place["root"]),
        "white": WhiteLevels(*map(float, white)) if white else None,
    }


def _read_answers(file: h5py.File, version: int) -> tuple[Labels, AnswerLog]:
    columns = ("classes", "rounds", "audit")
    if version == 1:
        return answers_from_format_1(_read_table(file, "labels", *columns))
    labels = Labels(**_read_table(file, "labels", *columns, "exposed", "released"))
    return labels, AnswerLog(**_read_table(file, "answers", "classes"))


def _base_classifier(file: h5py.File, path: Path, model: Model) -> Stored[Floats] | None:
    if "base_classifier" not in file:
        return None
    if hdf5.member(file, "base_classifier").shape != hdf5.member(file, "classifier").shape:
        raise ValueError("base_classifier has another shape than classifier")
    return InCheckpoint(path, model.id, "base_classifier")


def _read_table(file: h5py.File, name: str, *columns: str) -> dict[str, Any]:
    table: dict[str, Any] = {"ids": hdf5.read_names(file, f"{name}/ids")}
    for column in ("digests", *columns):
        table[column] = hdf5.read_array(file, f"{name}/{column}")
        if len(table[column]) != len(table["ids"]):
            raise ValueError(f"{name}/{column} does not have a row for each ID")
    return table


def _read_outputs(
    file: h5py.File, name: str, path: Path, model: Model, rounds: int
) -> PoolOutputs | None:
    if name not in file:
        return None
    table = _read_images(file, name)
    classes, inputs = hdf5.member(file, "classifier").shape
    if classes != len(model.classes):
        raise ValueError("the classifier does not have a row for each class")
    row_shapes: dict[str, tuple[int, ...]] = {
        "features": (inputs - 1,),
        "logits": (classes,),
        "parent_logits": (classes,),
        "past_predictions": (rounds,),
    }
    for column in {*_EMBEDDINGS, *_CLASS_TABLES} & set(hdf5.member(file, name)):
        width = hdf5.member(file, f"{name}/{column}").shape[-1]
        row_shapes[column] = (width if column in _EMBEDDINGS else classes,)
    row_shapes |= dict.fromkeys({"taught", "held_out", "other"} & set(hdf5.member(file, name)), ())
    for column, row_shape in row_shapes.items():
        shape = hdf5.member(file, f"{name}/{column}").shape
        if shape != (len(table["ids"]), *row_shape):
            raise ValueError(f"{name}/{column} has the wrong shape, {shape}")
        table[column] = InCheckpoint(path, model.id, f"{name}/{column}")
    if "guide_whitening" in hdf5.member(file, name):
        if hdf5.member(file, f"{name}/guide_whitening").shape[1] != row_shapes["guide"][0] + 1:
            raise ValueError(f"{name}/guide_whitening does not fit {name}/guide")
        table["guide_whitening"] = InCheckpoint(path, model.id, f"{name}/guide_whitening")
    return PoolOutputs(**table)
