"""Re-estimating batch norm's statistics on new images."""

import numpy as np
import torch
from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm

from lftl.config.settings import Recipe
from lftl.training.batches import shuffled_batches
from lftl.training.inputs import Inputs
from lftl.training.replicas import share_statistics
from lftl.training.runtime import Runtime


def has_batch_norm(network: nn.Module) -> bool:
    return any(isinstance(module, _BatchNorm) for module in network.modules())


def recalibrate_bn(
    network: nn.Module, inputs: Inputs, recipe: Recipe, runtime: Runtime, rng: np.random.Generator
) -> None:
    momenta = {m: m.momentum for m in network.modules() if isinstance(m, _BatchNorm)}
    if len(inputs) < 2 or not momenta:
        return
    network.eval()
    for norm in momenta:
        norm.reset_running_stats()
        norm.train().momentum = None  # a plain average over the batches
    sample = rng.permutation(len(inputs))[: recipe.batch_norm_images]
    with torch.no_grad(), runtime.autocast():
        for rows in shuffled_batches(sample, recipe.batch_norm_batch_size, rng):
            network(inputs.batch(rows))
    for norm, momentum in momenta.items():
        norm.eval().momentum = momentum
    share_statistics(network)
