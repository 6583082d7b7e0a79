"""From other libraries' files to a checkpoint's model, with the same logits."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import timm
import torch
import torchvision
from PIL import Image
from torch import Tensor, nn

from lftl.config.preprocessing import Preprocessing
from lftl.config.settings import Recipe
from lftl.data.class_lists import check_classes
from lftl.errors import LftlError, some_of, suggestion
from lftl.models.backbones import create_backbone, describe_backbone, pretrained_config
from lftl.models.network import Network
from lftl.models.records import new_network, record
from lftl.models.users_models import (
    TransformersLogits,
    as_network,
    build_classifier,
    find_head,
    register_module,
)
from lftl.models.weight_files import read_state_dict, without_prefix
from lftl.store.checkpoint import Architecture, Model
from lftl.utils.limits import MAX_CLASSES, check_limit

Changes = Mapping[str, Any]  # to the preprocessing that the model's library implies
_USUAL = Preprocessing(keep_aspect=True)
_WIDEST_BOTTLENECK = 16384  # as in a recipe
_SHOT_DEPTHS = ("resnet50", "resnet101", "resnet18", "resnet34", "resnet152")


@dataclass(frozen=True)
class Imported:
    network: Network
    architecture: Architecture
    preprocessing: Preprocessing
    classes: Sequence[str] | None = None

    def as_model(self, classes: Sequence[str] | None) -> Model:
        count = len(self.network.classifier.weight)
        names = list(classes or self.classes or map(str, range(count)))
        if len(names) != count:
            raise LftlError(
                f"There are {len(names)} class names, but the model has {count} outputs."
            )
        check_classes("The model", [str(name) for name in names])
        if len(set(names)) < count:
            raise LftlError("Two classes have the same name. Give different names with --classes.")
        return record(self.network, self.architecture, names, self.preprocessing)


def from_module(module: nn.Module, changes: Changes) -> Imported:
    architecture = Architecture(register_module(module), 0, library="module")
    return _beheaded(build_classifier(architecture, 0), architecture, _USUAL.changed(changes))


def from_weights(path: Path, backbone: str, changes: Changes) -> Imported:
    """`backbone` may start with `timm:` or `torchvision:`; otherwise the keys decide."""
    state = without_prefix(read_state_dict(path))
    wanted, _, name = backbone.rpartition(":")
    knows = {"torchvision": name in _torchvision_names(), "timm": timm.is_model(name)}
    libraries = [library for library in knows if knows[library] and wanted in ("", library)]
    if not libraries:
        nearest = suggestion(name, [*_torchvision_names(), *timm.list_models()])
        raise LftlError(f"Neither torchvision nor timm has an architecture {backbone!r}{nearest}.")
    misfits = []
    for library in libraries:
        preprocessing, sized = _library_defaults(library, name)
        preprocessing = preprocessing.changed(changes)
        architecture = Architecture(name, 0, preprocessing.crop if sized else None, library)
        head = find_head(build_classifier(architecture, 2), preprocessing.crop)
        last = state.get(f"{head}.weight")
        model = build_classifier(architecture, 2 if last is None else _class_count(last, path))
        if not (misfit := _load(model, state)):
            return _beheaded(model, architecture, preprocessing)
        misfits.append(f"{library}'s {name} {misfit}")
    raise LftlError(f"{path} does not fit: {'; '.join(misfits)}. Check --backbone.")


def from_backbone(recipe: Recipe, classes: int) -> Imported:
    """The recipe's pretrained backbone, under a last layer of zeros."""
    architecture, preprocessing, weights = describe_backbone(recipe)
    architecture = replace(architecture, bottleneck=0)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(recipe.seed)
        model = create_backbone(architecture, weights, classes)
    imported = _beheaded(model, architecture, preprocessing)
    for parameter in imported.network.classifier.parameters():
        nn.init.zeros_(parameter)
    return imported


def from_shot(folder: Path, changes: Changes) -> Imported:
    parts = {"backbone": "F", "neck": "B", "classifier": "C"}
    state = {
        f"{part}.{key.removeprefix('module.').removeprefix('fc.')}": value
        for part, letter in parts.items()
        for key, value in read_state_dict(folder / f"source_{letter}.pt").items()
    }
    if "classifier.weight_v" not in state:
        raise LftlError(f"{folder}/source_C.pt is not SHOT's weight-normalised classifier.")
    last = state["classifier.weight_v"]
    classes, bottleneck = _class_count(last, folder), last.shape[1]
    check_limit(f"The bottleneck in {folder}", bottleneck, _WIDEST_BOTTLENECK, "features")
    preprocessing = Preprocessing().changed(changes)
    for name in _SHOT_DEPTHS:
        architecture = Architecture(name, bottleneck)
        network = new_network(architecture, classes, preprocessing.crop, "none")
        if not _load(network, state):
            return Imported(network, architecture, preprocessing)
    raise LftlError(f"The files in {folder} fit none of SHOT's {', '.join(_SHOT_DEPTHS)}.")


