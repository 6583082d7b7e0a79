"""Which tensor of a user's state dict belongs where in an architecture."""

import json
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import groupby, takewhile
from typing import Any, NamedTuple

from torch import Tensor, nn

from lftl.errors import LftlError, some_of
from lftl.models.architectures import Layer, build_classifier, first_convolution, without_weights
from lftl.store.checkpoint import Architecture
from lftl.utils.limits import MAX_CLASSES, check_limit

State = Mapping[str, Tensor]
Shapes = dict[str, tuple[int, ...]]
_MARKED_CLASSES = 7919  # no other layer has this size, so it shows which ones are the last
_AVERAGED = re.compile(r"(?<![a-z])(ema|swa|avg|averaged)(?![a-z])", re.IGNORECASE)
_AUXILIARY = re.compile(r"(AuxLogits|aux[12])\.")
_OPTIONAL = "num_batches_tracked"


class Misfit(Exception):
    """Its message names the difference, and follows the architecture's name."""


class WhichCopy(LftlError):
    """The architecture fits, but it is unclear which of the file's copies of it is meant."""


class Match(NamedTuple):
    architecture: Architecture  # with the user's changes
    classes: int  # or 1, for a sigmoid
    keys: dict[str, str]  # the model's key for each of the user's that is to be loaded
    copies: dict[str, str]  # the same for averaged copies of the weights


def match_stock(
    state: State, stock: Architecture, key: str | None = None, activation: str = "relu"
) -> Match:
    """A library's architecture, perhaps with a grey input or a head of the user's own."""
    with without_weights():
        blank = build_classifier(stock, _MARKED_CLASSES)
    wanted = shapes_of(blank.state_dict())

    def under(prefix: str) -> Match:
        return _StockMatcher(state, prefix, wanted, blank, activation).match(stock)

    return _best(state, wanted, key, under)


def match_module(state: State, module: nn.Module, own: Architecture, key: str | None) -> Match:
    wanted = shapes_of(module.state_dict())

    def under(prefix: str) -> Match:
        inside = _inside(state, prefix)
        _compare(shapes_of({name: state[theirs] for name, theirs in inside.items()}), wanted)
        return Match(own, 0, {theirs: name for name, theirs in inside.items()}, {})

    return _best(state, wanted, key, under)


def shapes_of(state: State) -> Shapes:
    return {key: tuple(tensor.shape) for key, tensor in state.items()}


def class_count(last_layer: Tensor) -> int:
    """Checked before a model of that size is built."""
    if last_layer.ndim < 2 or not last_layer.numel():
        raise LftlError("The last layer's weights are not a matrix with a row for each class.")
    check_limit("The last layer", len(last_layer), MAX_CLASSES, "classes")
    return len(last_layer)


def _best(state: State, wanted: Shapes, key: str | None, under: Callable[[str], Match]) -> Match:
    """A file may hold several copies of the weights, each under its own prefix."""
    first = next(iter(wanted))
    found = [_plain(k).removesuffix(first) for k in state if f".{_plain(k)}".endswith(f".{first}")]
    matches, misfits = {}, []
    for prefix in sorted(found, key=len) or [_common_prefix(state)]:
        try:
            matches[prefix] = under(prefix)
        except Misfit as misfit:
            misfits.append(misfit)
    if not matches:
        raise misfits[0]
    averaged = [prefix for prefix in matches if _AVERAGED.search(prefix)]
    chosen = [prefix for prefix in matches if prefix not in averaged] or averaged
    if key is not None:
        chosen = [prefix for prefix in matches if prefix.startswith(f"{key.rstrip('.')}.")]
    if len(chosen) != 1:
        places = some_of([repr(prefix.rstrip(".")) for prefix in matches])
        raise WhichCopy(f"The model's weights are under {places}. Choose one with --key.")
    # An averaged copy that stayed as it was would bring the old model back unnoticed.
    twins = matches if chosen[0] in averaged else averaged
    copies = {theirs: ours for prefix in twins for theirs, ours in matches[prefix].keys.items()}
    return matches[chosen[0]]._replace(copies=copies)


