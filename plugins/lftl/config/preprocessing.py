"""How a picture becomes a model's input."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, Self

from lftl.errors import LftlError
from lftl.utils.limits import MAX_SIDE

INTERPOLATIONS = ("nearest", "bilinear", "bicubic", "lanczos")
Size = int | tuple[int, int]  # a square's side, or (height, width)


@dataclass(frozen=True)
class Preprocessing:
    """Resize to `resize`, cut out `crop`, scale to 0..1, and normalise.

    With one number each in `mean` and `std`, the input is one grey channel.
    """

    resize: Size = 256
    crop: Size = 224
    mean: tuple[float, ...] = (0.485, 0.456, 0.406)
    std: tuple[float, ...] = (0.229, 0.224, 0.225)
    interpolation: str = "bilinear"
    keep_aspect: bool = False  # scale to cover `resize` and cut, instead of stretching
    bgr: bool = False  # the channels in OpenCV's order

    def __post_init__(self) -> None:
        # JSON gives lists, and equal settings must give equal cache keys.
        tidy = {"resize": as_size, "crop": as_size, "mean": _numbers, "std": _numbers}
        for name, convert in tidy.items():
            object.__setattr__(self, name, convert(getattr(self, name)))
        sizes = zip(sides(self.crop), sides(self.resize), strict=True)
        if not all(8 <= crop <= resize <= MAX_SIDE for crop, resize in sizes):
            raise LftlError(
                f"The sizes are resize {written(self.resize)} and crop {written(self.crop)}, "
                f"but must be from 8 to {MAX_SIDE}, with crop no larger than resize."
            )
        counts_fit = len(self.mean) == len(self.std) and self.channels in (1, 3)
        if not counts_fit or min(self.std) <= 0 or max(self.mean) > 1:
            raise LftlError(
                "mean and std must be 3 numbers each, or 1 for grey, for pixels scaled to 0..1."
            )
        if self.interpolation not in INTERPOLATIONS:
            raise LftlError(f"The interpolation must be one of {', '.join(INTERPOLATIONS)}.")

    def changed(self, changes: Mapping[str, Any]) -> Self:
        """One of the sizes scales the other with it. One mean or std stands for all channels."""
        derived: dict[str, Any] = {}
        for given, other in (("resize", "crop"), ("crop", "resize")):
            if given in changes and other not in changes:
                old, partner = sides(getattr(self, given)), sides(getattr(self, other))
                each = zip(sides(as_size(changes[given])), old, partner, strict=True)
                derived[other] = tuple(round(new * them / was) for new, was, them in each)
        for name in {"mean", "std"} & changes.keys():
            if len(values := _numbers(changes[name])) == 1:
                derived[name] = values * self.channels
        return replace(self, **{**changes, **derived})

    def grey(self) -> Self:
        mean, std = (round(sum(values) / len(values), 3) for values in (self.mean, self.std))
        return replace(self, mean=(mean,), std=(std,))

    @property
    def channels(self) -> int:
        return len(self.mean)

    @property
    def shape(self) -> tuple[int, int, int]:
        """Of one input: (channels, height, width)."""
        return self.channels, *sides(self.crop)

    @property
    def margins(self) -> tuple[int, int]:
        """Pixels above and left of the centre crop."""
        (height, width), (inner_height, inner_width) = sides(self.resize), sides(self.crop)
        return round((height - inner_height) / 2), round((width - inner_width) / 2)


def as_size(value: object) -> Size:
    """From 224, (128, 256), or either as text: "224" and "128x256"."""
    parts = value if isinstance(value, list | tuple) else str(value).lower().split("x")
    if len(parts) not in (1, 2) or not all(str(part).strip().isdecimal() for part in parts):
        raise LftlError(f"The size is {value!r}, but must be like 224, or 128x256 (height first).")
    height, width = int(parts[0]), int(parts[-1])
    return height if height == width else (height, width)


def sides(size: Size) -> tuple[int, int]:
    return (size, size) if isinstance(size, int) else size


def written(size: Size) -> str:
    return str(size) if isinstance(size, int) else "{}x{}".format(*size)


def _numbers(values: Any) -> tuple[float, ...]:
    try:
        return (float(values),) if isinstance(values, Real) else tuple(map(float, values))
    except (TypeError, ValueError):
        raise LftlError(f"mean and std must be numbers, and {values!r} is not.") from None
