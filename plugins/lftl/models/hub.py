"""Hugging Face repositories and folders, in and out."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
from PIL import Image
from torch import nn

from lftl.config.preprocessing import Preprocessing, sides
from lftl.errors import LftlError, shortened, some_of
from lftl.models.architectures import TransformersLogits, build_classifier
from lftl.models.heads import agree
from lftl.models.importing import Changes, Imported, imported
from lftl.models.libraries import of_timm
from lftl.models.matching import shapes_of
from lftl.store.checkpoint import Architecture, Checkpoint, Packaging

_IMAGENET_CLASSES = 1000


def from_hub(name: str, changes: Changes) -> Imported:
    """An image classifier of transformers or timm, by name or from a folder."""
    import transformers

    try:
        config = transformers.PretrainedConfig.get_config_dict(name)[0]
        if "pretrained_cfg" in config:
            return _from_timm(name, config, changes)
        model, loading = transformers.AutoModelForImageClassification.from_pretrained(
            name, trust_remote_code=False, dtype=torch.float32, output_loading_info=True
        )
        processor = transformers.AutoImageProcessor.from_pretrained(name, trust_remote_code=False)
    except LftlError:
        raise
    except Exception as error:  # the hub client has its own families of errors
        raise LftlError(
            f"{name} cannot be loaded as a Hugging Face image classifier: {shortened(str(error))}"
        ) from None
    if missing := sorted(loading["missing_keys"]):
        raise LftlError(f"{name} is not a trained classifier: it lacks {some_of(missing, 2)}.")
    config, settings = model.config, processor.to_json_string()
    stored = Architecture(name, 0, library="transformers", config=config.to_json_string(False))
    inputs = _of_processor(json.loads(settings), getattr(config, "num_channels", 3))
    found = imported(TransformersLogits(model), stored, inputs.changed(changes))
    names = _distinct([config.id2label[index] for index in range(config.num_labels)])
    unchanged = found.preprocessing == inputs
    return replace(found, classes=names, packaging=Packaging(processor=settings * unchanged))


def write_hub_folder(checkpoint: Checkpoint, whole: nn.Module, folder: Path) -> None:
    """`whole` is the checkpoint's model in its own architecture."""
    model, architecture = checkpoint.model, checkpoint.model.architecture
    names = list(model.classes)[-architecture.outputs(len(model.classes)) :]
    if isinstance(whole, TransformersLogits):
        inner: Any = whole.model
        inner.config.id2label = dict(enumerate(names))
        inner.config.label2id = {name: index for index, name in enumerate(names)}
        inner.save_pretrained(folder)
        settings = checkpoint.packaging.processor or json.dumps(_as_processor(model.preprocessing))
        (folder / "preprocessor_config.json").write_text(settings)
    elif architecture.library == "timm" and architecture.config == "{}":
        _write_timm(whole, architecture, names, model.preprocessing, folder)
    else:
        raise LftlError(
            "The format hf is for models of transformers, and of timm with their own head. "
            "Use state-dict, safetensors or onnx."
        )


def _from_timm(name: str, config: Mapping[str, Any], changes: Changes) -> Imported:
    inputs = of_timm(stock := config["pretrained_cfg"]).changed(changes)
    size = inputs.crop if stock.get("fixed_input_size") else None
    place = f"local-dir:{name}" if Path(name).is_dir() else f"hf-hub:{name}"
    model = timm.create_model(place, pretrained=True, **({"img_size": size} if size else {}))
    # Some of timm's architectures differ by their tag, in padding or activation.
    tagged = f"{config['architecture']}.{stock.get('tag')}"
    backbone = tagged if tagged in timm.list_pretrained() else config["architecture"]
    _check_is_stock(name, model, Architecture(backbone, 0, size), inputs)
    found, names = (
        imported(model, Architecture(backbone, 0, size), inputs),
        config.get("label_names"),
    )
    if not names and "in1k" in backbone and model.num_classes == _IMAGENET_CLASSES:
        about = timm.data.ImageNetInfo()
        names = [about.index_to_description(index) for index in range(_IMAGENET_CLASSES)]
    return replace(found, classes=names and _distinct(names))


