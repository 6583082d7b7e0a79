"""A checkpoint's model in forms that load without lftl."""

import io
import json
import logging
import warnings
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn

from lftl.errors import LftlError
from lftl.models.records import restore
from lftl.models.users_models import TransformersLogits, build_classifier, find_head
from lftl.store.checkpoint import Checkpoint, Model
from lftl.utils.extras import require


def plain_classifier(model: Model) -> nn.Module:
    """The model as its own library builds it: images in, logits out."""
    network, architecture = restore(model), model.architecture
    if architecture.head:
        network.backbone.set_submodule(architecture.head, network.classifier)
        return network.backbone
    # Bottleneck, batch norm and classifier are all affine, so together they are one linear layer.
    whole = build_classifier(replace(architecture, bottleneck=0), len(model.classes))
    head = find_head(whole, model.preprocessing.crop)
    width = whole.get_parameter(f"{head}.weight").shape[1]
    with torch.no_grad():
        corners = torch.cat([torch.zeros(1, width), torch.eye(width)]).double()
        logits = network.classifier.double()(network.neck.double()(corners))
    layer = {f"{head}.weight": (logits[1:] - logits[0]).T, f"{head}.bias": logits[0]}
    whole.load_state_dict(network.backbone.state_dict() | layer)
    return whole.eval()


def description(checkpoint: Checkpoint) -> dict[str, str]:
    """What a user's code needs beside the weights, as JSON texts."""
    model, threshold = checkpoint.model, checkpoint.reject_below
    return {
        "classes": json.dumps(list(model.classes)),
        "preprocessing": json.dumps(asdict(model.preprocessing)),
        **({} if threshold is None else {"reject_below": json.dumps(threshold)}),
    }


def write_state_dict(checkpoint: Checkpoint, path: Path) -> None:
    _save(_state(checkpoint.model), path)


def write_safetensors(checkpoint: Checkpoint, path: Path) -> None:
    metadata = {"format": "pt", **description(checkpoint)}
    path.write_bytes(safetensors.torch.save(_state(checkpoint.model), metadata))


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


def write_onnx(checkpoint: Checkpoint, path: Path) -> None:
    """Checked in onnxruntime, at another batch size than it was traced with."""
    require("onnxscript", "onnx")
    onnxruntime = require("onnxruntime", "onnx")
    whole, side = plain_classifier(checkpoint.model), checkpoint.model.preprocessing.crop
    images = torch.randn(3, 3, side, side, generator=torch.Generator().manual_seed(0))
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            whole,
            (images[:2],),
            input_names=["images"],
            output_names=["logits"],
            dynamic_shapes=({0: torch.export.Dim("batch")},),
            dynamo=True,
            verbose=False,
        )
    if program is None:
        raise LftlError("torch could not export this model to ONNX. Use state-dict.")
    program.model.metadata_props.update(description(checkpoint))
    path.write_bytes(program.model_proto.SerializeToString())
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    with torch.no_grad():
        expected = whole(images).numpy()
    error = np.abs(session.run(None, {"images": images.numpy()})[0] - expected).max()
    if not error <= 1e-3 * max(1, np.abs(expected).max()):
        raise LftlError(
            f"In onnxruntime the logits are off by {error:.3g}, so nothing was written."
        )


def _save(state: dict[str, Tensor], path: Path) -> None:
    """Through memory, because torch reports a full disk as an internal error."""
    torch.save(state, buffer := io.BytesIO())
    path.write_bytes(buffer.getbuffer())


def _state(model: Model) -> dict[str, Tensor]:
    whole = plain_classifier(model)
    state = (whole.model if isinstance(whole, TransformersLogits) else whole).state_dict()
    return {name: tensor.contiguous().clone() for name, tensor in state.items()}
