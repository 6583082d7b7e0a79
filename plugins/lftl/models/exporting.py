"""A checkpoint's model in forms that load without lftl."""

import copy
import io
import json
import logging
import warnings
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn

from lftl.errors import LftlError, shortened
from lftl.models.architectures import TransformersLogits, build_classifier
from lftl.models.heads import agree, as_whole, own_logits, taken_apart
from lftl.models.hub import write_hub_folder
from lftl.models.network import Network, set_classifier
from lftl.models.onnx_models import Runner, with_new_last_layer
from lftl.models.programs import write_program
from lftl.models.records import layer_versions, restore, versioned
from lftl.store.checkpoint import Architecture, Checkpoint, Model
from lftl.store.hdf5 import loaded
from lftl.utils.extras import require


def calibrated(checkpoint: Checkpoint) -> Checkpoint:
    """With the temperature in the last layer, so that a plain softmax gives lftl's confidence."""
    classifier = loaded(checkpoint.model.classifier) / checkpoint.temperature
    return replace(checkpoint, model=checkpoint.model.with_classifier(classifier))


def plain_classifier(model: Model) -> nn.Module:
    """The model as its own library builds it: images in, logits out."""
    network, architecture = restore(model), model.architecture
    if architecture.head:
        return as_whole(network, architecture).eval()
    whole = build_classifier(stock := replace(architecture, bottleneck=0), len(model.classes))
    whole.load_state_dict(network.backbone.state_dict(), strict=False)
    return _folded(network, whole, stock, model.preprocessing.shape)


@torch.no_grad()
def _folded(
    network: Network, whole: nn.Module, stock: Architecture, shape: tuple[int, ...]
) -> nn.Module:
    """Bottleneck, batch norm and classifier are all affine, so they make one linear layer."""
    plain, stock = taken_apart(whole, stock, shape)
    width = network.get_parameter("neck.bottleneck.weight").shape[1]
    corners = torch.cat([torch.zeros(1, width), torch.eye(width)]).double()
    head = copy.deepcopy(network.head()).double()
    logits = head.classifier(head.neck(corners))
    weight = (logits[1:] - logits[0]).T.repeat(1, len(stock.heads))
    images = torch.randn(2, *shape, generator=torch.Generator().manual_seed(0))
    if weight.shape == plain.classifier.weight.shape:
        set_classifier(plain.classifier, torch.column_stack([weight, logits[0]]).float().numpy())
        if agree(plain(images)[1], network(images)[1]):
            return as_whole(plain, stock).eval()
    raise LftlError(
        f"A bottleneck does not fold into the head of timm's {stock.backbone}, so the model could "
        "not be exported. Choose another backbone, or start with lftl init."
    )


def description(checkpoint: Checkpoint) -> dict[str, str]:
    """What a user's code needs beside the weights, as JSON texts."""
    model, threshold = checkpoint.model, checkpoint.reject_below
    return {
        "classes": json.dumps(list(model.classes)),
        "preprocessing": json.dumps(asdict(model.preprocessing)),
        **({} if threshold is None else {"reject_below": json.dumps(threshold)}),
    }


def write_state_dict(checkpoint: Checkpoint, path: Path) -> None:
    _save(_state(checkpoint), path)


def write_safetensors(checkpoint: Checkpoint, path: Path) -> None:
    metadata = {"format": "pt", **description(checkpoint)}
    path.write_bytes(safetensors.torch.save(_state(checkpoint), metadata))


def write_shot(checkpoint: Checkpoint, folder: Path) -> None:
    if not (model := checkpoint.model).architecture.bottleneck:
        raise LftlError("SHOT's files need a bottleneck, and this model has none. Use state-dict.")
    network = restore(model)
    parts = {
        "F": network.backbone,
        "B": network.neck,
        "C": nn.ModuleDict({"fc": network.classifier}),
    }
    folder.mkdir()
    for letter, part in parts.items():
        _save(part.state_dict(), folder / f"source_{letter}.pt")


def write_hf(checkpoint: Checkpoint, folder: Path) -> None:
    write_hub_folder(checkpoint, plain_classifier(checkpoint.model), folder)


def write_pt2(checkpoint: Checkpoint, path: Path) -> None:
    whole = plain_classifier(checkpoint.model)
    try:
        write_program(whole, checkpoint.model.preprocessing.shape, path)
    except RuntimeError as error:
        raise LftlError(f"torch cannot export this model: {shortened(str(error))}") from None


def write_onnx(checkpoint: Checkpoint, path: Path) -> None:
    """Checked in onnxruntime, at another batch size than it was traced with."""
    model, whole = checkpoint.model, plain_classifier(checkpoint.model)
    images = torch.randn(3, *model.preprocessing.shape, generator=torch.Generator().manual_seed(0))
    if model.architecture.library == "onnx":
        proto = with_new_last_layer(whole)
    else:
        proto = _traced_to_onnx(whole, images[:2])
    metadata = {entry.key: entry.value for entry in proto.metadata_props} | description(checkpoint)
    require("onnx", "onnx").helper.set_model_props(proto, metadata)
    with torch.no_grad():
        outputs = torch.from_numpy(Runner(proto)(images.numpy()))
        if not agree(own_logits(restore(model)(images)[1], outputs), outputs):
            raise LftlError("In onnxruntime the model gives other outputs, so nothing was written.")
    path.write_bytes(proto.SerializeToString())


def _traced_to_onnx(whole: nn.Module, images: Tensor) -> Any:
    require("onnxscript", "onnx")
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            whole,
            (images,),
            input_names=["images"],
            output_names=["logits"],
            dynamic_shapes=({0: torch.export.Dim("batch")},),
            dynamo=True,
            verbose=False,
        )
    if program is None:
        raise LftlError("torch could not export this model to ONNX. Use state-dict.")
    return program.model_proto


def _save(state: dict[str, Tensor], path: Path) -> None:
    """Through memory, because torch reports a full disk as an internal error."""
    torch.save(state, buffer := io.BytesIO())
    path.write_bytes(buffer.getbuffer())


def _state(checkpoint: Checkpoint) -> dict[str, Tensor]:
    """Under the keys that the user's file had."""
    whole, packaging = plain_classifier(checkpoint.model), checkpoint.packaging
    model = whole.model if isinstance(whole, TransformersLogits) else whole
    own = model.state_dict()
    keys = packaging.keys or {key: key for key in own}
    state = {theirs: own[ours].contiguous().clone() for theirs, ours in keys.items()}
    state |= {key: torch.from_numpy(np.array(a)) for key, a in loaded(packaging.extras).items()}
    prefixes = {theirs.removesuffix(ours) for theirs, ours in keys.items() if theirs.endswith(ours)}
    versions = layer_versions(model).items()
    return versioned(state, {(p + name).rstrip("."): v for p in prefixes for name, v in versions})
