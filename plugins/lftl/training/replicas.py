"""One network on several ranks: who takes which rows, and keeping the copies equal."""

import torch
from torch import Tensor, distributed, nn

from lftl import ranks
from lftl.models.network import Network, is_stock
from lftl.training.runtime import Runtime
from lftl.utils.arrays import Rows


class _Batches(nn.Module):
    """All of a step's batches in one call, as DistributedDataParallel needs."""

    def __init__(self, network: Network, runtime: Runtime, as_in_use: bool) -> None:
        super().__init__()
        self.network, self._runtime, self._as_in_use = network, runtime, as_in_use

    def forward(self, batches: list[Tensor]) -> list[tuple[Tensor, Tensor]]:
        with self._runtime.autocast():
            return [self._in_mode_for(batch)(batch) for batch in batches]

    def _in_mode_for(self, batch: Tensor) -> Network:
        """One image has no batch statistics, so it is normalised with the running ones."""
        return self.network.train(len(batch) > 1 and not self._as_in_use)


def replicated(network: Network, runtime: Runtime, as_in_use: bool = False) -> nn.Module:
    """Maps a list of batches to the (features, logits) of each, for training.

    `as_in_use` keeps eval mode: batch norm uses its stored statistics, and nothing drops out.
    """
    module = _Batches(network, runtime, as_in_use)
    if not ranks.here().shared:
        return module
    return nn.parallel.DistributedDataParallel(module, find_unused_parameters=not is_stock(network))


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
