"""timm backbones, by name or from a local file."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import timm
import torch
from torch import nn

from lftl.config.preprocessing import Preprocessing
from lftl.config.settings import Recipe
from lftl.errors import LftlError, suggestion
from lftl.store.checkpoint import Architecture


def describe_backbone(recipe: Recipe) -> tuple[Architecture, Preprocessing, str]:
    """The recipe's architecture and preprocessing, and where its first weights come from."""
    name, weights = recipe.backbone, recipe.backbone_weights
    if (file := Path(name).expanduser()).is_file():
        name, weights = file.stem, str(file)
    config = pretrained_config(name)
    preprocessing = Preprocessing(recipe.resize, recipe.crop)
    if config:
        preprocessing = replace(preprocessing, mean=config.mean, std=config.std)
    size = recipe.crop if config and config.fixed_input_size else None
    return Architecture(name, recipe.bottleneck, size), preprocessing, weights


def pretrained_config(name: str) -> Any:
    _check_name(name)
    try:
        return timm.get_pretrained_cfg(name)
    except RuntimeError:
        raise LftlError(
            f"timm has no weights {name!r}{suggestion(name, timm.list_pretrained())}."
        ) from None


def create_backbone(
    architecture: Architecture, weights: str = "none", classes: int = 0
) -> nn.Module:
    """Gives pooled features, or logits for `classes`. `weights` is pretrained, none or a file."""
    name = architecture.backbone
    _check_name(name)  # also keeps a checkpoint from naming a hub address or a folder
    options: dict[str, object] = {"num_classes": classes, "pretrained": weights != "none"}
    if architecture.image_size:
        options["img_size"] = architecture.image_size
    if weights not in ("pretrained", "none"):
        if not Path(weights).expanduser().is_file():
            raise LftlError(f"The weights file {weights} does not exist.")
        options["pretrained_cfg_overlay"] = {"file": str(Path(weights).expanduser())}
    try:
        return timm.create_model(name, **options)
    except Exception as error:
        cause = str(error).strip().split("\n")[0][:300]
        raise LftlError(
            f"The backbone {name} cannot be loaded with the weights {weights!r} ({cause}). "
            "Give a file of this architecture's weights with --weights, or --weights none "
            "to train from scratch."
        ) from None


def output_width(backbone: nn.Module, shape: tuple[int, ...]) -> int:
    try:
        with torch.no_grad():
            return backbone.eval()(torch.zeros(1, *shape)).shape[1]
    except (RuntimeError, AssertionError) as error:
        raise LftlError(f"The backbone cannot take a crop of {shape[-1]} pixels: {error}") from None


def _check_name(name: str) -> None:
    if not timm.is_model(name) or ":" in name:
        raise LftlError(
            f"timm has no architecture {name!r}{suggestion(name, timm.list_models())}. Give a name "
            "such as resnet50.tv_in1k, and any local weights file with --weights."
        )
