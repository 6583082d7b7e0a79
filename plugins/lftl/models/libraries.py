"""The architectures that torchvision and timm know, and how they prepare images for them."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import timm
import torchvision

from lftl.config.preprocessing import Preprocessing, as_size
from lftl.errors import LftlError, suggestion
from lftl.models.architectures import WITH_AUXILIARY_HEADS, build_classifier, without_weights
from lftl.models.backbones import pretrained_config
from lftl.models.matching import Misfit, State, WhichCopy, match_stock
from lftl.store.checkpoint import Architecture

USUAL = Preprocessing(keep_aspect=True)
_NEAR_FAMILY = 0.8  # of the best family's likeness to the keys
_RELATED = 0.5


class Stock(NamedTuple):
    library: str
    name: str  # perhaps with the tag of its pretrained weights, after a dot

    def __str__(self) -> str:
        return f"{self.library}:{self.name}"

    def preprocessing(self) -> Preprocessing:
        if self.library == "timm":
            config = pretrained_config(self.name)
            return of_timm(config.to_dict()) if config else USUAL
        name, _, tag = self.name.partition(".")
        weights = torchvision.models.get_model_weights(name).__members__
        if tag.upper() not in ("", *weights):
            raise LftlError(
                f"torchvision's {name} has the weights {', '.join(weights)}, not {tag}."
            )
        steps = weights[tag.upper() or "DEFAULT"].transforms()
        sizes = (steps.resize_size[0], steps.crop_size[0])
        return Preprocessing(*sizes, steps.mean, steps.std, steps.interpolation.value, True)

    def architecture(self, inputs: Preprocessing, transform_input: bool = True) -> Architecture:
        if self.library == "timm":
            config = pretrained_config(self.name)
            size = inputs.crop if config and config.fixed_input_size else None
            return Architecture(self.name, 0, size)
        name, options = self.name.partition(".")[0], {}
        if name in WITH_AUXILIARY_HEADS:
            options = {"aux_logits": False, "transform_input": transform_input}
        size = inputs.crop if name.startswith("vit") else None
        return Architecture(name, 0, size, self.library, config=json.dumps(options))


def of_timm(config: Mapping[str, Any]) -> Preprocessing:
    crop = config["input_size"][1:]
    resize = [int(side / config["crop_pct"]) for side in crop]
    style = (config["mean"], config["std"], config["interpolation"])
    return Preprocessing(
        as_size(resize), as_size(crop), *style, config.get("crop_mode") != "squash"
    )


def named(backbone: str) -> list[Stock]:
    """`backbone` may start with `timm:` or `torchvision:`. torchvision's comes first."""
    wanted, _, name = backbone.rpartition(":")
    bare, _, tag = name.partition(".")
    is_torchvisions = bare in _torchvision_names() and re.match("$|IMAGENET|DEFAULT", tag.upper())
    knows = {"torchvision": is_torchvisions, "timm": timm.is_model(name)}
    if is_torchvisions and tag:
        knows["timm"] = False
    if found := [Stock(lib, name) for lib in knows if knows[lib] and wanted in ("", lib)]:
        return found
    nearest = suggestion(name, [*_torchvision_names(), *timm.list_models()])
    raise LftlError(f"Neither torchvision nor timm has an architecture {backbone!r}{nearest}.")


def guessed(state: State, changes: Mapping[str, Any]) -> list[Stock]:
    """The architectures that the weights fit: torchvision's or, if there are none, timm's."""
    for library in ("torchvision", "timm"):
        families, kinds = _families(library), _kinds(state)
        likeness = [_likeness(kinds, family[0]) for family in families]
        pairs = zip(families, likeness, strict=True)
        near = [s for family, n in pairs if n and n >= _NEAR_FAMILY * max(likeness) for s in family]
        if found := list(fitting(state, near, changes)):
            return found
    return []


def relatives(stock: Stock, state: State) -> list[Stock]:
    """The architectures of its family, if the keys are of that family's kinds."""
    bare = stock._replace(name=stock.name.partition(".")[0])
    if _likeness(_kinds(state), bare) < _RELATED:
        return []
    return next((family for family in _families(stock.library) if bare in family), [])


def fitting(state: State, stocks: Iterable[Stock], changes: Mapping[str, Any]) -> Iterator[Stock]:
    sizes = {key: changes[key] for key in ("resize", "crop") if key in changes}
    for stock in stocks:
        try:
            match_stock(state, stock.architecture(stock.preprocessing().changed(sizes)))
        except (Misfit, LftlError) as error:
            if not isinstance(error, WhichCopy):
                continue
        yield stock


def _families(library: str) -> list[list[Stock]]:
    """The architectures that one module defines."""
    if library == "timm":
        names = [timm.list_models(module=module) for module in timm.list_modules()]
    else:
        by_module: dict[str, list[str]] = {}
        for name in _torchvision_names():
            module = torchvision.models.get_model_builder(name).__module__
            by_module.setdefault(module, []).append(name)
        names = list(by_module.values())
    return [[Stock(library, name) for name in family] for family in names if family]


def _likeness(kinds: set[str], stock: Stock) -> float:
    """The share of these kinds of key that the architecture has too."""
    with without_weights():
        model = build_classifier(Architecture(stock.name, 0, library=stock.library), 2)
    return len(kinds & _kinds(model.state_dict())) / max(1, len(kinds))


def _kinds(keys: Iterable[str]) -> set[str]:
    """The end of each key, without numbers, as a prefix may come before it."""
    return {".".join(re.sub(r"[\d.]+", " ", key).split()[-2:]) for key in keys}


def _torchvision_names() -> list[str]:
    return torchvision.models.list_models(torchvision.models)
