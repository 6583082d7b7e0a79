"""What a round's training is given, and what it gives back."""

from dataclasses import dataclass, field

from lftl.data.pool import Pool
from lftl.utils.arrays import NO_ROWS, Floats, Rows, digest


@dataclass(frozen=True)
class Guidance:
    """What distillation needs besides the labels."""

    targets: Floats  # (N, C), the teacher's
    base_classifier: Floats  # (C, D + 1), which the head is held near
    parent_logits: Floats | None  # (N, C), held out, if the parent was adapted to this pool
    source_logits: Floats  # (N, C)
    taught: Rows  # (N,) the classes that the backbone last trained on; at first, its own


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

    def fingerprint(self) -> int:
        source = (self.source[0].digests, self.source[1]) if self.source else ()
        targets = (self.guidance.targets,) if self.guidance else ()
        columns = (self.pool.digests, self.rows, self.classes, self.held_out, *source, *targets)
        return digest(b"".join(column.tobytes() for column in columns))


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
