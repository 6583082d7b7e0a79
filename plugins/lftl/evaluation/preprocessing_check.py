"""Checking an imported model on a few known images, and finding the preprocessing that fits."""

import copy
import json
import logging
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy.special import log_softmax

from lftl.config.preprocessing import INTERPOLATIONS, Preprocessing, sides, written
from lftl.data.depth import with_white_levels
from lftl.data.listing import is_folder, list_images
from lftl.data.pixels import Pixels, readable
from lftl.data.pool import open_pool
from lftl.data.tables import IMAGES_AND_LABELS, find_header
from lftl.data.truth import Truth
from lftl.errors import LftlError
from lftl.models.importing import Imported
from lftl.training.devices import choose_runtime
from lftl.training.inference import infer
from lftl.training.inputs import ImageInputs
from lftl.utils.arrays import Floats
from lftl.utils.text import read_text

_PREDICTIONS = IMAGES_AND_LABELS._replace(values=("predicted", "prediction"))
_CONFIDENCES = IMAGES_AND_LABELS._replace(values=("confidence", "probability"))
_IMAGES, _SWEEPS = 48, 2
_SAME_CONFIDENCE = 0.02  # on average. Libraries resize and decode slightly differently
_SAME_CLASSES = 0.95
_SIGNIFICANT = 3  # standard errors, as a few dozen variants are compared
_NORMALISATIONS = [
    ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
    ((0.5,) * 3, (0.5,) * 3),
    ((0.0,) * 3, (1.0,) * 3),
    ((0.0,) * 3, (1 / 255,) * 3),
]
_CROPS = (32, 64, 96, 128, 160, 192, 224, 256, 299, 320, 384)
_MARGINS = (1, 232 / 224, 256 / 224)
log = logging.getLogger(__name__)


class _Variant(NamedTuple):
    inputs: Preprocessing
    transform_input: bool | None  # for the models that have it


class _Fit(NamedTuple):
    losses: Floats  # for each image
    agreement: float


def check_preprocessing(imported: Imported, classes: Sequence[str], known: Path) -> None:
    """Raise if the labels or predictions at `known` show that the model's inputs are wrong."""
    check = _Check(imported, classes, known)
    option = json.loads(imported.architecture.config).get("transform_input")
    given = _Variant(imported.preprocessing, option)
    found = check.fit(given)
    best = given if check.is_exact(given) else check.search(given)
    gains, better = found.losses - check.fit(best).losses, check.fit(best)
    if check.has_predictions:
        is_wrong, helps = not check.is_exact(given), check.is_exact(best)
    else:
        is_significant = gains.mean() > _SIGNIFICANT * gains.std() / np.sqrt(len(gains))
        is_wrong = helps = bool(is_significant and better.agreement > found.agreement)
    result = f"The model agrees with {known} on {found.agreement:.0%} of {len(gains)} images"
    if not is_wrong:
        log.info("%s.", result)
        return
    if check.has_confidences:
        result += f", and its confidence is off by {found.losses.mean():.2f}"
    remedy = "No usual preprocessing mends that. Check the classes' order and the architecture"
    if helps:
        remedy = f"It agrees on {better.agreement:.0%} with: {_options(best, given)}"
    raise LftlError(f"{result}, so nothing was written. {remedy}")