class _StockMatcher:
    def __init__(
        self, state: State, prefix: str, wanted: Shapes, blank: nn.Module, activation: str
    ) -> None:
        self._state, self._prefix, self._activation = state, prefix, activation
        self._wanted, self._options = dict(wanted), dict[str, Any]()
        inside = _inside(state, prefix).items()
        self._inside = {k: theirs for k, theirs in inside if k in wanted or not _AUXILIARY.match(k)}
        self._last = [key for key, shape in wanted.items() if shape[:1] == (_MARKED_CLASSES,)]
        first = f"{first_convolution(blank)}.weight"
        if first in self._inside and state[self._inside[first]].shape[1:2] == (1,):
            self._wanted[first] = (wanted[first][0], 1, *wanted[first][2:])
            self._options["grey"] = True

    def match(self, stock: Architecture) -> Match:
        try:
            return self._as_built(stock)
        except Misfit:
            # The user may have replaced the last layer, or the block that holds it.
            layers = {key.rpartition(".")[0] for key in self._last}
            layer = layers.pop() if len(layers) == 1 else ""
            for slot in filter(None, (layer, layer.rpartition(".")[0])):
                with suppress(Misfit):
                    return self._with_own_head(stock, slot)
            raise

    def _as_built(self, stock: Architecture) -> Match:
        last = self._inside.get(self._last[0]) if self._last else None
        classes = 2 if last is None else class_count(self._state[last])
        wanted = self._wanted | {key: (classes, *self._wanted[key][1:]) for key in self._last}
        _compare(self._shapes(self._inside), wanted)
        return self._match(stock, classes, {theirs: k for k, theirs in self._inside.items()}, {})

    def _with_own_head(self, stock: Architecture, slot: str) -> Match:
        body = {k: theirs for k, theirs in self._inside.items() if not k.startswith(f"{slot}.")}
        wanted = {k: shape for k, shape in self._wanted.items() if not k.startswith(f"{slot}.")}
        _compare(self._shapes(body), wanted)
        own = [theirs for k, theirs in self._inside.items() if k not in body] or self._beside()
        layers, keys = _head_layers({k: self._state[k] for k in own}, self._activation)
        keys = {theirs: f"{slot}.{name}" for theirs, name in keys.items()}
        keys |= {theirs: name for name, theirs in body.items()}
        return self._match(stock, layers[-1][2], keys, {"head": slot, "head_layers": layers})

    def _beside(self) -> list[str]:
        """The keys of a head that is the backbone's sibling, as in many Lightning modules."""
        parent = self._prefix.rstrip(".").rpartition(".")[0]
        outside = _inside(self._state, f"{parent}." if parent else "")
        outside = {
            k: theirs
            for k, theirs in outside.items()
            if not _plain(theirs).startswith(self._prefix)
        }
        owners = {
            k.partition(".")[0] for k, theirs in outside.items() if self._state[theirs].ndim == 2
        }
        if len(owners) != 1:
            raise Misfit
        return [theirs for k, theirs in outside.items() if k.partition(".")[0] in owners]

    def _shapes(self, keys: Mapping[str, str]) -> Shapes:
        return shapes_of({name: self._state[theirs] for name, theirs in keys.items()})

    def _match(
        self, stock: Architecture, classes: int, keys: dict[str, str], options: Mapping[str, Any]
    ) -> Match:
        config = json.dumps(json.loads(stock.config) | self._options | dict(options))
        return Match(replace(stock, config=config), classes, keys, {})


def _head_layers(state: State, activation: str) -> tuple[list[Layer], dict[str, str]]:
    """The layers that these weights imply, and each weight's key among them.

    Weights do not record an activation. One goes after each hidden linear layer or, if a norm has
    the very next index, after that.
    """
    layers, keys = list[Layer](), dict[str, str]()
    previous, is_due = "", False  # whether a linear layer still lacks its activation
    for owner, members in groupby(_in_order(state), _owner):
        tensors = {key.rpartition(".")[2]: state[key] for key in members}
        layer, steps = _layer(tensors), _steps_between(previous, owner)
        if is_due and (layer[0] == "linear" if steps is None else steps > 1):
            layers.append([activation])
            is_due = False
        layers.append(layer)
        keys |= {f"{owner}.{name}": f"{len(layers)}.{name}" for name in tensors}
        previous, is_due = owner, is_due or layer[0] == "linear"
    if not layers or layers[-1][0] != "linear":
        raise Misfit
    return layers, keys


def _layer(tensors: State) -> Layer:
    weight = tensors.get("weight")
    if weight is not None and weight.ndim == 2 and tensors.keys() <= {"weight", "bias"}:
        return ["linear", weight.shape[1], class_count(weight), "bias" in tensors]
    if weight is not None and weight.ndim == 1 and "bias" in tensors:
        return ["batch-norm" if "running_mean" in tensors else "layer-norm", len(weight)]
    raise Misfit


def _in_order(state: State) -> list[str]:
    """Numbered layers by number, as safetensors sorts its keys as text. Others as they come."""
    if not all(_owner(key).rpartition(".")[2].isdecimal() for key in state):
        return list(state)
    return sorted(state, key=lambda key: [int(p) for p in key.split(".") if p.isdecimal()])


def _steps_between(first: str, second: str) -> int | None:
    """The difference of two layers' indices in one `Sequential`, or None if they are in none."""
    (home, _, start), (other_home, _, end) = first.rpartition("."), second.rpartition(".")
    numbered = home == other_home and start.isdecimal() and end.isdecimal()
    return int(end) - int(start) if numbered else None


def _owner(key: str) -> str:
    return key.rpartition(".")[0]


def _compare(given: Shapes, wanted: Shapes) -> None:
    for key, shape in wanted.items():
        if given.get(key, shape) != shape:
            raise Misfit(f"has the shape {shape} for {key}, and the file {given[key]}")
    if missing := [key for key in wanted if key not in given and not key.endswith(_OPTIONAL)]:
        raise Misfit(f"needs {some_of(missing, 2)}")
    if unexpected := [key for key in given if key not in wanted]:
        raise Misfit(f"has no {some_of(unexpected, 2)}")


def _inside(state: State, prefix: str) -> dict[str, str]:
    """The user's keys under `prefix`, by what follows it."""
    return {_plain(k).removeprefix(prefix): k for k in state if _plain(k).startswith(prefix)}


def _plain(key: str) -> str:
    return key.replace("_orig_mod.", "")  # from torch.compile


def _common_prefix(state: State) -> str:
    parts = zip(*(_plain(key).split(".")[:-1] for key in state), strict=False)
    return "".join(f"{same[0]}." for same in takewhile(lambda part: len({*part}) == 1, parts))
