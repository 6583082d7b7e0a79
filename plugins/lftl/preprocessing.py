"""How a picture becomes a model's input."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Preprocessing:
    """Resize to a square of `resize` pixels, cut a square of `crop`, scale to 0..1, normalise."""

    resize: int = 256
    crop: int = 224
    mean: tuple[float, ...] = (0.485, 0.456, 0.406)
    std: tuple[float, ...] = (0.229, 0.224, 0.225)
    interpolation: str = "bilinear"

    def __post_init__(self) -> None:
        # JSON gives lists, and equal settings must give equal cache keys.
        object.__setattr__(self, "mean", tuple(self.mean))
        object.__setattr__(self, "std", tuple(self.std))

    @property
    def margin(self) -> int:
        """Pixels left of and above the centre crop."""
        return round((self.resize - self.crop) / 2)
