"""An ONNX classifier as a frozen backbone under a last layer that can be trained."""

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from lftl.errors import LftlError, shortened
from lftl.utils.arrays import Array, Floats, blocks
from lftl.utils.extras import require

_AFTER_THE_LAST_LAYER = ("Softmax", "LogSoftmax", "Sigmoid", "Identity", "Squeeze", "Reshape")


class OnnxBackbone(nn.Module):
    """Gives the inputs of the graph's last layer. The whole graph is its one buffer."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.graph = nn.Buffer(torch.empty(size, dtype=torch.uint8))

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in super().__getstate__().items() if key != "_runner"}

    def proto(self) -> Any:
        return require("onnx", "onnx").load_from_string(self.graph.cpu().numpy().tobytes())

    def forward(self, images: Tensor) -> Tensor:
        return torch.from_numpy(self._runner(images.float().cpu().numpy())).to(images.device)

    @cached_property
    def _runner(self) -> "Runner":
        return Runner(proto := self.proto(), _LastLayer(proto).features)


class Runner:
    """From (N, channels, height, width) images to a graph's first output, or to `tensor`."""

    def __init__(self, proto: Any, tensor: str | None = None) -> None:
        onnx, onnxruntime = require("onnx", "onnx"), require("onnxruntime", "onnx")
        tools = onnx.external_data_helper
        if any(map(tools.uses_external_data, tools._get_all_tensors(proto))):
            raise LftlError("The stored ONNX graph points at other files. Import the model again.")
        self._output = tensor or proto.graph.output[0].name
        if tensor:
            proto.graph.output.add(name=tensor)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        self._session = onnxruntime.InferenceSession(proto.SerializeToString(), options)
        (self._input,) = self._session.get_inputs()
        self._batch, *sizes = (n if isinstance(n, int) else None for n in self._input.shape)
        self._channels_last = sizes[0] not in (1, 3) and sizes[-1] in (1, 3)
        self.shape = (sizes[-1], *sizes[:-1]) if self._channels_last else tuple(sizes)

    def __call__(self, images: Array) -> Floats:
        images = images.transpose(0, 2, 3, 1) if self._channels_last else images
        size, parts = self._batch or len(images), []
        for block in blocks(len(images), size):  # a graph of a fixed batch size is filled up
            batch = np.resize(images[block], (size, *images.shape[1:]))
            (result,) = self._session.run([self._output], {self._input.name: batch})
            parts.append(result.reshape(size, -1)[: block.stop - block.start])
        return np.concatenate(parts)


class _LastLayer:
    """The Gemm, or the MatMul and Add, that a graph ends in."""

    def __init__(self, proto: Any) -> None:
        self._helper, graph = require("onnx", "onnx").numpy_helper, proto.graph
        makers = {name: node for node in graph.node for name in node.output}
        stored, node = {t.name: t for t in graph.initializer}, makers[graph.output[0].name]
        while node.op_type in _AFTER_THE_LAST_LAYER:
            node = makers[node.input[0]]
        biases = node.input[2:]
        if node.op_type == "Add":
            product, *biases = sorted(node.input, key=stored.__contains__)
            node = makers[product]
        if node.op_type not in ("Gemm", "MatMul"):
            raise ValueError(f"it ends in {node.op_type}, not in a linear layer")
        self.features, self._weight = node.input[0], stored[node.input[1]]
        self._bias = next((stored[name] for name in biases), None)
        self._has_class_rows = any(a.name == "transB" and a.i for a in node.attribute)

    def read(self) -> nn.Linear:
        weight = self._helper.to_array(self._weight)
        state = {"weight": weight if self._has_class_rows else weight.T}
        if self._bias is not None:
            state["bias"] = self._helper.to_array(self._bias).ravel()
        outputs, inputs = state["weight"].shape
        layer = nn.Linear(inputs, outputs, "bias" in state)
        layer.load_state_dict({key: torch.tensor(array) for key, array in state.items()})
        return layer

    def write(self, layer: nn.Linear) -> None:
        weight = layer.weight if self._has_class_rows else layer.weight.T
        for tensor, values in ((self._weight, weight), (self._bias, layer.bias)):
            if tensor is not None:
                tensor.CopyFrom(self._helper.from_array(values.detach().numpy(), tensor.name))


def blank_onnx_model(options: Mapping[str, Any], outputs: int) -> nn.Module:
    last = nn.Linear(options["features"], outputs, options["bias"])
    return nn.Sequential(OnnxBackbone(options["bytes"]), last)


def read_onnx(path: Path) -> tuple[nn.Module, dict[str, Any], Runner, dict[str, str]]:
    """The model, the options that `blank_onnx_model` needs, the graph's runner and its metadata."""
    onnx = require("onnx", "onnx")
    try:
        proto = onnx.load(path)
        content, last = proto.SerializeToString(), _LastLayer(proto).read()
        runner = Runner(proto)
    except LftlError:
        raise
    except Exception as error:  # protobuf and onnxruntime have their own families of errors
        raise LftlError(
            f"{path} is not an ONNX classifier with one input and a last linear layer of stored "
            f"weights: {shortened(str(error))}"
        ) from None
    backbone = OnnxBackbone(len(content))
    backbone.graph.copy_(torch.frombuffer(bytearray(content), dtype=torch.uint8))
    options = {"bytes": len(content), "features": last.in_features, "bias": last.bias is not None}
    metadata = {entry.key: entry.value for entry in proto.metadata_props}
    return nn.Sequential(backbone, last), options, runner, metadata


def with_new_last_layer(model: nn.Module) -> Any:
    """The imported graph, with the weights that `model` now has in its last layer."""
    backbone, last = model.children()
    assert isinstance(backbone, OnnxBackbone)
    assert isinstance(last, nn.Linear)
    proto = backbone.proto()
    _LastLayer(proto).write(last)
    del proto.graph.value_info[:]  # these shapes may hold the old number of classes
    if len(sizes := proto.graph.output[0].type.tensor_type.shape.dim) > 1:
        sizes[-1].dim_value = last.out_features
    return proto
