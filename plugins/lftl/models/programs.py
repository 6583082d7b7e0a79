"""A program of `torch.export` as an ordinary module."""

import warnings
from pathlib import Path

import torch
from torch import fx, nn

from lftl.errors import LftlError, shortened

_ATEN = torch.ops.aten


def load_program(path: Path) -> nn.Module:
    """Its linear layers become modules again. `input_shape` is (channels, height, width)."""
    try:
        with warnings.catch_warnings(action="ignore"):
            traced = torch.export.load(path).module()
        (images,) = traced.graph.find_nodes(op="placeholder")
    except Exception as error:  # a damaged file can fail anywhere in the loader
        raise LftlError(
            f"{path} is not an exported program with one input: {shortened(str(error))}"
        ) from None
    graph, copies = fx.Graph(), dict[fx.Node, fx.Node]()
    for node in traced.graph.nodes:
        if node.op == "output":
            graph.output(copies[node.all_input_nodes[0]])
        elif layer := _as_linear_layer(traced, node):
            copies[node] = graph.call_module(layer, (copies[node.all_input_nodes[0]],))
        elif node.op != "call_module":  # those only assert the example's shape
            copies[node] = graph.node_copy(node, copies.__getitem__)
    for node in graph.find_nodes(op="get_attr"):
        if not node.users and isinstance(_owner(traced, node), nn.Linear):
            graph.erase_node(node)
    module = fx.GraphModule(traced, graph)
    module.meta["input_shape"] = tuple(images.meta["val"].shape[1:])
    return module


def _as_linear_layer(root: nn.Module, node: fx.Node) -> str | None:
    """If `node` applies stored weights as a linear layer, put one where they are, and name it."""
    if node.target is not _ATEN.linear.default:
        return None
    stored = node.all_input_nodes[1:]
    place = str(stored[0].target).removesuffix(".weight")
    if [str(n.target) for n in stored] != [f"{place}.weight", f"{place}.bias"][: len(stored)]:
        return None
    outputs, inputs = root.get_parameter(f"{place}.weight").shape
    layer = nn.Linear(inputs, outputs, len(stored) > 1)
    layer.load_state_dict(root.get_submodule(place).state_dict())
    root.set_submodule(place, layer)
    return place


def _owner(root: nn.Module, attribute: fx.Node) -> nn.Module:
    return root.get_submodule(str(attribute.target).rpartition(".")[0])


def write_program(model: nn.Module, shape: tuple[int, ...], path: Path) -> None:
    """For batches of any size."""
    batch = ({0: torch.export.Dim.DYNAMIC},)
    program = torch.export.export(model, (torch.zeros(2, *shape),), dynamic_shapes=batch)
    with path.open("wb") as file:
        torch.export.save(program, file)
