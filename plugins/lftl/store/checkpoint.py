"""What a checkpoint holds. `lftl.store.checkpoint_file` reads and writes it."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import numpy as np

from lftl.config.preprocessing import Preprocessing, Size, as_size, sides
from lftl.config.settings import Recipe
from lftl.errors import LftlError, shortened, some_of
from lftl.store.hdf5 import Stored, loaded
from lftl.utils.arrays import Array, Digests, Floats, Mask, Rows, softmax
from lftl.utils.limits import MAX_SIDE
from lftl.utils.white_levels import WhiteLevels

Weights = Mapping[str, Array]
# In place of a class: the labeller cannot tell, or says that no class fits.
SKIPPED, NO_CLASS = -1, -2
SKIP, OTHER = "(skip)", "(other)"


@dataclass(frozen=True)
class Architecture:
    backbone: str
    bottleneck: int  # 0 for an imported model that keeps its own last layer
    image_size: Size | None = None  # only for backbones that are built for one size
    library: str = "timm"  # or torchvision, transformers, module, onnx
    head: str = ""  # that last layer's name, or those of several whose outputs are averaged
    config: str = "{}"  # JSON: transformers' configuration, or how the model differs from stock
    tapped: bool = False  # whether the features are read off inside the model, as it runs whole
    binary: bool = False  # whether one output stands for two classes

    def __post_init__(self) -> None:
        object.__setattr__(self, "image_size", self.image_size and as_size(self.image_size))
        if max(sides(self.image_size or 0)) > MAX_SIDE:
            raise LftlError(f"The image size is {self.image_size}, but must be at most {MAX_SIDE}.")

    @property
    def heads(self) -> list[str]:
        return self.head.split(", ")

    def outputs(self, classes: int) -> int:
        return 1 if self.binary and classes == 2 else classes


@dataclass(frozen=True)
class Packaging:
    """How the user's files held the model, so that it goes back in the same form."""

    keys: Mapping[str, str] = field(default_factory=dict)  # the model's key for each of the file's
    extras: Weights | Stored[Weights] = field(default_factory=dict)  # tensors that do not run
    processor: str = ""  # a Hugging Face image processor's JSON


@dataclass(frozen=True)
class Model:
    id: str  # a digest of the weights
    architecture: Architecture
    classes: Sequence[str] = field(repr=False)
    preprocessing: Preprocessing
    weights: Weights | Stored[Weights] = field(repr=False)
    classifier: Floats | Stored[Floats] = field(repr=False)  # (C, D + 1), the bias last

    def with_classifier(self, classifier: Floats) -> Self:
        if np.array_equal(classifier, loaded(self.classifier)):
            return self
        weight, weights = np.ascontiguousarray(classifier[:, :-1]), dict(loaded(self.weights))
        parts = {
            "classifier.weight": weight,
            "classifier.weight_v": weight,
            "classifier.weight_g": np.linalg.norm(weight, axis=1, keepdims=True),
            "classifier.bias": classifier[:, -1].copy(),
        }
        weights |= {name: array for name, array in parts.items() if name in weights}
        return replace(self, id=fingerprint(weights), weights=weights, classifier=classifier)


@dataclass(frozen=True, repr=False)
class PoolOutputs:
    """One model's outputs on a pool."""

    EARLIER_LOGITS = ("parent_logits", "source_logits", "renormalised_logits", "held_out_logits")

    places: Sequence[str]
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
    other: Floats | Stored[Floats] | None = None  # (N,) the probability that no class fits
    held_out: Mask | Stored[Mask] | None = None  # audit images and their near-duplicates
    white: WhiteLevels | None = None
    arrays: Mapping[str, Array] = field(default_factory=dict)  # images from Python; never stored

    def without_names(self) -> Self:
        """Without all that the guide and the teacher made of the classes' names."""
        return replace(self, guide=None, name_logits=None, guide_whitening=None, consensus=None)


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
        return (self.classes >= 0) & self.audit & (self.released == 0)

    @property
    def trained(self) -> Mask:
        return (self.classes >= 0) & ~self.auditing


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
class Domain:
    """A sample of K images that the model must go on classifying: an earlier pool, or `--keep`."""

    places: Sequence[str]
    root: Path
    ids: Sequence[str]
    digests: Digests
    targets: Floats  # (K, C), and even for an image of no class
    answered: Mask  # the images that a labeller answered for a round
    predicted: Rows  # by the model of the time when the domain was recorded
    basis: str  # where the targets are from: "labels", "the teacher" or "the model"
    white: WhiteLevels | None = None

    @property
    def answered_digests(self) -> Digests:
        return self.digests[self.answered]


