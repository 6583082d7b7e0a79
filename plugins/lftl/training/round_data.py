"""What a round's training is given, and what it gives back."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from lftl.config.settings import Recipe
from lftl.data.pool import Pool
from lftl.training.targets import Targets
from lftl.utils.arrays import NO_ROWS, Array, Floats, Rows, digest


@dataclass(frozen=True)
class Guidance:
    """What distillation needs besides the labels."""

    targets: Targets
    base_classifier: Floats  # (C, D + 1), which the head is held near
    parent_logits: Floats | None  # (N, C), held out, if the parent was adapted to this pool
    source_logits: Floats  # (N, C)
    taught: Rows  # (N,) the decisions that the backbone last trained on; at first, its own


class Intensity(NamedTuple):
    """Shares of the `auto` schedule's steps and of the learning rate."""

    steps: float = 1.0
    rate: float = 1.0


FULL_INTENSITY = Intensity()


class KeptImages(NamedTuple):
    """Images of an earlier domain, with the (K, C) outputs that the model should keep giving."""

    pool: Pool
    targets: Floats


@dataclass(frozen=True)
class RoundData:
    """What one round learns from."""

    round: int
    pool: Pool
    rows: Rows  # the labelled ones
    classes: Rows
    guidance: Guidance | None = None
    source: tuple[Pool, Rows] | None = None  # source images and their classes, for S-LFTL
    held_out: Rows = field(default_factory=NO_ROWS.copy)  # rows that nothing may be fitted to
    kept: Sequence[KeptImages] = ()

    def fingerprint(self) -> int:
        source = (self.source[0].digests, self.source[1]) if self.source else ()
        targets: list[Array] = [self.guidance.targets.outputs] if self.guidance else []
        targets += [column for pool, wanted in self.kept for column in (pool.digests, wanted)]
        columns = (self.pool.digests, self.rows, self.classes, self.held_out, *source, *targets)
        return digest(b"".join(column.tobytes() for column in columns))


class RoundJob(NamedTuple):
    data: RoundData
    recipe: Recipe
    device: str
    savepoints: Path  # a folder


@dataclass(frozen=True)
class AdaptationState:
    """A model's state on the pool, before or after a round. `Round` explains the last four."""

    features: Floats
    logits: Floats
    bank: Floats  # a remembered feature for each labelled row; zero for a new one
    held_out_logits: Floats | None = None  # the logits, cross-validated where that was done
    embedding: Floats | None = None  # of a backbone that this round has changed
    deep: bool = False
    steps: int = 0
    shortfall: float | None = None
    fell_back: bool = False
