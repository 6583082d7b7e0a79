"""How a picture becomes a model's input."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

from lftl.errors import LftlError
from lftl.utils.limits import MAX_SIDE

INTERPOLATIONS = ("nearest", "bilinear", "bicubic", "lanczos")


@dataclass(frozen=True)
class Preprocessing:
    """Resize to a square of `resize` pixels, cut a square of `crop`, scale to 0..1, normalise."""

    resize: int = 256
    crop: int = 224
    mean: tuple[float, ...] = (0.485, 0.456, 0.406)
    std: tuple[float, ...] = (0.229, 0.224, 0.225)
    interpolation: str = "bilinear"
    keep_aspect: bool = False  # scale the shorter side to `resize` and cut, instead of stretching

    def __post_init__(self) -> None:
        # JSON gives lists, and equal settings must give equal cache keys.
        object.__setattr__(self, "mean", tuple(self.mean))
        object.__setattr__(self, "std", tuple(self.std))
        if not 8 <= self.crop <= self.resize <= MAX_SIDE:
            raise LftlError(
                f"The sizes are resize {self.resize} and crop {self.crop}, "
                f"but must be from 8 to {MAX_SIDE}, with crop no larger than resize."
            )
        if len(self.mean) != 3 or len(self.std) != 3 or min(self.std) <= 0 or max(self.mean) > 1:
            raise LftlError("mean and std must be 3 numbers each, for pixels scaled to 0..1.")
        if self.interpolation not in INTERPOLATIONS:
            raise LftlError(f"The interpolation must be one of {', '.join(INTERPOLATIONS)}.")

    def changed(self, changes: Mapping[str, Any]) -> Self:
        """A new size on one side keeps the other in proportion."""
        sizes = {}
        if "crop" in changes or "resize" in changes:
            scale = (
                changes["crop"] / self.crop
                if "crop" in changes
                else changes["resize"] / self.resize
            )
            sizes = {"resize": round(self.resize * scale), "crop": round(self.crop * scale)}
        return replace(self, **{**sizes, **changes})

    @property
    def margin(self) -> int:
        """Pixels left of and above the centre crop."""
        return round((self.resize - self.crop) / 2)
