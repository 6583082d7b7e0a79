import pytest
from PIL import Image


@pytest.fixture(scope="session")
def photos(pool, tmp_path_factory):
    """Not square, so that the wrong kind of resizing shows."""
    folder = tmp_path_factory.mktemp("photos")
    for number, size in enumerate([(71, 50), (45, 90), (64, 64), (103, 41)]):
        Image.open(sorted(pool.glob("*/*"))[15 * number]).resize(size).save(
            folder / f"{number}.png"
        )
    return sorted(folder.iterdir())
