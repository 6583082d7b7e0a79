"""From other libraries' files to a checkpoint's model, with the same logits."""

import json
import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch
from torch import nn

from lftl.config.preprocessing import Preprocessing
from lftl.config.settings import Recipe
from lftl.data.class_lists import check_classes
from lftl.errors import LftlError, shortened, some_of
from lftl.models import libraries
from lftl.models.architectures import ACTIVATIONS, build_classifier, first_convolution
from lftl.models.backbones import create_backbone, describe_backbone
from lftl.models.heads import agree, taken_apart
from lftl.models.matching import Match, Misfit, State, class_count, match_module, match_stock
from lftl.models.network import Network
from lftl.models.onnx_models import read_onnx
from lftl.models.own_modules import ModuleSource, load_module, register_module
from lftl.models.records import load_weights, new_network, record
from lftl.models.weight_files import read_state_dict, refuse_fastai
from lftl.store.checkpoint import Architecture, Model, Packaging
from lftl.utils.limits import check_limit

Changes = Mapping[str, Any]  # to the preprocessing that the model's library implies
_WIDEST_BOTTLENECK = 16384  # as in a recipe
_SHOT_DEPTHS = ("resnet50", "resnet101", "resnet18", "resnet34", "resnet152")
_OTHER_WAYS = "Check --backbone and --crop, or name the code that builds your model with --module."
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Hints:
    """What a file of weights does not say."""

    key: str | None = None  # where in the file the weights are, if it holds several sets
    activation: str | None = None  # between the layers of a head of the user's own
    transform_input: bool | None = None  # torchvision's Inception and GoogLeNet


@dataclass(frozen=True)
class Imported:
    network: Network
    architecture: Architecture
    preprocessing: Preprocessing
    classes: Sequence[str] | None = None
    packaging: Packaging = field(default_factory=Packaging)

    def as_model(self, classes: Sequence[str] | None) -> Model:
        count = len(self.network.classifier.weight)
        names = [str(name) for name in classes or self.classes or range(count)]
        if len(names) != count:
            has = "one output, for 2 classes" if self.architecture.binary else f"{count} outputs"
            raise LftlError(f"There are {len(names)} class names, but the model has {has}.")
        check_classes("The model", names)
        if len(set(names)) < count:
            raise LftlError("Two classes have the same name. Give different names with --classes.")
        return record(self.network, self.architecture, names, self.preprocessing)


def from_module(
    source: ModuleSource, weights: Path | None, hints: Hints, changes: Changes
) -> Imported:
    module = load_module(source)
    architecture = Architecture(register_module(module), 0, library="module")
    model, packaging = build_classifier(architecture, 0), Packaging()
    if weights:
        state, key = read_state_dict(weights, hints.key)
        try:
            packaging = _load(model, state, match_module(state, model, architecture, key))
        except Misfit as misfit:
            raise LftlError(f"{weights} does not fit: the module {misfit}.") from None
    if shape := getattr(module, "meta", {}).get("input_shape"):  # an exported program knows it
        inputs = _for_shape(shape)
    else:
        first = first_convolution(model)
        is_grey = first and model.get_submodule(first).in_channels == 1
        inputs = libraries.USUAL.grey() if is_grey else libraries.USUAL
    return replace(imported(model, architecture, inputs.changed(changes)), packaging=packaging)


def from_weights(path: Path, backbone: str | None, hints: Hints, changes: Changes) -> Imported:
    stocks = libraries.named(backbone) if backbone else None
    state, key = read_state_dict(path, hints.key)
    refuse_fastai(path, state)
    if hints.activation not in (None, *ACTIVATIONS):
        raise LftlError(f"The activation must be one of {', '.join(ACTIVATIONS)}.")
    misfits, sizes = [], {name: changes[name] for name in ("resize", "crop") if name in changes}
    for stock in stocks or [_guessed(path, state, changes)]:
        inputs = stock.preprocessing().changed(sizes)
        architecture = stock.architecture(inputs, hints.transform_input is not False)
        try:
            match = match_stock(state, architecture, key, hints.activation or "relu")
        except Misfit as misfit:
            misfits.append(f"{stock.library}'s {stock.name} {misfit}")
            continue
        options = json.loads(match.architecture.config)
        _say_assumptions(options, hints)
        model = build_classifier(match.architecture, match.classes)
        packaging, inputs = (
            _load(model, state, match),
            inputs.grey() if "grey" in options else inputs,
        )
        found = imported(model, match.architecture, inputs.changed(changes))
        return replace(found, packaging=packaging)
    fitting = [str(s) for s in libraries.fitting(state, libraries.relatives(stock, state), changes)]
    remedy = f"It fits {some_of(fitting)}." if fitting else _OTHER_WAYS
    raise LftlError(f"{path} does not fit: {'; '.join(misfits)}. {remedy}")


