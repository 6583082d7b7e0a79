"""SHOT++: SHOT with a rotation task, then MixMatch (Liang et al., TPAMI 2022)."""

from collections.abc import Mapping

import numpy as np
import torch
from scipy.special import entr
from torch import Tensor, nn
from torch.nn import functional

from lftl.errors import LftlError
from lftl.training.inputs import ImageInputs
from lftl.training.losses import mix, mixup_shares
from lftl.training.objectives.base import Context, Output, Position, View
from lftl.training.objectives.shot import Shot
from lftl.utils.arrays import Floats, Mask, Rows, softmax

_QUARTER_TURNS = 4


class ShotPlusPlus(Shot):
    """The first epochs add a rotation task to SHOT. The last `mixmatch_share` run MixMatch.

    MixMatch takes the labelled images and the most confident others as its labelled set.
    """

    def __init__(self, context: Context) -> None:
        if not isinstance(context.inputs, ImageInputs):
            raise LftlError(
                "SHOT++ turns and blends whole images, so it needs frozen=0 and depth=backbone."
            )
        if not isinstance(context.inputs.pixels.preprocessing.crop, int):
            raise LftlError("SHOT++ turns images, so it needs a model with a square input.")
        super().__init__(context)
        width = context.network.classifier.weight.shape[1]
        self.rotation_head = nn.Linear(2 * width, _QUARTER_TURNS, device=context.runtime.device)
        for parameter in self.rotation_head.parameters():
            nn.init.zeros_(parameter)  # a random head would send noise into the backbone
        self.is_trusted = nn.Buffer(torch.zeros(len(context.inputs), dtype=torch.bool))

    def start_epoch(self, position: Position) -> None:
        if position.epoch < (first := self._first_mixmatch_epoch(position)):
            super().start_epoch(position)
        elif position.epoch == first:
            self._split_pool()

    def views(self, rows: Rows, position: Position, rng: np.random.Generator) -> dict[str, View]:
        if position.epoch >= self._first_mixmatch_epoch(position):
            return self._mixmatch_views(len(rows), rng)
        views = super().views(rows, position, rng)
        turns = rng.integers(_QUARTER_TURNS, size=len(rows))
        turned = rotated(views["pool"].inputs, turns).contiguous(
            memory_format=self.context.runtime.layout
        )
        return views | {"turned": View(turned, self.context.runtime.tensor(turns))}

    def loss(self, outputs: Mapping[str, Output], position: Position) -> Tensor:
        if "pool" not in outputs:
            start = self._first_mixmatch_epoch(position) / position.epochs
            ramp = max(0.0, (position.progress - start) / (1 - start))
            weight = ramp * self.recipe.beta_mixmatch
            return mixmatch_loss(outputs["trusted"], outputs["guessed"], weight)
        upright, turned = outputs["pool"], outputs["turned"]
        pairs = torch.hstack([upright.features.detach(), turned.features])
        rotation = functional.cross_entropy(self.rotation_head(pairs), turned.targets)
        return super().loss(outputs, position) + self.recipe.beta_rotation * rotation

    def _first_mixmatch_epoch(self, position: Position) -> int:
        return position.epochs - int(self.recipe.mixmatch_share * position.epochs)

    def _split_pool(self) -> None:
        context = self.context
        logits = context.outputs()[1]
        classes, trusted = logits.argmax(axis=1), np.zeros(len(logits), bool)
        trusted[context.unlabelled] = most_confident(logits[context.unlabelled])
        classes[context.labelled], trusted[context.labelled] = context.classes, True
        self.is_trusted.copy_(torch.from_numpy(trusted))
        self.pseudo_labels.copy_(functional.one_hot(torch.from_numpy(classes), logits.shape[1]))

    def _mixmatch_views(self, size: int, rng: np.random.Generator) -> dict[str, View]:
        """`size` trusted images and two views of as many others, all blended with each other."""
        context, recipe, is_trusted = self.context, self.recipe, self.is_trusted.numpy()
        sets = np.flatnonzero(is_trusted), context.unlabelled[~is_trusted[context.unlabelled]]
        trusted, others = (rng.choice(s if len(s) else context.unlabelled, size) for s in sets)
        batches = [context.inputs.batch(rows, rng) for rows in (trusted, others, others)]
        with torch.no_grad(), context.runtime.autocast():
            logits = [context.network.eval()(batch)[1] for batch in batches[1:]]
        guesses = sharpened_mean(torch.stack(logits), recipe.mixmatch_temperature)
        inputs, tensor = torch.cat(batches), context.runtime.tensor
        targets = torch.cat([self.pseudo_labels[tensor(trusted)], guesses, guesses])
        partners = tensor(rng.permutation(len(inputs)))
        shares = tensor(mixup_shares(recipe.mixmatch_alpha, len(inputs), rng))
        inputs, targets = (mix(own, own[partners], shares) for own in (inputs, targets))
        return {
            "trusted": View(inputs[:size], targets[:size]),
            "guessed": View(inputs[size:], targets[size:]),
        }


def rotated(images: Tensor, turns: Rows) -> Tensor:
    """(B, 3, S, S) images, each by its own number of quarter `turns`."""
    each = [image.rot90(int(turn), (1, 2)) for image, turn in zip(images, turns, strict=True)]
    return torch.stack(each)


def most_confident(logits: Floats) -> Mask:
    """(N,): the same share of each predicted class, lowest entropy first.

    The share is that of all images whose entropy is below the mean.
    """
    entropies, classes = entr(softmax(logits)).sum(axis=1), logits.argmax(axis=1)
    chosen = np.zeros(len(logits), bool)
    for label in np.unique(classes):
        rows = np.flatnonzero(classes == label)
        count = len(rows) * np.count_nonzero(entropies < entropies.mean()) // len(logits)
        chosen[rows[np.argsort(entropies[rows], kind="stable")[:count]]] = True
    return chosen


def sharpened_mean(logits: Tensor, temperature: float) -> Tensor:
    """(B, C) guesses from the (views, B, C) logits of several views."""
    return (logits.log_softmax(dim=2).logsumexp(dim=0) / temperature).softmax(dim=1)


def mixmatch_loss(trusted: Output, guessed: Output, weight: float) -> Tensor:
    """Cross-entropy on the `trusted` blends, and `weight` times the others' mean squared error."""
    consistency = functional.mse_loss(guessed.logits.softmax(dim=1), guessed.targets)
    return functional.cross_entropy(trusted.logits, trusted.targets) + weight * consistency
