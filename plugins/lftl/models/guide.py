"""The guide: a frozen public model whose features say which images are alike."""

from pathlib import Path
from typing import Any

import timm
import torch
from torch import Tensor, nn

from lftl.errors import LftlError
from lftl.extras import require
from lftl.preprocessing import Preprocessing


class _Pooled(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, images: Tensor) -> Tensor:
        return self.model(pixel_values=images).pooler_output.flatten(1)


def load_guide(name: str, side: int) -> tuple[nn.Module, Preprocessing]:
    """From a timm name, or a hub repository or folder in timm's or transformers' layout."""
    try:
        with torch.random.fork_rng(devices=[]):
            return _from_timm(name, side) if _is_timm(name) else _from_transformers(name, side)
    except Exception as error:  # the hub client has its own families of errors
        cause = str(error).strip().split("\n")[0][:200]
        raise LftlError(
            f"The guide {name} cannot be loaded ({cause}). Give --guide a Hugging Face hub name, "
            "a folder with a downloaded model, or none to go on without one."
        ) from None


def _is_timm(name: str) -> bool:
    if (folder := Path(name).expanduser()).is_dir():
        return '"pretrained_cfg"' in (folder / "config.json").read_text()
    return "/" not in name or name.startswith(("timm/", "hf-hub:"))


def _from_timm(name: str, side: int) -> tuple[nn.Module, Preprocessing]:
    if (folder := Path(name).expanduser()).is_dir():
        name = f"local-dir:{folder}"
    elif name.startswith("timm/"):
        name = f"hf-hub:{name}"
    options: dict[str, Any] = {"pretrained": True, "num_classes": 0}
    try:
        model = timm.create_model(name, img_size=side, **options)
    except TypeError:  # convolutional networks take any size, and no such argument
        model = timm.create_model(name, **options)
    return model, Preprocessing(
        side, side, model.pretrained_cfg["mean"], model.pretrained_cfg["std"]
    )


def _from_transformers(name: str, side: int) -> tuple[nn.Module, Preprocessing]:
    transformers = require("transformers", "transformers")
    model = transformers.AutoModel.from_pretrained(name, trust_remote_code=False).float()
    processor = transformers.AutoImageProcessor.from_pretrained(name, trust_remote_code=False)
    model = getattr(model, "vision_model", model)
    if not model.config.model_type.startswith("dinov"):  # others may take only their own size
        side = getattr(model.config, "image_size", side)
    return _Pooled(model), Preprocessing(side, side, processor.image_mean, processor.image_std)
