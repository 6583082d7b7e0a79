"""Taking a classifier apart into a backbone and one linear layer, and putting it together again."""

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from lftl.errors import LftlError, shortened
from lftl.models.network import Network, classifier_of, set_classifier
from lftl.store.checkpoint import Architecture

LastLayer = nn.Linear | nn.Conv2d
_MOST_HEADS = 4
_ENDINGS: list[Callable[[Tensor], Tensor]] = [
    nn.Identity(),
    nn.Softmax(dim=1),
    nn.LogSoftmax(dim=1),
    nn.Sigmoid(),
]


class _Tap(nn.Module):
    """Stands in for a last layer, and keeps its input, averaged over any positions."""

    def __init__(self, layer: LastLayer) -> None:
        super().__init__()
        self.outputs, self.width = layer.weight.shape[:2]
        self.is_convolution, self.has_bias = isinstance(layer, nn.Conv2d), layer.bias is not None
        self.seen: list[Tensor] = []

    def forward(self, inputs: Tensor) -> Tensor:
        axis = 1 if self.is_convolution else -1
        self.seen = [inputs.movedim(axis, -1).unsqueeze(1).flatten(1, -2).mean(dim=1)]
        return inputs.narrow(axis, 0, 1).repeat_interleave(self.outputs, dim=axis)

    def layer(self, outputs: int) -> LastLayer:
        if self.is_convolution:
            return nn.Conv2d(self.width, outputs, 1, bias=self.has_bias)
        return nn.Linear(self.width, outputs, self.has_bias)


class _AnyLayout(TorchFunctionMode):
    """`view` fails on the channels-last tensors that lftl computes with, and `reshape` does not."""

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        is_view = func in (Tensor.view, torch.ops.aten.view.default)
        if is_view and not isinstance(args[-1], torch.dtype):
            func = Tensor.reshape
        return func(*args, **(kwargs or {}))


class _Tapped(nn.Module):
    """Runs a whole model, and gives what reached its taps, side by side."""

    def __init__(self, model: nn.Module, names: Sequence[str]) -> None:
        super().__init__()
        self.model, self.taps = model, {name: _Tap(_last_layer(model, name)) for name in names}
        for name, tap in self.taps.items():
            model.set_submodule(name, tap)

    def forward(self, images: Tensor) -> Tensor:
        with _AnyLayout():
            self.model(images)
        return torch.cat([tap.seen.pop() for tap in self.taps.values()], dim=1) / len(self.taps)


def as_network(model: nn.Module, architecture: Architecture) -> Network:
    """Takes `model` apart. Its features are the inputs of its last layers."""
    layers = [_last_layer(model.requires_grad_(), name) for name in architecture.heads]
    if not architecture.tapped:
        model.set_submodule(architecture.head, nn.Identity())
        assert isinstance(layers[0], nn.Linear)
        return Network(model, nn.Identity(), layers[0])
    weight = torch.cat([layer.weight.flatten(1) for layer in layers], dim=1)
    biases = [layer.bias for layer in layers if layer.bias is not None]
    bias = sum(biases, weight.new_zeros(len(weight))) / len(layers)
    rows = torch.column_stack([weight, bias]).detach()
    if len(rows) == 1:  # a sigmoid is a softmax over two opposite logits
        rows = torch.cat([-rows, rows]) / 2
    classifier = nn.Linear(weight.shape[1], len(rows), bool(biases))
    set_classifier(classifier, rows.numpy())
    return Network(_Tapped(model, architecture.heads), nn.Identity(), classifier)


@torch.no_grad()
def as_whole(network: Network, architecture: Architecture) -> nn.Module:
    """The reverse of `as_network`."""
    if not isinstance(tapped := network.backbone, _Tapped):
        network.backbone.set_submodule(architecture.head, network.classifier)
        return network.backbone
    rows = torch.from_numpy(classifier_of(network))
    if architecture.outputs(len(rows)) == 1:
        rows = rows[1:] - rows[:1]
    weights = rows[:, :-1].split([tap.width for tap in tapped.taps.values()], dim=1)
    for (name, tap), weight in zip(tapped.taps.items(), weights, strict=True):
        layer = tap.layer(len(rows))
        layer.weight.copy_(weight.reshape(layer.weight.shape))
        if layer.bias is not None:
            layer.bias.copy_(rows[:, -1])
        tapped.model.set_submodule(name, layer)
    return tapped.model


