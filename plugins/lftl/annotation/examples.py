"""A labelled picture of each class, to show a labeller what the class means."""

from collections.abc import Iterator

from lftl.annotation.ledger import training_labels
from lftl.data.pool import Pool
from lftl.data.thumbnails import thumbnail
from lftl.store.checkpoint import Labels

_SIDE, _MOST_CLASSES = 96, 200


def class_examples(labels: Labels, pool: Pool) -> Iterator[tuple[int, str]]:
    """Each class that has a labelled picture on disk, with an address that a page can hold."""
    shown = set[int]()
    for row, label in zip(
        *(column.tolist() for column in training_labels(labels, pool)), strict=True
    ):
        is_wanted = label not in shown and len(shown) < _MOST_CLASSES
        if is_wanted and (address := thumbnail(pool, row, _SIDE)):
            shown.add(label)
            yield label, address
