"""A copy of a backbone that is quick to run and cannot be trained."""

import copy
import logging
import operator

import torch
from torch import Tensor, fx, nn
from torch.fx.experimental.optimization import fuse

log = logging.getLogger(__name__)


def frozen_copy(backbone: nn.Module, dtype: torch.dtype, device: torch.device) -> nn.Module:
    """Batch norm is folded into convolutions, and weights are cast once instead of per batch."""
    frozen = plain_copy(backbone)
    if any(type(module) is nn.BatchNorm2d for module in frozen.modules()):
        try:
            frozen = fuse(frozen, inplace=True)
        except Exception as error:  # tracing runs the model's own code, which may raise anything
            log.debug("Batch norm stays unfolded: %s", error)
    for module in frozen.modules():
        if isinstance(module, nn.Conv2d | nn.Linear):
            module.to(dtype)
        if isinstance(module, nn.MultiheadAttention):
            module.requires_grad_()  # or torch copies its weights once for every token
    if isinstance(frozen, fx.GraphModule) and _has_fused_kernel(dtype, device):
        _fuse_activations(frozen)
    return frozen


def plain_copy(backbone: nn.Module) -> nn.Module:
    return copy.deepcopy(backbone).eval().requires_grad_(False)


class _OneDnnConvolution(nn.Module):
    """A convolution, a shortcut and a ReLU as one oneDNN kernel, with weights packed once."""

    def __init__(self, convolution: nn.Conv2d, relu: bool) -> None:
        super().__init__()
        self._convolution, self._activation = convolution, "relu" if relu else "none"
        self._packed: Tensor | None = None

    def forward(self, inputs: Tensor, shortcut: Tensor | None = None) -> Tensor:
        c, kernels = self._convolution, torch.ops.mkldnn
        geometry = (c.padding, c.stride, c.dilation, c.groups)
        if self._packed is None:
            self._packed = kernels._reorder_convolution_weight(c.weight, *geometry, inputs.shape)
        inputs, weights = inputs.to(c.weight.dtype), (self._packed, c.bias, *geometry)
        if shortcut is None:
            return kernels._convolution_pointwise(inputs, *weights, self._activation, [], "")
        activation = None if self._activation == "none" else self._activation
        return kernels._convolution_pointwise.binary(
            inputs, shortcut.to(inputs.dtype), *weights, "add", None, activation, [], ""
        )


def _has_fused_kernel(dtype: torch.dtype, device: torch.device) -> bool:
    native = dtype == torch.bfloat16 and torch.cpu._is_avx512_bf16_supported()
    return device.type == "cpu" and native and hasattr(torch.ops.mkldnn, "_convolution_pointwise")


def _fuse_activations(module: fx.GraphModule) -> None:
    def layer(node: fx.Node | None) -> nn.Module | None:
        return module.get_submodule(str(node.target)) if node and node.op == "call_module" else None

    def only_user(node: fx.Node) -> fx.Node | None:
        return next(iter(node.users)) if len(node.users) == 1 else None

    graph = module.graph
    for node in list(graph.nodes):
        if isinstance(layer(node), nn.Identity):
            node.replace_all_uses_with(node.args[0])
            graph.erase_node(node)
    for node in list(graph.nodes):
        convolution = layer(node)
        if type(convolution) is not nn.Conv2d or not _is_plain(convolution):
            continue
        chain, arguments, after = [node], node.args, only_user(node)
        if after and after.target is operator.add and len(after.all_input_nodes) == 2:
            arguments += tuple(other for other in after.all_input_nodes if other is not node)
            chain.append(after)
            after = only_user(after)
        relu = type(layer(after)) is nn.ReLU
        if after and relu:
            chain.append(after)
        module.add_module(f"fused_{node.name}", _OneDnnConvolution(convolution, relu))
        with graph.inserting_before(chain[-1]):
            chain[-1].replace_all_uses_with(graph.call_module(f"fused_{node.name}", arguments))
        for replaced in reversed(chain):
            graph.erase_node(replaced)
    module.recompile()


def _is_plain(convolution: nn.Conv2d) -> bool:
    return convolution.padding_mode == "zeros" and not isinstance(convolution.padding, str)
