"""Batches of images on the device, cropped and normalised."""

from typing import Protocol

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from lftl import ranks
from lftl.data.pixels import Pixels
from lftl.training.runtime import Runtime
from lftl.utils.arrays import Rows


class Inputs(Protocol):
    pass_batch_size: int  # rows at a time when nothing is trained

    def __len__(self) -> int: ...

    def prepare(self, rows: Rows) -> None:
        """Make these rows quick to fetch. All ranks call it together."""

    def batch(self, rows: Rows, rng: np.random.Generator | None = None) -> Tensor:
        """The network's input for these pool rows, augmented if there is an `rng`."""


class ImageInputs:
    def __init__(
        self, pixels: Pixels, runtime: Runtime, flip: bool = True, distortion: float = 0
    ) -> None:
        self._distortion = distortion
        self.pixels, self._runtime, self._flip = pixels, runtime, flip
        preprocessing = pixels.preprocessing
        _, height, width = preprocessing.shape
        # A CPU is fastest while a batch's activations fit its cache; a GPU needs to be filled.
        at_224 = 8 if runtime.device.type == "cpu" else 256
        self.pass_batch_size = int(np.clip(at_224 * 224**2 / (height * width), 1, 1024))
        # As long as a line of pixels, so the arithmetic is vectorised along lines, not 3 channels.
        mean, std = (
            runtime.tensor(np.tile(np.array(values, np.float32), width))
            for values in (preprocessing.mean, preprocessing.std)
        )
        self._scale, self._shift = 1 / (255 * std), -mean / std

    def __len__(self) -> int:
        return len(self.pixels.pool)

    def prepare(self, rows: Rows) -> None:
        if not ranks.here().local_rank:  # a machine's ranks share its cache
            self.pixels.decode_ahead(rows)
        if len(ranks.gathered(None)) > 1:
            self.pixels.cache.refresh()

    def batch(self, rows: Rows, rng: np.random.Generator | None = None) -> Tensor:
        count, preprocessing = len(rows), self.pixels.preprocessing
        (channels, height, width), (top, left) = preprocessing.shape, preprocessing.margins
        staged = self._runtime.staging(count, *self.pixels.shape)
        self.pixels.take(rows, staged.numpy())
        images = self._runtime.tensor(staged)
        centre = images[:, top : top + height, left : left + width]
        lines = centre.flatten(2) if rng is None else self._cropped(images, rng)
        normalised = torch.addcmul(self._shift, lines.float(), self._scale)
        batch = normalised.view(count, height, width, channels).permute(0, 3, 1, 2)
        if rng is not None and self._distortion:
            batch = self._distorted(batch, rng)
        return batch.to(self._runtime.dtype, memory_format=self._runtime.layout)

    def _cropped(self, images: Tensor, rng: np.random.Generator) -> Tensor:
        """(count, height, width * channels): cut and mirrored at random, by two gathers for all."""
        count, (channels, height, width) = len(images), self.pixels.preprocessing.shape
        room = np.array(images.shape[1:3]) - (height, width) + 1
        top, left = rng.integers(room[:, None, None], size=(2, count, 1))
        ys, xs = top + np.arange(height), left + np.arange(width)
        xs = np.where((rng.random((count, 1)) < 0.5) & self._flip, xs[:, ::-1], xs)
        wanted = self._runtime.tensor((images.shape[1] * np.arange(count)[:, None] + ys).ravel())
        values = (channels * xs[:, :, None] + np.arange(channels)).reshape(count, 1, -1)
        lines = images.flatten(0, 1).flatten(1).index_select(0, wanted).view(count, height, -1)
        return lines.gather(2, self._runtime.tensor(values).expand(-1, height, -1))

    def _distorted(self, batch: Tensor, rng: np.random.Generator) -> Tensor:
        """Turned, stretched and shifted at random. At 1: up to 17 degrees, 28% and 5%."""
        turn, width, height, right, down = self._distortion * rng.uniform(-1, 1, (5, len(batch)))
        cos, sin = np.cos(0.3 * turn), np.sin(0.3 * turn)
        aspect = batch.shape[2] / batch.shape[3]  # the grid spans -1 to 1 along both sides
        rows = [
            [np.exp(width / 4) * cos, -sin * aspect, right / 10],
            [sin / aspect, np.exp(height / 4) * cos, down / 10],
        ]
        maps = self._runtime.tensor(np.array(rows, np.float32).transpose(2, 0, 1).copy())
        grid = functional.affine_grid(maps, list(batch.shape), align_corners=False)
        # Border padding, which mps lacks in some versions of torch.
        for axis, size in enumerate((batch.shape[3], batch.shape[2])):
            grid[..., axis].clamp_(1 / size - 1, 1 - 1 / size)
        return functional.grid_sample(batch, grid, align_corners=False)
