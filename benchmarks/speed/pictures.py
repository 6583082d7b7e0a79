"""Generated JPEGs of about 2.5 bits a pixel, as a camera's are."""

import numpy as np
from PIL import Image

_SLACK = 256


def draw(folder, numbers, width, height, classes):
    """Each is another cut of one texture, with its class's tint."""
    rng, size = np.random.default_rng(numbers[0]), (width + _SLACK, height + _SLACK)
    texture = np.zeros((size[1], size[0], 3), np.uint8)
    for grain, strength in ((64, 90), (8, 45), (2, 28)):
        noise = rng.integers(strength, size=(size[1] // grain, size[0] // grain, 3), dtype=np.uint8)
        texture += np.asarray(Image.fromarray(noise).resize(size, Image.Resampling.BICUBIC))
    for at, number in zip(rng.choice(_SLACK**2, len(numbers), replace=False), numbers, strict=True):
        (top, left), kind = divmod(at, _SLACK), number % len(classes)
        tint = np.random.default_rng(kind).integers(60, size=3, dtype=np.uint8)
        (folder / classes[kind]).mkdir(parents=True, exist_ok=True)
        picture = Image.fromarray(texture[top : top + height, left : left + width] + tint)
        picture.save(folder / classes[kind] / f"{number}.jpg", quality=90)