@torch.no_grad()
def taken_apart(
    model: nn.Module, architecture: Architecture, shape: Sequence[int]
) -> tuple[Network, Architecture]:
    """A copy of `model` as a network that is checked to give its outputs on inputs of `shape`."""
    images = torch.randn(3, *shape, generator=torch.Generator().manual_seed(0))
    expected, called = _run(model.eval(), images)
    for candidate in _candidates(model, architecture, called):
        network = as_network(copy.deepcopy(model), candidate).eval()
        # A wrong guess can fail anywhere in the model's own code.
        with suppress(Exception):
            if _gives(network, images, expected):
                return network, candidate
    raise LftlError(
        "The model's outputs must come from a last linear layer, or be the mean of a few such. "
        "Only a softmax or a sigmoid may follow it."
    )


def _run(model: nn.Module, images: Tensor) -> tuple[Tensor, list[str]]:
    """The (N, outputs) result, and the layers that could be last, in the order of their calls."""
    called: list[str] = []
    hooks = [
        layer.register_forward_hook(lambda *_, name=name: called.append(name))
        for name, layer in model.named_modules()
        if isinstance(layer, LastLayer) and layer.weight.shape[2:].numel() == 1
    ]
    try:
        model(images[:1])
        output = model(images)
    except Exception as error:  # the model's own code may raise anything
        raise LftlError(
            f"The model cannot take batches of any size with the shape {tuple(images.shape[1:])} "
            f"({shortened(str(error))}). Check --crop. A program needs a dynamic batch size."
        ) from None
    finally:
        for hook in hooks:
            hook.remove()
    if isinstance(output, Mapping | tuple | list):
        output = output.get("logits") if isinstance(output, Mapping) else output[0]
    if not isinstance(output, Tensor) or not output.ndim or len(output) != len(images):
        raise LftlError("The model must return a tensor with a row for each image.")
    return output.reshape(len(images), -1), called


def _candidates(
    model: nn.Module, architecture: Architecture, called: Sequence[str]
) -> Iterator[Architecture]:
    """The plain form first, as only that can be traced and cut."""
    for count in range(1, min(_MOST_HEADS, len(called)) + 1):
        layers = [_last_layer(model, name) for name in called[-count:]]
        if len({len(layer.weight) for layer in layers}) > 1 or len({*layers}) < count:
            return
        binary = len(layers[0].weight) == 1
        found = replace(architecture, head=", ".join(called[-count:]), binary=binary)
        if count == 1 and not binary and isinstance(layers[0], nn.Linear):
            yield found
        yield replace(found, tapped=True)


def _gives(network: Network, images: Tensor, expected: Tensor) -> bool:
    laid_out = images.contiguous(memory_format=torch.channels_last)
    (features, logits), (one, _) = network(laid_out), network(laid_out[:1])
    if features.ndim != 2 or one.shape != features[:1].shape:
        return False
    # The plain form would leave the softmax at the end of the backbone.
    return agree(
        own_logits(logits, expected),
        expected,
        _ENDINGS if isinstance(network.backbone, _Tapped) else _ENDINGS[:1],
    )


def own_logits(logits: Tensor, outputs: Tensor) -> Tensor:
    """A network's `logits` in the shape of its model's `outputs`, which may be one sigmoid's."""
    return logits[:, 1:] - logits[:, :1] if outputs.shape[1] == 1 else logits


def agree(
    logits: Tensor, outputs: Tensor, endings: Sequence[Callable[[Tensor], Tensor]] = _ENDINGS
) -> bool:
    """Whether a model's `outputs` are these `logits`, perhaps after a softmax or a sigmoid."""
    tolerance = 1e-3 * float(outputs.abs().max())
    return logits.shape == outputs.shape and any(
        (ending(logits) - outputs).abs().max() <= tolerance for ending in endings
    )


def _last_layer(model: nn.Module, name: str) -> LastLayer:
    if not isinstance(layer := model.get_submodule(name), LastLayer):
        raise LftlError(f"The model's layer {name} is not linear.")
    return layer
