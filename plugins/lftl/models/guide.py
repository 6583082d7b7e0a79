"""The guide: a frozen public model that says which images are alike, and which fit a phrase."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from inspect import signature
from pathlib import Path
from typing import Any

import huggingface_hub
import timm
import torch
from torch import Tensor, nn

from lftl.config.preprocessing import Preprocessing
from lftl.errors import LftlError, some_of
from lftl.utils.arrays import Floats, blocks

_WEIGHTS = "model.safetensors"
_PHRASES_AT_ONCE = 64
log = logging.getLogger(__name__)


class _ImageSide(nn.Module):
    """A transformers model as a map from images to pooled features, at any input size."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = getattr(model, "vision_model", model)
        self.projection = getattr(model, "visual_projection", nn.Identity())
        resizing = "interpolate_pos_encoding"
        takes_it = resizing in signature(self.model.forward).parameters
        self._options = {resizing: True} if takes_it else {}

    def forward(self, images: Tensor) -> Tensor:
        outputs = self.model(pixel_values=images, **self._options)
        # A ViT classifier has no pooler, and reads its class token.
        pooled = outputs.get("pooler_output", outputs.last_hidden_state[:, 0])
        return self.projection(pooled.flatten(1))


@contextmanager
def _quietly() -> Iterator[None]:
    """transformers warns about details of public models that a user cannot change."""
    from transformers import logging as their_logging

    level = their_logging.get_verbosity()
    their_logging.set_verbosity_error()
    try:
        yield
    finally:
        their_logging.set_verbosity(level)


def load_guide(name: str, side: int) -> tuple[nn.Module, Preprocessing]:
    """The image side of a timm name, or of a hub repository or folder in either layout."""
    with _loading(name):
        return _from_timm(name, side) if _is_timm(name) else _from_transformers(name, side)


def embed_phrases(name: str, phrases: Sequence[str]) -> Floats:
    """(len(phrases), D): times a unit image feature, a row gives that phrase's logit.

    A guide without a text side gives one column of zeros.
    """
    with _loading(name):
        model = None if _is_timm(name) else _transformers_model(name)
        if not (hasattr(model, "get_text_features") and hasattr(model, "logit_scale")):
            return torch.zeros(len(phrases), 1).numpy()
        return _embedded(model, name, phrases)


@torch.no_grad()
@_quietly()
def _embedded(model: Any, name: str, phrases: Sequence[str]) -> Floats:
    from transformers import AutoTokenizer

    # SigLIP reads its last position, and was trained on lower case padded to the full length.
    tokens = AutoTokenizer.from_pretrained(name, trust_remote_code=False)(
        [phrase.lower() for phrase in phrases],
        padding="max_length",
        max_length=model.config.text_config.max_position_embeddings,
        truncation=True,
        return_tensors="pt",
    )["input_ids"]
    parts = blocks(len(phrases), _PHRASES_AT_ONCE)
    vectors = torch.cat([model.get_text_features(tokens[at]).pooler_output for at in parts])
    return (nn.functional.normalize(vectors) * model.logit_scale.exp()).numpy()


@contextmanager
def _loading(name: str) -> Iterator[None]:
    try:
        with torch.random.fork_rng(devices=[]):
            yield
    except Exception as error:  # the hub client has its own families of errors
        cause = str(error).strip().split("\n")[0][:200]
        raise LftlError(
            f"The guide {name} cannot be loaded ({cause}). Give --guide a Hugging Face hub name, "
            "a folder with a downloaded model, or none to go on without one."
        ) from None


def _announce_download(repository: str) -> None:
    if huggingface_hub.try_to_load_from_cache(repository, _WEIGHTS) is not None:
        return
    try:
        address = huggingface_hub.hf_hub_url(repository, _WEIGHTS)
        size = huggingface_hub.get_hf_file_metadata(address).size
    except huggingface_hub.errors.EntryNotFoundError:  # the weights are in files of other names
        size = None
    log.info(
        "Downloading the guide %s once (%s). With --guide none, lftl needs no download.",
        repository,
        f"{size / 1e6:,.0f} MB" if size else "size unknown",
    )


def _is_timm(name: str) -> bool:
    if (folder := Path(name).expanduser()).is_dir():
        return '"pretrained_cfg"' in (folder / "config.json").read_text()
    return "/" not in name or name.startswith(("timm/", "hf-hub:"))


def _from_timm(name: str, side: int) -> tuple[nn.Module, Preprocessing]:
    if (folder := Path(name).expanduser()).is_dir():
        name = f"local-dir:{folder}"
    elif "/" in name:
        _announce_download(name := name.removeprefix("hf-hub:"))
        name = f"hf-hub:{name}"
    elif repository := getattr(timm.get_pretrained_cfg(name), "hf_hub_id", None):
        _announce_download(repository)
    options: dict[str, Any] = {"pretrained": True, "num_classes": 0}
    try:
        model = timm.create_model(name, img_size=side, **options)
    except TypeError:  # convolutional networks take any size, and no such argument
        model = timm.create_model(name, **options)
    return model, Preprocessing(
        side, side, model.pretrained_cfg["mean"], model.pretrained_cfg["std"]
    )


def _from_transformers(name: str, side: int) -> tuple[nn.Module, Preprocessing]:
    from transformers import AutoImageProcessor

    model = _transformers_model(name)
    processor = AutoImageProcessor.from_pretrained(name, trust_remote_code=False)
    return _ImageSide(model), Preprocessing(side, side, processor.image_mean, processor.image_std)


@_quietly()
def _transformers_model(name: str) -> Any:
    from transformers import AutoModel

    if not Path(name).is_dir():
        _announce_download(name)
    model, loading = AutoModel.from_pretrained(
        name, trust_remote_code=False, output_loading_info=True
    )
    missing = sorted(loading["missing_keys"])
    if any(key.startswith("pooler.") for key in missing):
        model.pooler = None  # it would be random
    if random := [key for key in missing if not key.startswith("pooler.")]:
        raise ValueError(f"it lacks the weights {some_of(random, 2)}")
    return model.float().eval()
