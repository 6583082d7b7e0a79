"""What a checkpoint holds. `lftl.store.checkpoint_file` reads and writes it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from lftl.config.preprocessing import Preprocessing
from lftl.config.settings import Recipe
from lftl.errors import LftlError
from lftl.store.hdf5 import Stored
from lftl.utils.arrays import Array, Digests, Floats, Mask, Rows
from lftl.utils.limits import MAX_SIDE
from lftl.utils.white_levels import WhiteLevels

Weights = Mapping[str, Array]
SKIPPED = -1  # in place of a class


@dataclass(frozen=True)
class Architecture:
    backbone: str
    bottleneck: int  # 0 for an imported model that keeps its own last layer
    image_size: int | None = None  # only for backbones that are built for one size
    library: str = "timm"  # or torchvision, transformers, module
    head: str = ""  # that last layer's name
    config: str = "{}"  # transformers' JSON

    def __post_init__(self) -> None:
        if (self.image_size or 0) > MAX_SIDE:
            raise LftlError(f"The image size is {self.image_size}, but must be at most {MAX_SIDE}.")


@dataclass(frozen=True)
class Model:
    id: str  # a digest of the weights
    architecture: Architecture
    classes: Sequence[str]
    preprocessing: Preprocessing
    weights: Weights | Stored[Weights]
    classifier: Floats | Stored[Floats]  # (C, D + 1): logits from features, the bias last


@dataclass(frozen=True)
class PoolOutputs:
    """One model's outputs on a pool."""

    location: str
    root: Path
    ids: Sequence[str]
    digests: Digests
    features: Floats | Stored[Floats]
    logits: Floats | Stored[Floats]
    parent_logits: Floats | Stored[Floats] | None = None
    past_predictions: Rows | Stored[Rows] | None = None  # (N, rounds); -1 before an image came
    # The teacher's inputs and pseudo-labels. docs/checkpoints.md describes each.
    source_logits: Floats | Stored[Floats] | None = None
    renormalised_logits: Floats | Stored[Floats] | None = None
    name_logits: Floats | Stored[Floats] | None = None
    held_out_logits: Floats | Stored[Floats] | None = None
    taught: Rows | Stored[Rows] | None = None
    embedding: Floats | Stored[Floats] | None = None
    guide: Floats | Stored[Floats] | None = None
    guide_whitening: Floats | Stored[Floats] | None = None
    consensus: Floats | Stored[Floats] | None = None
    held_out: Mask | Stored[Mask] | None = None  # audit images and their near-duplicates
    white: WhiteLevels | None = None
    arrays: Mapping[str, Array] = field(default_factory=dict)  # images from Python; never stored


@dataclass(frozen=True)
class Labels:
    """The ledger: an entry for each answered picture, also if it has since left the pool."""

    ids: Sequence[str] = ()
    digests: Digests = field(default_factory=lambda: np.empty(0, np.uint64))
    classes: Rows = field(default_factory=lambda: np.empty(0, np.intp))
    rounds: Rows = field(default_factory=lambda: np.empty(0, np.intp))  # of the first answer
    audit: Mask = field(default_factory=lambda: np.empty(0, bool))
    # An audit picture, or a near-duplicate of it, has been trained on.
    exposed: Mask = field(default_factory=lambda: np.empty(0, bool))
    # The round from which an audit label is trained on, or 0.
    released: Rows = field(default_factory=lambda: np.empty(0, np.intp))

    @property
    def auditing(self) -> Mask:
        return (self.classes != SKIPPED) & self.audit & (self.released == 0)

    @property
    def trained(self) -> Mask:
        return (self.classes != SKIPPED) & ~self.auditing


@dataclass(frozen=True)
class AnswerLog:
    """Every answer under the name that it was given for, so that a repeated file is recognised."""

    ids: Sequence[str] = ()
    digests: Digests = field(default_factory=lambda: np.empty(0, np.uint64))
    classes: Rows = field(default_factory=lambda: np.empty(0, np.intp))

    def entries(self) -> Iterator[tuple[str, int, int]]:
        return zip(self.ids, self.digests.tolist(), self.classes.tolist(), strict=True)


@dataclass(frozen=True)
class Anchors:
    ids: Sequence[str] = ()
    digests: Digests = field(default_factory=lambda: np.empty(0, np.uint64))
    features: Floats = field(default_factory=lambda: np.empty((0, 0), np.float32))


@dataclass(frozen=True)
class Round:
    round: int
    parent: str  # the model that the round started from
    asked: int  # the batch's size, answered or not
    labels: int  # trained on, in total
    changed: int  # pool predictions that the round changed
    deep: bool  # whether this round or an earlier one trained the backbone
    seconds: float
    steps: int = 0  # that this round spent on the backbone
    shortfall: float | None = None  # the model's accuracy below the teacher's, on held-out images
    fell_back: bool = False  # whether training was undone because it did not help
    trust: Mapping[str, float] = field(default_factory=dict)  # the weight of each of the opinions

    @property
    def trained(self) -> str:
        """What the round trained, in words. Format 1 did not count steps."""
        if self.fell_back:
            return "backbone, undone" if self.steps else "undone"
        return "backbone" if self.steps or (self.deep and not self.trust) else "head"


@dataclass(frozen=True)
class Checkpoint:
    model: Model
    recipe: Recipe
    pool: PoolOutputs | None = None
    labels: Labels = field(default_factory=Labels)
    anchors: Anchors = field(default_factory=Anchors)
    history: Sequence[Round] = ()
    descriptions: Mapping[str, str] = field(default_factory=dict)  # a phrase by class name
    base_classifier: Floats | Stored[Floats] | None = None  # the one that heads are held near
    answers: AnswerLog = field(default_factory=AnswerLog)

    @property
    def round(self) -> int:
        return len(self.history)

    @property
    def deep(self) -> bool:
        """Whether any round has trained the backbone."""
        return any(entry.deep for entry in self.history)
