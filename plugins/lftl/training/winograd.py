"""Training 3 x 3 convolutions with a quarter of the multiplications (Lavin and Gray, 2016).

Each 6 x 6 tile of the input gives 4 x 4 outputs. Once tiles and filters are transformed, that takes
one matrix product over the channels for each of the 36 places.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from lftl.utils.arrays import blocks

_TILES_AT_ONCE = 200  # so that the transformed tiles stay in the processor's cache
# With less, the transforms cost more than they save.
_FEWEST_CHANNELS, _FEWEST_TILES, _SHORTEST_SIDE = 64, 32, 7


def _along_both_sides(*rows: Sequence[float]) -> Tensor:
    matrix = torch.tensor(rows, dtype=torch.float32, device="cpu")
    return torch.kron(matrix, matrix)


_INPUT = _along_both_sides(
    (4, 0, -5, 0, 1, 0),
    (0, -4, -4, 1, 1, 0),
    (0, 4, -4, -1, 1, 0),
    (0, -2, -1, 2, 1, 0),
    (0, 2, -1, -2, 1, 0),
    (0, 4, 0, -5, 0, 1),
)
_FILTER = _along_both_sides(
    (1 / 4, 0, 0),
    (-1 / 6, -1 / 6, -1 / 6),
    (-1 / 6, 1 / 6, -1 / 6),
    (1 / 24, 1 / 12, 1 / 6),
    (1 / 24, -1 / 12, 1 / 6),
    (0, 0, 1),
)
_OUTPUT = _along_both_sides(
    (1, 1, 1, 1, 1, 0), (0, 1, -1, 2, -2, 0), (0, 1, 1, 4, 4, 0), (0, 1, -1, 8, -8, 1)
)


class Winograd(TorchFunctionMode):
    """Inside this context, the convolutions that suit the method use it."""

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: object,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        if func is not torch.conv2d or kwargs or not _suits(*args):
            return func(*args, **kwargs or {})
        inputs, weight, bias = args[:3]
        outputs = _Convolution.apply(inputs, weight)
        return outputs if bias is None else outputs + bias[:, None, None]


def _suits(inputs: Tensor, weight: Tensor, bias: Tensor | None = None, *geometry: object) -> bool:
    return (
        geometry == ((1, 1), (1, 1), (1, 1), 1)  # stride, padding, dilation and groups
        and weight.shape[2:] == (3, 3)
        and weight.requires_grad
        and inputs.dtype == weight.dtype == torch.float32
        and inputs.ndim == 4
        and min(weight.shape[:2]) >= _FEWEST_CHANNELS
        and min(inputs.shape[2:]) >= _SHORTEST_SIDE
        and len(inputs) * math.prod(_tile_counts(inputs)) >= _FEWEST_TILES
    )


class _Convolution(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor) -> Tensor:
        filters = _FILTER @ weight.permute(2, 3, 0, 1).reshape(9, -1)
        filters = filters.view(36, *weight.shape[:2])
        ctx.save_for_backward(inputs, filters)
        outputs = _empty(inputs, len(weight))
        for at in _chunks(inputs):
            _put(outputs[at], _OUTPUT, _transformed(inputs[at], _INPUT) @ filters.mT)
        return outputs

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        """The inputs' gradient is a convolution with mirrored filters, here of mirrored tiles."""
        (inputs, filters), into, back = ctx.saved_tensors, _INPUT.flip(1), _OUTPUT.flip(0)
        by_input, by_filter = _empty(inputs, inputs.shape[1]), torch.empty_like(filters)
        for at in _chunks(inputs):
            tiles = _transformed(gradient[at], into)
            _put(by_input[at], back, tiles @ filters)
            by_filter.baddbmm_(tiles.mT, _transformed(inputs[at], back.T), beta=min(at.start, 1))
        by_weight = (_FILTER.T @ by_filter.flatten(1)).view(3, 3, *filters.shape[1:])
        return by_input, by_weight.permute(2, 3, 0, 1)


def _tile_counts(images: Tensor) -> tuple[int, int]:
    return math.ceil(images.shape[2] / 4), math.ceil(images.shape[3] / 4)


def _chunks(images: Tensor) -> Iterator[slice]:
    return blocks(len(images), max(1, _TILES_AT_ONCE // math.prod(_tile_counts(images))))


def _empty(like: Tensor, channels: int) -> Tensor:
    shape = (len(like), channels, *like.shape[2:])
    return torch.empty(shape, dtype=like.dtype, memory_format=torch.channels_last)


def _transformed(images: Tensor, matrix: Tensor) -> Tensor:
    """(36, tiles, C) from (N, C, H, W). The `matrix` takes tiles of 4 x 4, or 6 x 6 with a rim."""
    (_, channels, height, width), side = images.shape, math.isqrt(matrix.shape[1])
    rim = (side - 4) // 2
    margins = (0, 0, rim, rim + -width % 4, rim, rim + -height % 4)
    padded = functional.pad(images.permute(0, 2, 3, 1), margins)
    tiles = padded.unfold(1, side, 4).unfold(2, side, 4).permute(4, 5, 0, 1, 2, 3)
    return (matrix @ tiles.reshape(side**2, -1)).view(36, -1, channels)


def _put(images: Tensor, matrix: Tensor, products: Tensor) -> None:
    """Fills (N, C, H, W) `images` from (36, tiles, C) `products`."""
    (count, channels, height, width), (down, across) = images.shape, _tile_counts(images)
    tiles = (matrix @ products.flatten(1)).view(4, 4, count, down, across, channels)
    whole = tiles.permute(2, 3, 0, 4, 1, 5).reshape(count, 4 * down, 4 * across, channels)
    images.permute(0, 2, 3, 1).copy_(whole[:, :height, :width])
