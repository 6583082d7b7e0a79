"""Which value is white in pictures of more than 8 bits. Their files seldom say."""

from typing import NamedTuple

import numpy as np

from lftl.utils.arrays import Array

_USUAL = (1, 255, 1023, 4095, 16383, 65535)
_OVERSHOOT = 1.25  # resampling and denoising take floats a little past white


class WhiteLevels(NamedTuple):
    """One for each kind of number. Zero if it is unknown, or no picture is of that kind."""

    integers: float = 0.0
    floats: float = 0.0

    @classmethod
    def of(cls, values: Array) -> "WhiteLevels":
        """The smallest usual range that holds one picture, apart from a few hot pixels."""
        peak = float(np.quantile(_finite(values[::2, ::2]), 0.999))
        if values.dtype.kind != "f":
            return cls(integers=next((top for top in _USUAL[1:] if peak <= top), peak))
        white = next((top for top in _USUAL if peak <= _OVERSHOOT * top), peak)
        return cls(floats=white)

    def widest(self, other: "WhiteLevels") -> "WhiteLevels":
        return WhiteLevels(*map(max, self, other))


UNKNOWN = WhiteLevels()


def eight_bits(values: Array, white: WhiteLevels) -> Array:
    """(H, W) or (H, W, channels) deep values as uint8. Negative values move black down."""
    if values.ndim == 3 and values.shape[2] in (2, 4):
        return np.dstack([eight_bits(values[..., :-1], white), values[..., -1] >> 8]).astype(
            np.uint8
        )
    kind = int(values.dtype.kind == "f")
    top, values = white[kind] or WhiteLevels.of(values)[kind], _finite(values)
    black = min(float(values.min()), 0.0)
    values -= black
    values *= 255 / (top - black)
    return np.rint(values.clip(max=255, out=values), out=values).astype(np.uint8)


def _finite(values: Array) -> Array:
    return np.nan_to_num(values.astype(np.float32), copy=False, posinf=0, neginf=0)
