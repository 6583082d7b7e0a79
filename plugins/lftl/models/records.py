"""Between a live network and the plain arrays that a checkpoint holds."""

import copy
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn.modules.module import register_module_parameter_registration_hook

from lftl.config.preprocessing import Preprocessing
from lftl.errors import LftlError
from lftl.models.architectures import build_classifier
from lftl.models.backbones import create_backbone, output_width
from lftl.models.heads import as_network
from lftl.models.network import Network, classifier_of, with_new_head
from lftl.store.checkpoint import Architecture, Model, Weights, fingerprint
from lftl.store.hdf5 import loaded

_SPARE_WEIGHTS = 50_000_000  # for layers that a library builds and then replaces


def new_network(
    architecture: Architecture, classes: int, shape: tuple[int, ...], weights: str
) -> Network:
    if architecture.head:
        network = as_network(build_classifier(architecture, classes), architecture)
        # A user's module or a stored configuration keeps its size when the classes change.
        if len((last := network.classifier).weight) != classes:
            network.classifier = nn.Linear(last.weight.shape[1], classes, last.bias is not None)
        return network
    backbone = create_backbone(architecture, weights)
    return with_new_head(backbone, output_width(backbone, shape), architecture.bottleneck, classes)


def restore(model: Model) -> Network:
    weights = {name: torch.from_numpy(array) for name, array in loaded(model.weights).items()}
    size = sum(tensor.numel() for tensor in weights.values())
    try:
        # A user's own module may have been registered anew since.
        build = _blank.__wrapped__ if model.architecture.library == "module" else _blank
        blank = build(model.architecture, len(model.classes), model.preprocessing.shape, size)
        network = copy.deepcopy(blank)
        load_weights(network, weights)
    except RuntimeError as error:
        raise LftlError(f"The checkpoint's weights do not fit its architecture: {error}") from None
    return network.eval()


@lru_cache(maxsize=1)
def _blank(architecture: Architecture, classes: int, shape: tuple[int, ...], size: int) -> Network:
    """Copying this is far quicker than initialising weights that are about to be replaced."""
    room = 2 * size + _SPARE_WEIGHTS

    def count(_module: nn.Module, _name: str, parameter: nn.Parameter) -> None:
        """Before they are filled, or a small file could name a network of any size."""
        nonlocal room
        if (room := room - parameter.numel()) < 0:
            raise RuntimeError("it has far more weights than the file holds")

    with torch.random.fork_rng(devices=[]), register_module_parameter_registration_hook(count):
        return new_network(architecture, classes, shape, "none")


def record(
    network: Network,
    architecture: Architecture,
    classes: Sequence[str],
    preprocessing: Preprocessing,
) -> Model:
    weights, classifier = weights_of(network), classifier_of(network)
    return Model(fingerprint(weights), architecture, classes, preprocessing, weights, classifier)


def load_weights(module: nn.Module, state: Mapping[str, torch.Tensor], strict: bool = True) -> None:
    """Some layers, such as MnasNet's, refuse weights that do not come with their version."""
    module.load_state_dict(versioned(state, layer_versions(module)), strict)


def layer_versions(module: nn.Module) -> dict[str, Any]:
    return dict(vars(module.state_dict())["_metadata"])


def versioned(
    state: Mapping[str, torch.Tensor], versions: Mapping[str, Any]
) -> dict[str, torch.Tensor]:
    """A state dict as torch makes them."""
    vars(result := OrderedDict(state))["_metadata"] = versions
    return result


def weights_of(module: nn.Module) -> Weights:
    state = module.state_dict()
    return {name: np.array(tensor.cpu().numpy(), order="C") for name, tensor in state.items()}
