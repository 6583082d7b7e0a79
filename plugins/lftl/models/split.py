"""Cutting a network into a frozen trunk and a tail to train."""

import logging

from torch import fx, nn

from lftl.models.network import Network

log = logging.getLogger(__name__)


def split(network: Network, frozen: float) -> tuple[nn.Module | None, Network]:
    """The trunk holds about the share `frozen` of the backbone's layers. Weights are shared."""
    if frozen == 0:
        return None, network
    if frozen == 1:
        return network.backbone, network.head()
    backbone = nn.Sequential(network.backbone).eval()  # leaves optional arguments at their defaults
    try:
        nodes = list(_BlockTracer().trace(backbone).nodes)
    except Exception as error:  # tracing runs the model's own code, which may raise anything
        log.info("This backbone cannot be cut (%s), so all of it is trained.", error)
        return None, network
    cut = _nearest_cut(backbone, nodes, frozen)
    if cut == 0:
        return None, network
    trunk = _section(backbone, nodes[0], nodes[1 : cut + 1])
    return trunk, network.with_backbone(_section(backbone, nodes[cut], nodes[cut + 1 :]))


def hold_early_layers(backbone: nn.Module, share: float) -> None:
    """They still run, so augmentation and batch norm's statistics count, but cost no gradient."""
    held, passed = round(share * _layers(backbone)), 0
    for module in backbone.modules() if held else ():
        passed += isinstance(module, nn.Conv2d | nn.Linear)
        if passed > held:
            return
        for parameter in module.parameters(recurse=False):
            parameter.requires_grad_(False)


class _BlockTracer(fx.Tracer):
    """Looks inside the backbone and its plain containers only, so each block keeps its modes."""

    def is_leaf_module(self, m: nn.Module, module_qualified_name: str) -> bool:
        return "." in module_qualified_name and not isinstance(m, nn.Sequential)


def _nearest_cut(backbone: nn.Module, nodes: list[fx.Node], frozen: float) -> int:
    """The place, among those that just one value crosses, with the nearest share of layers."""
    places = {node: place for place, node in enumerate(nodes)}
    target, layers, needed_until = frozen * _layers(backbone), 0, 0
    cuts = {0: 0}  # layers before a cut: its place
    for place, node in enumerate(nodes[:-1]):
        if node.op == "call_module":
            added = _layers(backbone.get_submodule(str(node.target)))
            layers += added
            if added and needed_until <= place:
                cuts[layers] = place
        needed_until = max([needed_until, *(places[user] for user in node.users)])
    return cuts[min(cuts, key=lambda count: abs(count - target))]


def _layers(module: nn.Module) -> int:
    return sum(isinstance(part, nn.Conv2d | nn.Linear) for part in module.modules())


def _section(backbone: nn.Module, source: fx.Node, nodes: list[fx.Node]) -> fx.GraphModule:
    graph = fx.Graph()
    copies = {source: graph.placeholder("inputs")}
    for node in nodes:
        copies[node] = graph.node_copy(node, copies.__getitem__)
    if nodes[-1].op != "output":
        graph.output(copies[nodes[-1]])
    return fx.GraphModule(backbone, graph)