@torch.no_grad()
def _check_is_stock(name: str, model: Any, stock: Architecture, inputs: Preprocessing) -> None:
    """A configuration can pass arguments to timm, which a checkpoint does not repeat."""
    rebuilt, images = build_classifier(stock, model.num_classes), torch.randn(1, *inputs.shape)
    if shapes_of(rebuilt.state_dict()) == shapes_of(model.state_dict()):
        rebuilt.load_state_dict(model.state_dict())
        if agree(rebuilt.eval()(images), model.eval()(images)):
            return
    raise LftlError(f"{name} changes timm's {stock.backbone}. Build it with --module instead.")


def _write_timm(
    whole: Any, architecture: Architecture, names: list[str], inputs: Preprocessing, folder: Path
) -> None:
    (height, width), resize = sides(inputs.crop), sides(inputs.resize)[0]
    _refuse_bgr(inputs)
    whole.num_classes = len(names)
    whole.pretrained_cfg = whole.pretrained_cfg | {
        "input_size": inputs.shape,
        "crop_pct": height / (resize + 0.01) if resize > height else 1.0,  # timm rounds down
        "crop_mode": "center" if inputs.keep_aspect else "squash",
        **{key: getattr(inputs, key) for key in ("mean", "std", "interpolation")},
    }
    whole.pretrained_cfg.pop("test_input_size", None)
    folder.mkdir()
    arguments = {"img_size": (height, width)} if architecture.image_size else None
    timm.models._hub.save_for_hf(whole, folder, {"label_names": names}, arguments, True)


def _distinct(names: Sequence[str]) -> list[str]:
    """ImageNet has two classes named "crane", and one sigmoid output names only its class."""
    uses = Counter(names)
    if len(names) == 1:
        return [f"not {names[0]}", *names]
    return [f"{name} ({index})" if uses[name] > 1 else name for index, name in enumerate(names)]


def _of_processor(settings: Mapping[str, Any], channels: int) -> Preprocessing:
    size = {key: value for key, value in settings.get("size", {}).items() if value}
    keep_aspect = "shortest_edge" in size
    if not (keep_aspect or "height" in size):
        raise LftlError("lftl cannot prepare images as this model's processor does.")
    resize: Any = size["shortest_edge"] if keep_aspect else (size["height"], size["width"])
    crop = resize
    if settings.get("crop_pct"):  # ConvNeXt's processor, which ResNets share
        keep_aspect = crop < 384
        resize = int(crop / settings["crop_pct"]) if keep_aspect else crop
    elif settings.get("do_center_crop"):
        crop = settings["crop_size"]["height"], settings["crop_size"]["width"]
    if keep_aspect and settings["image_processor_type"].startswith("Levit"):
        resize = int(resize * 256 / 224)
    interpolation = Image.Resampling(settings.get("resample", 2)).name.lower()
    mean, std = _normalisation(settings, channels)
    bgr = bool(settings.get("do_flip_channel_order"))
    return Preprocessing(resize, crop, mean, std, interpolation, keep_aspect, bgr)


def _normalisation(settings: Mapping[str, Any], channels: int) -> tuple[Any, Any]:
    """The processor's mean and std, for pixels scaled to 0..1."""
    mean, std = np.zeros(channels), np.ones(channels)
    if settings.get("do_normalize"):
        mean, std = mean + settings["image_mean"], std * settings["image_std"]
    if settings.get("include_top"):  # EfficientNet's processor divides by std once more
        std = std * settings["image_std"]
    if settings.get("do_rescale") and settings.get("rescale_offset"):
        mean = mean + 1
    factor = settings["rescale_factor"] if settings.get("do_rescale") else 1
    scale = round(255 * factor, 6)
    return (mean / scale).tolist(), (std / scale).tolist()


def _as_processor(inputs: Preprocessing) -> dict[str, Any]:
    """BiT's processor has a setting for each of our steps."""
    _refuse_bgr(inputs)
    resize, crop = (
        dict(zip(("height", "width"), sides(s), strict=True)) for s in (inputs.resize, inputs.crop)
    )
    return {
        "image_processor_type": "BitImageProcessor",
        "size": {"shortest_edge": min(resize.values())} if inputs.keep_aspect else resize,
        "crop_size": crop,
        "resample": int(Image.Resampling[inputs.interpolation.upper()]),
        "image_mean": inputs.mean,
        "image_std": inputs.std,
        "do_convert_rgb": inputs.channels == 3,
    }


def _refuse_bgr(inputs: Preprocessing) -> None:
    if inputs.bgr:
        raise LftlError("No processor gives this model's BGR inputs. Use state-dict instead.")
