"""Classifiers from elsewhere: built by their own library, then seen as backbone and classifier."""

import copy
import json
from itertools import chain
from types import CodeType

import torch
from torch import Tensor, nn

from lftl.errors import LftlError
from lftl.models.backbones import create_backbone
from lftl.models.network import Network
from lftl.store.checkpoint import Architecture
from lftl.utils.arrays import digest

_registered: dict[str, nn.Module] = {}


class TransformersLogits(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, images: Tensor) -> Tensor:
        return self.model(pixel_values=images).logits


def register_module(module: nn.Module) -> str:
    """Make an architecture known to this process. Checkpoints hold its weights, never its code."""
    shapes = [(key, tuple(tensor.shape)) for key, tensor in module.state_dict().items()]
    family = f"{type(module).__name__}-{digest(repr(shapes).encode()):016x}"
    name = f"{family}+{code_digest(module):016x}"
    _registered[name] = _registered[family] = copy.deepcopy(module).cpu().float()
    return name


def registered_module(name: str) -> nn.Module:
    """The one with this very code or, as code gets edited, the latest with its class and shapes."""
    for key in (name, name.partition("+")[0]):
        if key in _registered:
            return _registered[key]
    raise LftlError(
        f"This checkpoint's architecture, {name}, is your own class, so it runs only from "
        "Python. Call lftl.porting.register_module(an instance of it) first."
    )


def code_digest(module: nn.Module) -> int:
    """Changes with what a module computes from its weights: its layers, attributes and methods."""
    parts = [repr(module)]
    for layer in module.modules():
        if not type(layer).__module__.startswith("torch."):
            members = (vars(holder).items() for holder in (layer, *type(layer).__mro__[:-2]))
            parts += [_described(*member) for member in chain.from_iterable(members)]
    return digest(" ".join(parts).encode())


def _described(name: str, value: object) -> str:
    if isinstance(code := getattr(value, "__code__", value), CodeType):
        constants = (_described("", constant) for constant in code.co_consts)
        return f"{name}={code.co_code!r}{code.co_names}{[*constants]}"
    if isinstance(value, int | float | str) and name != "training":
        return f"{name}={value!r}"
    return getattr(value, "__name__", "") if callable(value) else ""


def build_classifier(architecture: Architecture, classes: int) -> nn.Module:
    """The whole model, with any weights."""
    name, options = architecture.backbone, json.loads(architecture.config)
    match architecture.library:
        case "timm":
            return create_backbone(architecture, classes=classes)
        case "torchvision":
            from torchvision.models import get_model

            sized = {"image_size": architecture.image_size} if architecture.image_size else {}
            return get_model(name, num_classes=classes, **sized)
        case "transformers":
            import transformers

            # Settings with an underscore can name attention code to fetch from a hub.
            plain = {k: v for k, v in options.items() if k[0] != "_" and "implementation" not in k}
            config = transformers.AutoConfig.for_model(**plain)
            model = transformers.AutoModelForImageClassification.from_config(
                config, trust_remote_code=False
            )
            return TransformersLogits(model.float())
    return copy.deepcopy(registered_module(name))


def find_head(model: nn.Module, side: int) -> str:
    """The name of the linear layer that gives the model's logits."""
    calls: list[tuple[str, Tensor]] = []
    hooks = [
        layer.register_forward_hook(lambda _, __, out, name=name: calls.append((name, out.clone())))
        for name, layer in model.named_modules()
        if isinstance(layer, nn.Linear)
    ]
    try:
        with torch.no_grad():
            output = model.eval()(torch.linspace(-1, 1, 6 * side * side).view(2, 3, side, side))
    except (RuntimeError, AssertionError, ValueError) as error:
        raise LftlError(f"The model cannot take RGB images of {side} pixels: {error}") from None
    finally:
        for hook in hooks:
            hook.remove()
    if calls and isinstance(output, Tensor) and output.ndim == 2 and output.shape[1] > 1:
        name, logits = calls[-1]
        if logits.shape == output.shape and torch.equal(logits, output):
            return name
    raise LftlError(
        "The model must return the output of one last nn.Linear, with a logit for each of at "
        "least 2 classes. If it ends in a softmax, give it without that."
    )


def as_network(model: nn.Module, head: str) -> Network:
    """Takes `model` apart. Its features are the inputs of its last layer."""
    classifier = model.get_submodule(head)
    if not isinstance(classifier, nn.Linear):
        raise LftlError(f"The model's layer {head} is not linear.")
    model.set_submodule(head, nn.Identity())
    return Network(model.requires_grad_(), nn.Identity(), classifier.requires_grad_())
