"""Batches of images on the device, cropped and normalised."""

from typing import Protocol

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from lftl.arrays import Rows
from lftl.data.pixels import Pixels
from lftl.training.runtime import Runtime


class Inputs(Protocol):
    pass_batch_size: int  # rows at a time when nothing is trained

    def __len__(self) -> int: ...

    def batch(self, rows: Rows, rng: np.random.Generator | None = None) -> Tensor:
        """The network's input for these pool rows, augmented if there is an `rng`."""


class ImageInputs:
    def __init__(
        self, pixels: Pixels, runtime: Runtime, flip: bool = True, distortion: float = 0
    ) -> None:
        self._distortion = distortion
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
        batch = normalised.view(count, side, side, 3).permute(0, 3, 1, 2)
        if rng is not None and self._distortion:
            batch = self._distorted(batch, rng)
        return batch.to(self._runtime.dtype, memory_format=torch.channels_last)

    def _distorted(self, batch: Tensor, rng: np.random.Generator) -> Tensor:
        """Turned, stretched and shifted at random. At 1: up to 17 degrees, 28% and 5%."""
        turn, width, height, right, down = self._distortion * rng.uniform(-1, 1, (5, len(batch)))
        cos, sin = np.cos(0.3 * turn), np.sin(0.3 * turn)
        rows = [
            [np.exp(width / 4) * cos, -sin, right / 10],
            [sin, np.exp(height / 4) * cos, down / 10],
        ]
        maps = self._runtime.tensor(np.array(rows, np.float32).transpose(2, 0, 1))
        grid = functional.affine_grid(maps, list(batch.shape), align_corners=False)
        return functional.grid_sample(batch, grid, padding_mode="border", align_corners=False)
