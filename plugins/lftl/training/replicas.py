"""One network on several ranks: who takes which rows, and keeping the copies equal."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, distributed, nn

from lftl import ranks
from lftl.models.network import Network, is_stock
from lftl.utils.arrays import Rows


class _Synchronised(nn.Module):
    """Owns the weights, and runs all of a step in one call, as DistributedDataParallel needs."""

    def __init__(self, network: Network, extra: Sequence[nn.Parameter]) -> None:
        super().__init__()
        self.network, self.extra = network, nn.ParameterList(extra)

    def forward(self, loss: Callable[[], Tensor]) -> Tensor:
        return loss()


def replicated(network: Network, extra: Sequence[nn.Parameter] = ()) -> nn.Module:
    """Call the result with a function that gives a loss. Its gradients are averaged over ranks."""
    module = _Synchronised(network, extra)
    if not ranks.here().shared:
        return module
    may_idle = bool(extra) or not is_stock(network)
    return nn.parallel.DistributedDataParallel(module, find_unused_parameters=may_idle)


def share_of(rows: Rows) -> Rows:
    """This rank's part of a step's rows. All take them all if a part would be a lone image."""
    place = ranks.here()
    return rows[place.rank :: place.world] if len(rows) >= 2 * place.world else rows


def summed(tensor: Tensor) -> Tensor:
    """Over the ranks."""
    if ranks.here().shared:
        distributed.all_reduce(tensor := tensor.clone())
    return tensor


@torch.no_grad()
def share_statistics(network: nn.Module) -> None:
    """Each rank's batch norm has seen other images. All go on with rank 0's."""
    for buffer in network.buffers() if ranks.here().shared else ():
        distributed.broadcast(buffer, 0)
