"""One pass of a stored model, or of the guide, over a pool."""

import numpy as np

from lftl.config.settings import Recipe
from lftl.data.pixels import Pixels
from lftl.data.pool import Pool
from lftl.models.guide import load_guide
from lftl.models.network import Network
from lftl.models.records import restore
from lftl.store.checkpoint import Model
from lftl.training.activations import StoredActivations
from lftl.training.batch_norm import recalibrate_bn
from lftl.training.devices import choose_runtime
from lftl.training.inference import infer, outputs_of, prepared
from lftl.training.inputs import ImageInputs
from lftl.training.runtime import Runtime
from lftl.utils.arrays import Floats


def pool_pass(model: Model, pool: Pool, recipe: Recipe, device: str) -> tuple[Floats, Floats]:
    """(features, logits). The backbone's outputs stay cached for whatever needs them next."""
    runtime = choose_runtime(device, recipe.precision)
    network, pooled = _pooled(model, pool, runtime)
    return infer(network.head(), pooled, np.arange(len(pooled)), runtime)


def backbone_embedding(model: Model, pool: Pool, recipe: Recipe, device: str) -> Floats:
    return _pooled(model, pool, choose_runtime(device, recipe.precision))[1].embedding(recipe)


def renormalised_logits(model: Model, pool: Pool, recipe: Recipe, device: str) -> Floats:
    """The model's logits once batch norm's statistics are those of the pool (AdaBN)."""
    runtime = choose_runtime(device, recipe.precision)
    network = runtime.place(restore(model))
    images = ImageInputs(Pixels(pool, model.preprocessing), runtime)
    recalibrate_bn(network, images, recipe, runtime, np.random.default_rng(0))
    return infer(network, images, np.arange(len(pool)), runtime, "Renormalised pass")[1]


def guide_pass(pool: Pool, recipe: Recipe, device: str) -> Floats:
    runtime = choose_runtime(device, recipe.precision)
    guide, preprocessing = load_guide(recipe.guide, recipe.guide_size)
    inputs = ImageInputs(Pixels(pool, preprocessing), runtime)
    return outputs_of(prepared(guide, runtime), inputs, np.arange(len(pool)), runtime, "Guide pass")


def _pooled(model: Model, pool: Pool, runtime: Runtime) -> tuple[Network, StoredActivations]:
    network = runtime.place(restore(model))
    images = ImageInputs(Pixels(pool, model.preprocessing), runtime)
    return network, StoredActivations(network.backbone, images, runtime)