def from_onnx(path: Path, changes: Changes) -> Imported:
    model, options, runner, metadata = read_onnx(path)
    inputs, classes = _for_shape(runner.shape), None
    if {"classes", "preprocessing"} <= metadata.keys():  # as lftl exports them
        try:
            inputs = Preprocessing(**json.loads(metadata["preprocessing"]))
            classes = list(json.loads(metadata["classes"]))
        except (TypeError, ValueError):
            log.warning("The metadata of %s is not lftl's, so it is not used.", path)
    inputs = inputs.changed(changes)
    architecture = Architecture(path.name, 0, library="onnx", config=json.dumps(options))
    found, images = imported(model, architecture, inputs), torch.randn(2, *inputs.shape)
    if not agree(model(images).detach(), torch.from_numpy(runner(images.numpy()))):
        raise LftlError(
            f"{path} does more than a softmax or a sigmoid after its last linear layer."
        )
    log.info("An ONNX graph cannot be trained, so rounds will fit only its last layer.")
    return replace(found, classes=classes)


def from_backbone(recipe: Recipe, classes: int) -> Imported:
    """The recipe's pretrained backbone, under a last layer of zeros."""
    architecture, preprocessing, weights = describe_backbone(recipe)
    architecture = replace(architecture, bottleneck=0)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(recipe.seed)
        model = create_backbone(architecture, weights, classes)
    found = imported(model, architecture, preprocessing)
    for parameter in found.network.classifier.parameters():
        nn.init.zeros_(parameter)
    return found


def from_shot(folder: Path, changes: Changes) -> Imported:
    parts = {"backbone": "F", "neck": "B", "classifier": "C"}
    state = {
        f"{part}.{key.removeprefix('module.').removeprefix('fc.')}": value
        for part, letter in parts.items()
        for key, value in read_state_dict(folder / f"source_{letter}.pt")[0].items()
    }
    if "classifier.weight_v" not in state:
        raise LftlError(f"{folder}/source_C.pt is not SHOT's weight-normalised classifier.")
    last = state["classifier.weight_v"]
    classes, bottleneck = class_count(last), last.shape[1]
    check_limit(f"The bottleneck in {folder}", bottleneck, _WIDEST_BOTTLENECK, "features")
    preprocessing = Preprocessing().changed(changes)
    for name in _SHOT_DEPTHS:
        architecture = Architecture(name, bottleneck)
        network = new_network(architecture, classes, preprocessing.shape, "none")
        with suppress(Misfit):
            _load(network, state, match_module(state, network, architecture, None))
            return Imported(network, architecture, preprocessing)
    raise LftlError(f"The files in {folder} fit none of SHOT's {', '.join(_SHOT_DEPTHS)}.")


def imported(model: nn.Module, architecture: Architecture, inputs: Preprocessing) -> Imported:
    return Imported(*taken_apart(model, architecture, inputs.shape), inputs)


def _guessed(path: Path, state: State, changes: Changes) -> libraries.Stock:
    found = libraries.guessed(state, changes)
    if not found:
        raise LftlError(
            f"{path} fits no architecture of torchvision or timm. With --backbone, lftl names the "
            f"difference. {_OTHER_WAYS}"
        )
    if len(found) > 1:  # the same shapes may go with another padding, activation or input
        names = some_of([str(stock) for stock in found], 12)
        raise LftlError(f"{path} fits several architectures: {names}. Choose with --backbone.")
    log.info("The weights fit %s.", found[0])
    return found[0]


def _say_assumptions(options: Mapping[str, Any], hints: Hints) -> None:
    has_activation = any(layer[0] in ACTIVATIONS for layer in options.get("head_layers", ()))
    if has_activation and hints.activation is None:
        log.warning("The head's activation is taken to be ReLU. --activation names another.")
    if "transform_input" in options and hints.transform_input is None:
        log.warning(
            "transform_input is taken to be on, as it is with torchvision's pretrained weights. "
            "If you trained without it, add --no-transform-input."
        )


def _load(model: nn.Module, state: State, match: Match) -> Packaging:
    load_weights(model, {ours: state[theirs] for theirs, ours in match.keys.items()}, strict=False)
    keys = match.keys | match.copies
    extras = {key: tensor.detach() for key, tensor in state.items() if key not in keys}
    if extras:
        log.info(
            "These are kept for the export, but not run: %s.", shortened(some_of([*extras], 3))
        )
    if slashed := [key for key in extras if "/" in key or not key.strip(".")]:
        raise LftlError(
            f"The key {shortened(slashed[0])!r} cannot be stored. Remove it from the file."
        )
    arrays = {k: (t.float() if t.is_floating_point() else t).numpy() for k, t in extras.items()}
    return Packaging({key: keys[key] for key in state if key in keys}, arrays)


def _for_shape(shape: Sequence[Any]) -> Preprocessing:
    """The usual preprocessing, for (channels, height, width) as far as those are fixed."""
    if len(shape) != 3:
        raise LftlError("The model must take a batch of images, which has 4 dimensions.")
    inputs = libraries.USUAL.grey() if shape[0] == 1 else libraries.USUAL
    return inputs.changed({"crop": shape[1:]} if all(type(n) is int for n in shape[1:]) else {})