class _Check:
    def __init__(self, imported: Imported, classes: Sequence[str], known: Path) -> None:
        text = "" if is_folder(known) else read_text(known)
        self.has_predictions = bool(find_header(known, text, _PREDICTIONS))
        self.has_confidences = self.has_predictions and bool(find_header(known, text, _CONFIDENCES))
        headings = _PREDICTIONS if self.has_predictions else IMAGES_AND_LABELS
        pool = open_pool(known, headings)
        pool = with_white_levels(pool.subset(np.arange(min(_IMAGES, len(pool)))), 0)
        self._pool, self._imported = readable(pool, imported.preprocessing), imported
        if not len(self._pool):
            raise LftlError(f"No image in {known} can be read.")
        self._labels = Truth(known, headings).of(self._pool.ids, classes)
        self._confidences = _confidences(known, self._pool.ids) if self.has_confidences else None
        self._runtime, self._fits = choose_runtime("auto", "float32"), dict[_Variant, _Fit]()

    def is_exact(self, variant: _Variant) -> bool:
        losses, agreement = self.fit(variant)
        if self.has_confidences:
            return bool(losses.mean() <= _SAME_CONFIDENCE)
        return agreement >= (_SAME_CLASSES if self.has_predictions else 1)

    def search(self, best: _Variant) -> _Variant:
        """Any single change, or else one kind after another until nothing is left to explain.

        Single ones come first, because a wrong change can partly make up for the mistake.
        """
        kinds = (_colours, _framings, _crops)
        single = self._best_of(best, [variant for changes in kinds for variant in changes(best)])
        if self.is_exact(single):
            return single
        for _, changes in product(range(_SWEEPS), kinds):
            if self.is_exact(best := self._best_of(best, list(changes(best)))):
                break
        return best

    def _best_of(self, best: _Variant, others: Sequence[_Variant]) -> _Variant:
        for variant in others:
            # A model that is built for one size fails on another, in its own way.
            with suppress(RuntimeError, AssertionError, ValueError):
                best = min(best, variant, key=lambda each: self.fit(each).losses.mean())
        return best

    def fit(self, variant: _Variant) -> _Fit:
        if variant not in self._fits:
            self._fits[variant] = self._measured(variant)
        return self._fits[variant]

    def _measured(self, variant: _Variant) -> _Fit:
        network, rows = copy.deepcopy(self._imported.network), np.arange(len(self._pool))
        for module in network.modules():
            if variant.transform_input is not None and hasattr(module, "transform_input"):
                vars(module)["transform_input"] = variant.transform_input
        images = ImageInputs(Pixels(self._pool, variant.inputs), self._runtime)
        logits = infer(self._runtime.place(network), images, rows, self._runtime)[1]
        chosen = log_softmax(logits, axis=1)[rows, self._labels]
        losses = -chosen if self._confidences is None else abs(np.exp(chosen) - self._confidences)
        return _Fit(
            np.nan_to_num(losses, nan=np.inf), float(np.mean(logits.argmax(axis=1) == self._labels))
        )


def _confidences(known: Path, ids: Sequence[str]) -> Floats:
    cells = list_images(known.resolve(), _CONFIDENCES).entries
    with suppress(ValueError):
        values = np.array([str(cells[name]).replace(",", ".") for name in ids], float)
        if ((values >= 0) & (values <= 1)).all():
            return values
    raise LftlError(f"The confidences in {known} must be numbers from 0 to 1.")


def _colours(variant: _Variant) -> Iterator[_Variant]:
    inputs, flags = variant.inputs, [None] if variant.transform_input is None else [True, False]
    for (mean, std), flag in product(_NORMALISATIONS, flags):
        changed = replace(inputs, mean=mean, std=std)
        yield _Variant(changed if inputs.channels == 3 else changed.grey(), flag)


def _crops(variant: _Variant) -> Iterator[_Variant]:
    if isinstance(variant.inputs.crop, int):
        yield from (variant._replace(inputs=variant.inputs.changed({"crop": c})) for c in _CROPS)


def _framings(variant: _Variant) -> Iterator[_Variant]:
    inputs = variant.inputs
    changes: list[dict[str, Any]] = [{"bgr": not inputs.bgr}] * (inputs.channels == 3)
    changes += [{"interpolation": name} for name in INTERPOLATIONS[:3]]
    for margin, keep_aspect in product(_MARGINS, (True, False)):
        resize = tuple(int(margin * side + 1e-6) for side in sides(inputs.crop))
        changes.append({"resize": resize, "keep_aspect": keep_aspect})
    return (variant._replace(inputs=replace(inputs, **change)) for change in changes)


def _options(best: _Variant, given: _Variant) -> str:
    """The options of `lftl import` that make the difference."""
    inputs, old = best.inputs, given.inputs
    mean, std = (
        " ".join(f"{value:.6g}" for value in values) for values in (inputs.mean, inputs.std)
    )
    options = {
        f"--resize {written(inputs.resize)} --crop {written(inputs.crop)}": ("resize", "crop"),
        f"--mean {mean} --std {std}": ("mean", "std"),
        f"--interpolation {inputs.interpolation}": ("interpolation",),
        "--keep-aspect" if inputs.keep_aspect else "--stretch": ("keep_aspect",),
        "--bgr" if inputs.bgr else "--rgb": ("bgr",),
    }
    found = [
        text
        for text, names in options.items()
        if any(getattr(inputs, n) != getattr(old, n) for n in names)
    ]
    if best.transform_input != given.transform_input:
        found.append("--transform-input" if best.transform_input else "--no-transform-input")
    return " ".join(found)