def from_hub(name: str, changes: Changes) -> Imported:
    """A Hugging Face image classifier, by name or from a folder."""
    import transformers

    try:
        model = transformers.AutoModelForImageClassification.from_pretrained(
            name, trust_remote_code=False, dtype=torch.float32, output_loading_info=True
        )
        processor = transformers.AutoImageProcessor.from_pretrained(name, trust_remote_code=False)
    except Exception as error:  # the hub client has its own families of errors
        raise LftlError(
            f"{name} cannot be loaded as a Hugging Face image classifier: {str(error)[:300]}"
        ) from None
    model, loading = model
    if missing := sorted(loading["missing_keys"]):
        raise LftlError(f"{name} is not a trained classifier: it lacks {some_of(missing, 2)}.")
    config = model.config
    architecture = Architecture(
        name, 0, library="transformers", config=config.to_json_string(False)
    )
    preprocessing = _of_processor(json.loads(processor.to_json_string())).changed(changes)
    names = [config.id2label[index] for index in range(config.num_labels)]
    # ImageNet itself has two classes named "crane".
    uses = Counter(names)
    names = [f"{n} ({i})" if uses[n] > 1 else n for i, n in enumerate(names)]
    return replace(_beheaded(TransformersLogits(model), architecture, preprocessing), classes=names)


def _class_count(last_layer: Tensor, path: Path) -> int:
    """Checked before a model of that size is built."""
    if last_layer.ndim != 2 or not last_layer.numel():
        raise LftlError(f"The last layer in {path} is not a matrix with a row for each class.")
    check_limit(path, len(last_layer), MAX_CLASSES, "classes")
    return len(last_layer)


def _beheaded(model: nn.Module, architecture: Architecture, inputs: Preprocessing) -> Imported:
    head = find_head(model, inputs.crop)
    return Imported(as_network(model, head), replace(architecture, head=head), inputs)


def _load(model: nn.Module, state: Mapping[str, Tensor]) -> str:
    """Load `state`, or say why it does not fit."""
    try:
        missing, unexpected = model.load_state_dict(state, strict=False)
    except RuntimeError as error:
        return f"has other shapes ({str(error).splitlines()[1].strip()})"
    if missing:
        return f"needs {some_of(missing, 2)}"
    return f"has no {some_of(unexpected, 2)}" if unexpected else ""


def _torchvision_names() -> list[str]:
    return torchvision.models.list_models(torchvision.models)


def _library_defaults(library: str, name: str) -> tuple[Preprocessing, bool]:
    """How the library prepares images for this model, and whether it is built for one size."""
    if library == "torchvision":
        steps = next(iter(torchvision.models.get_model_weights(name))).transforms()
        sizes = (steps.resize_size[0], steps.crop_size[0])
        usual = Preprocessing(*sizes, steps.mean, steps.std, steps.interpolation.value, True)
        return usual, name.startswith("vit")
    if not (config := pretrained_config(name)):
        return _USUAL, False
    crop, keep_aspect = config.input_size[-1], config.crop_mode != "squash"
    style = (config.mean, config.std, config.interpolation, keep_aspect)
    return Preprocessing(int(crop / config.crop_pct), crop, *style), config.fixed_input_size


def _of_processor(settings: Mapping[str, Any]) -> Preprocessing:
    size = {key: value for key, value in settings.get("size", {}).items() if value}
    keep_aspect = "shortest_edge" in size
    resize = crop = size.get("shortest_edge") or size.get("height", 0)
    scaled = (
        settings.get("do_rescale", True)
        and abs(settings.get("rescale_factor", 1 / 255) * 255 - 1) < 1e-3
    )
    unusual = any(
        settings.get(k) for k in ("do_flip_channel_order", "rescale_offset", "include_top")
    )
    if not resize or size.get("width", resize) != resize or not scaled or unusual:
        raise LftlError(
            "lftl takes models of square RGB images scaled to 0..1, and this is not one."
        )
    if settings.get("crop_pct"):  # ConvNeXt's processor, which ResNets share
        resize, keep_aspect = (
            (int(crop / settings["crop_pct"]), True) if crop < 384 else (crop, False)
        )
    elif settings.get("do_center_crop"):
        crop = settings["crop_size"]["height"]
    mean, std = (
        (settings["image_mean"], settings["image_std"])
        if settings.get("do_normalize")
        else ((0, 0, 0), (1, 1, 1))
    )
    interpolation = Image.Resampling(settings.get("resample", 2)).name.lower()
    return Preprocessing(resize, crop, mean, std, interpolation, keep_aspect)