@dataclass(frozen=True)
class DomainCheck:
    """How many of a domain's held-out images get the class of their targets, from 0 to 1."""

    location: str
    basis: str
    images: int = 0  # none if the domain is not on disk
    before: float | None = None  # when the domain was recorded
    after: float | None = None

    def __str__(self) -> str:
        if not self.images:
            return f"{self.location} was not checked, because too few of its images are on disk."
        earlier = "its labels" if self.basis == "labels" else f"what {self.basis} said then"
        return (
            f"{self.location}: {self.after:.0%} of {self.images} held-out images agree with "
            f"{earlier} (at first {self.before:.0%})."
        )


@dataclass(frozen=True)
class ClassChanges:
    added: Mapping[str, int] = field(default_factory=dict)  # a class: the round before it came
    former: Mapping[str, int] = field(default_factory=dict)  # a name that is gone: its label now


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
    reject_below: float | None = None  # the confidence under which no class is taken to fit
    domains: Sequence[DomainCheck] = ()
    temperature: float = 1.0  # what the logits are divided by, for a calibrated confidence

    @property
    def findings(self) -> list[str]:
        """The threshold and how the earlier domains fare, in sentences."""
        lines = [str(check) for check in self.domains]
        if all(check.basis == "the teacher" for check in self.domains):
            lines.append("The old domain was not checked. --keep FOLDER checks and holds it.")
        if self.reject_below is not None:
            lines.append(f"A confidence under {self.reject_below:.3g} means that no class fits.")
        return lines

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
    domains: Sequence[Domain] = ()
    class_changes: ClassChanges = field(default_factory=ClassChanges)
    packaging: Packaging = field(default_factory=Packaging)
    # The part of a large pool that the teacher works on. The teacher's columns are then only here.
    sample: PoolOutputs | None = None

    def __repr__(self) -> str:
        model, images = self.model, len(self.pool.ids) if self.pool else 0
        return (
            f"<Checkpoint: round {self.round} of {shortened(model.architecture.backbone)}, "
            f"{len(model.classes)} classes ({shortened(some_of(model.classes, 3))}), "
            f"{int(self.labels.trained.sum())} labels, {images} pool images>"
        )

    @property
    def on_sample(self) -> Self:
        """As if the teacher's sample were the whole pool."""
        return replace(self, pool=self.sample, sample=None) if self.sample else self

    @property
    def aliases(self) -> dict[str, int]:
        """The label of each name that is accepted besides the classes."""
        return {OTHER: NO_CLASS, OTHER.strip("()"): NO_CLASS, **self.class_changes.former}

    @property
    def reject_below(self) -> float | None:
        """The threshold for rejecting pictures of no class, once a round has met some."""
        return self.history[-1].reject_below if self.history else None

    @property
    def temperature(self) -> float:
        return self.history[-1].temperature if self.history else 1.0

    def probabilities(self, logits: Floats) -> Floats:
        """(N, C), calibrated, from this model's `logits`."""
        return softmax(logits / self.temperature)

    @property
    def round(self) -> int:
        return len(self.history)

    @property
    def deep(self) -> bool:
        """Whether any round has trained the backbone."""
        return any(entry.deep for entry in self.history)


def label_name(label: int, classes: Sequence[str]) -> str:
    return {SKIPPED: SKIP, NO_CLASS: OTHER}[label] if label < 0 else classes[label]


def fingerprint(weights: Weights) -> str:
    hasher = hashlib.sha256()
    for name in sorted(weights):
        hasher.update(name.encode())
        hasher.update(weights[name].data)
    return hasher.hexdigest()[:32]
