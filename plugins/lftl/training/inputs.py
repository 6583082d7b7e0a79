"""Batches of images on the device, cropped and normalised."""

from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from lftl.arrays import Rows
from lftl.data.pixels import Pixels
from lftl.training.runtime import Runtime


class Inputs(Protocol):
    pass_batch_size: int  # rows at a time when nothing is trained

    def __len__(self) -> int: ...

    def batch(self, rows: Rows, rng: np.random.Generator | None = None) -> Tensor:
        """The network's input for these pool rows, augmented if there is an `rng`."""


class ImageInputs:
    def __init__(self, pixels: Pixels, runtime: Runtime, flip: bool = True) -> None:
        self.pixels, self._runtime, self._flip = pixels, runtime, flip
        preprocessing = pixels.preprocessing
        # A CPU is fastest while a batch's activations fit its cache; a GPU needs to be filled.
        at_224 = 8 if runtime.device.type == "cpu" else 256
        self.pass_batch_size = int(np.clip(at_224 * (224 / preprocessing.crop) ** 2, 1, 1024))
        # As long as a line of pixels, so the arithmetic is vectorised along lines, not 3 channels.
        mean, std = (
            runtime.tensor(np.tile(np.array(values, np.float32), preprocessing.crop))
            for values in (preprocessing.mean, preprocessing.std)
        )
        self._scale, self._shift = 1 / (255 * std), -mean / std

    def __len__(self) -> int:
        return len(self.pixels.pool)

    def batch(self, rows: Rows, rng: np.random.Generator | None = None) -> Tensor:
        preprocessing, count = self.pixels.preprocessing, len(rows)
        side = preprocessing.crop
        corners, flips = np.full((count, 2), preprocessing.margin), np.zeros(count, bool)
        if rng is not None:
            corners = rng.integers(preprocessing.resize - side + 1, size=(count, 2))
            flips = (rng.random(count) < 0.5) & self._flip
        images = self._runtime.tensor(self.pixels.take(rows))
        crops = [
            image[top : top + side, left : left + side]
            for image, (top, left) in zip(images, corners.tolist(), strict=True)
        ]
        lines = torch.stack(
            [crop.flip(1) if flip else crop for crop, flip in zip(crops, flips, strict=True)]
        ).flatten(2)
        normalised = torch.addcmul(self._shift, lines.float(), self._scale)
        return normalised.to(self._runtime.dtype).view(count, side, side, 3).permute(0, 3, 1, 2)
