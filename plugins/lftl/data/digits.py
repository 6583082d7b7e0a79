"""The demo's data: digits drawn from matplotlib's fonts, and handwritten ones from scikit-learn."""

from pathlib import Path

import matplotlib
import numpy as np
from PIL import Image, ImageDraw, ImageFont
from sklearn.datasets import load_digits

_SIDE = 32
_FONTS = (
    "DejaVuSans.ttf",
    "DejaVuSans-Bold.ttf",
    "DejaVuSerif.ttf",
    "DejaVuSansMono.ttf",
    "STIXGeneral.ttf",
    "STIXGeneralItalic.ttf",
    "cmr10.ttf",
    "cmss10.ttf",
    "cmtt10.ttf",
)


def write_printed_digits(folder: Path, per_class: int = 200) -> None:
    fonts, rng = Path(matplotlib.get_data_path(), "fonts", "ttf"), np.random.default_rng(0)
    for number in range(10 * per_class):
        font = ImageFont.truetype(fonts / rng.choice(_FONTS), int(rng.integers(28, 40)))
        image, stroke = Image.new("L", (_SIDE, _SIDE)), int(rng.integers(2))
        centre = (_SIDE / 2 + rng.uniform(-2, 2), _SIDE / 2 + rng.uniform(-2, 2))
        ImageDraw.Draw(image).text(centre, str(number % 10), 255, font, "mm", stroke_width=stroke)
        _save(
            image.rotate(rng.uniform(-12, 12), Image.Resampling.BILINEAR),
            folder,
            number % 10,
            number,
        )


def write_handwritten_digits(folder: Path) -> None:
    """The UCI optical digits, collected by E. Alpaydin and C. Kaynak."""
    digits = load_digits()
    for number, (pixels, digit) in enumerate(zip(digits.images, digits.target, strict=True)):
        _save(Image.fromarray((pixels * 255 / 16).astype(np.uint8)), folder, digit, number)


def _save(image: Image.Image, folder: Path, digit: int, number: int) -> None:
    (folder / str(digit)).mkdir(parents=True, exist_ok=True)
    image.save(folder / str(digit) / f"{number:04}.png")
