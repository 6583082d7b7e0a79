"""Building a whole classifier as its own library does, with the changes that its user made."""

import copy
import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.module import register_module_parameter_registration_hook
from torch.overrides import TorchFunctionMode

from lftl.config.preprocessing import sides
from lftl.errors import LftlError
from lftl.models.backbones import create_backbone
from lftl.models.onnx_models import blank_onnx_model
from lftl.models.own_modules import registered_module
from lftl.store.checkpoint import Architecture

ACTIVATIONS = {
    "relu": nn.ReLU,
    "gelu": nn.GELU,
    "silu": nn.SiLU,
    "hardswish": nn.Hardswish,
    "leaky-relu": nn.LeakyReLU,
    "tanh": nn.Tanh,
    "none": nn.Identity,
}
WITH_AUXILIARY_HEADS = ("googlenet", "inception_v3")  # in torchvision
_LAYERS = {"linear": nn.Linear, "batch-norm": nn.BatchNorm1d, "layer-norm": nn.LayerNorm}
_INITIALISERS = {"uniform_", "kaiming_uniform_", "normal_", "constant_", "fill_", "zero_"}
_INITIALISERS |= {"erfinv_", "mul_", "add_", "div_", "clamp_", "copy_"}
Layer = Sequence[Any]  # a name from the tables above, then its arguments


class TransformersLogits(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, images: Tensor) -> Tensor:
        return self.model(pixel_values=images).logits


def build_classifier(architecture: Architecture, classes: int) -> nn.Module:
    """The whole model, with any weights."""
    options, outputs = json.loads(architecture.config), architecture.outputs(classes)
    match architecture.library:
        case "timm":
            return _edited(create_backbone(architecture, classes=outputs), options)
        case "torchvision":
            return _edited(_from_torchvision(architecture, outputs, options), options)
        case "transformers":
            return _from_transformers(options)
        case "onnx":
            return blank_onnx_model(options, outputs)
    return copy.deepcopy(registered_module(architecture.backbone))


@contextmanager
def without_weights() -> Iterator[None]:
    """Models that are built in the block have shapes only, and cost next to nothing."""

    def emptied(_module: nn.Module, _name: str, parameter: nn.Parameter) -> Any:
        return nn.Parameter(parameter.detach().to("meta"), parameter.requires_grad)

    with (
        torch.random.fork_rng(devices=[]),
        register_module_parameter_registration_hook(emptied),
        _ShapesOnly(),
    ):
        yield


class _ShapesOnly(TorchFunctionMode):
    """Skips initialisation, which is slow, and lets a constructor compute with empty weights."""

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if not any(isinstance(a, Tensor) and a.is_meta for a in (*args, *kwargs.values())):
            return func(*args, **kwargs)
        if getattr(func, "__name__", "") in _INITIALISERS:
            return args[0] if args else kwargs["tensor"]
        return func(*(a.to("meta") if isinstance(a, Tensor) else a for a in args), **kwargs)


def first_convolution(model: nn.Module) -> str | None:
    return next((name for name, m in model.named_modules() if isinstance(m, nn.Conv2d)), None)


def _from_torchvision(
    architecture: Architecture, outputs: int, options: Mapping[str, Any]
) -> nn.Module:
    from torchvision.models import get_model

    arguments: dict[str, object] = {"num_classes": outputs}
    if architecture.image_size:
        height, width = sides(architecture.image_size)
        if height != width:
            raise LftlError(f"torchvision's {architecture.backbone} takes only square images.")
        arguments["image_size"] = height
    if architecture.backbone not in WITH_AUXILIARY_HEADS:
        return get_model(architecture.backbone, **arguments)
    model = get_model(
        architecture.backbone,
        init_weights=False,
        aux_logits=bool(options.get("aux_logits", True)),
        transform_input=bool(options.get("transform_input")),
        **arguments,
    )
    model.aux_logits = False  # or it returns a tuple in training
    return model


def _from_transformers(options: Mapping[str, Any]) -> nn.Module:
    import transformers

    # Settings with an underscore can name attention code to fetch from a hub.
    plain = {k: v for k, v in options.items() if k[0] != "_" and "implementation" not in k}
    model = transformers.AutoModelForImageClassification.from_config(
        transformers.AutoConfig.for_model(**plain), trust_remote_code=False
    )
    return TransformersLogits(model.float())


def _edited(model: nn.Module, options: Mapping[str, Any]) -> nn.Module:
    if options.get("grey"):
        first = model.get_submodule(str(first_convolution(model)))
        assert isinstance(first, nn.Conv2d)
        first.in_channels, first.weight = 1, nn.Parameter(first.weight.detach()[:, :1].clone())
    if "head" in options:
        model.set_submodule(options["head"], _head(options["head_layers"]))
    return model


def _head(layers: Sequence[Layer]) -> nn.Module:
    kinds: Mapping[str, Any] = _LAYERS | ACTIVATIONS
    return nn.Sequential(nn.Flatten(), *(kinds[kind](*arguments) for kind, *arguments in layers))
