"""Every setting of a run. The defaults here are the paper's for Office-31."""

import math
from collections.abc import Mapping
from dataclasses import Field, dataclass, field, fields, replace
from typing import Any, Self

from lftl.config.budget import label_count
from lftl.errors import raise_all, suggestion
from lftl.utils.limits import MAX_SIDE

_TRUTH = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


def _between(default: float, low: float, high: float = math.inf) -> Any:
    return field(default=default, metadata={"range": (low, high)})


def _numbers(default: str, low: float, high: float = math.inf) -> Any:
    return field(default=default, metadata={"each": (low, high)})


def numbers_in(setting: str) -> list[float]:
    """The values of a setting that lists several."""
    return [float(part) for part in setting.split()]


def _one_of(*choices: str) -> Any:
    return field(default=choices[0], metadata={"choices": choices})


@dataclass(frozen=True)
class Recipe:
    """docs/recipes.md explains each setting."""

    # Everywhere
    seed: int = _between(0, 0, 2**32 - 1)
    precision: str = _one_of("auto", "float32", "bfloat16", "float16")
    flip: bool = True
    sgd_momentum: float = _between(0.9, 0, 1)
    weight_decay: float = _between(1e-3, 0)

    # The source model
    backbone: str = "resnet50.tv_in1k"
    backbone_weights: str = "pretrained"
    bottleneck: int = _between(256, 1, 16384)
    resize: int = _between(256, 8, MAX_SIDE)
    crop: int = _between(224, 8, MAX_SIDE)
    source_epochs: int = _between(20, 1)
    source_frozen: float = _between(0.0, 0, 1)
    source_batch_size: int = _between(64, 2, 4096)
    source_lr: float = _between(1e-2, 0)
    source_backbone_lr_scale: float = _between(0.1, 0)
    label_smoothing: float = _between(0.1, 0, 1)
    validation_share: float = _between(0.1, 0, 0.9)

    # Picking
    total_budget: str = "10%"
    rounds: int = _between(10, 1, 10_000)
    strategy: str = "cas"
    alpha: float = _between(0.03, 0)
    lam: float = _between(0.1, 0)
    kappa: int = _between(100, 1)
    cas_space: str = _one_of("log", "probability")
    coverage_temperature: float = _between(0.25, 0.02)
    coverage_teacher_share: float = _between(1.0, 0, 1)
    exploration: float = _between(0.0, 0)
    exploration_half_life: float = _between(4.0, 1e-3)
    shortlist: int = _between(4096, 8, 32768)
    picks_per_shortlist: int = _between(512, 1)
    twin_cosine: float = _between(0.8, -1, 1)
    most_twins: int = _between(12, 1)

    # The guide
    guide: str = "none"
    guide_size: int = _between(224, 28, 1024)
    prompts: str = "this is a photo of {}.|{}"

    # Embeddings and neighbours
    embedding_width: int = _between(128, 1, 4096)
    images_per_direction: float = _between(4.0, 1)
    whitening: float = _between(0.65, 0, 1)
    whitening_images: int = _between(4096, 2)
    guide_share: float = _between(0.85, 0, 1)
    neighbours: int = _between(7, 1, 100)
    images_per_neighbour: float = _between(20.0, 1)
    edge_power: float = _between(3.0, 0, 10)
    exact_graph_images: int = _between(10_000, 1)
    graph_search_breadth: int = _between(32, 1, 4096)
    diffusion: float = _between(0.85, 0, 0.99)
    diffusion_steps: int = _between(12, 1, 1000)

    # The teacher
    prior_consensus: float = _between(0.6, 0)
    prior_model: float = _between(0.1, 0)
    prior_renormalised: float = _between(0.15, 0)
    prior_names: float = _between(0.1, 0)
    prior_spread: float = _between(0.5, 1e-3)
    names_gain: float = _between(1.5, 0)
    names_weight: float = _between(0.8, 0)
    model_discount: float = _between(0.7, 0, 1)
    centring_steps: int = _between(3, 0, 100)
    images_per_class: float = _between(5.0, 0)
    diffusion_kernel_share: float = _between(0.2, 0, 1)
    signal_shares: str = _numbers("0.1 0.5 0.8 0.95", 0, 0.999)
    residual_variances: str = _numbers("0.15 0.3 0.6 1.2", 1e-3)
    label_dimensions: int = _between(4, 1)
    teacher_labels: int = _between(2000, 1, 20_000)
    teacher_temperature: float = _between(0.12, 1e-3)
    neighbour_vote: float = _between(1.0, 0)
    linear_vote: float = _between(2.0, 0)
    linear_vote_ridge: float = _between(2.0, 1e-3)
    vote_floor: float = _between(0.1, 1e-6)
    consensus_vote_scale: float = _between(0.6, 0)
    full_backing: float = _between(0.8, 1e-6, 1)
    vote_steps: int = _between(5, 0, 100)

    # The student
    depth: str = _one_of("backbone", "head", "auto")
    head_epochs: int = _between(25, 0)
    head_ridges: str = _numbers("3 0.3 0.03 0.003", 1e-6)
    head_label_weight: float = _between(3.0, 0)
    head_balance: float = _between(1.0, 0, 1)
    head_images: int = _between(20_000, 1)
    head_directions: int = _between(512, 1)
    folds: int = _between(10, 2, 100)
    validation_images: int = _between(200, 1)
    confidence: float = _between(0.95, 0.5, 0.9999)
    tolerated_shortfall: float = _between(0.05, 0, 1)
    tolerated_shift: float = _between(0.4, 0, 1)
    tolerated_drift: float = _between(0.07, 0, 1)
    full_effort: float = _between(0.25, 1e-3, 1)
    starting_ridge: float = _between(0.1, 1e-6)
    kept_share: float = _between(1.0, 0, 1)

    # Training steps
    frozen: float = _between(0.0, 0, 1)
    held: float = _between(0.0, 0, 1)
    freeze_classifier: bool = False
    freeze_batch_norm: bool = False
    renormalise: bool = False
    batch_norm_images: int = _between(256, 2)
    batch_norm_batch_size: int = _between(64, 2, 4096)
    schedule: str = _one_of("pool", "sample", "steps", "auto")
    epochs: int = _between(15, 1)
    steps: int = _between(78, 1)
    pool_passes: float = _between(4.0, 1e-3)
    batch_size: int = _between(64, 2, 4096)
    labelled_batch_size: int = _between(64, 1, 4096)
    joint_batches: bool = False
    optimiser: str = _one_of("sgd", "adamw")
    lr: float = _between(1e-2, 0)
    backbone_lr_scale: float = _between(0.1, 0)
    relative_lr: bool = False
    lr_decay: str = _one_of("power", "linear")
    warm_up_epochs: float = _between(0.0, 0)
    gradient_clip: float = _between(0.0, 0)
    beta_replay: float = _between(0.0, 0)
    replay_batch_size: int = _between(4, 1, 4096)
    replay_temperature: float = _between(2.0, 1e-2)
    replay_feature_weight: float = _between(5.0, 0)
    beta_labels: float = _between(1.0, 0)
    beta_vpa: float = _between(1.0, 0)
    bank_momentum: float = _between(0.9, 0, 1)
    beta_ent: float = _between(0.9, 0)
    entropy: str = _one_of("diverse", "plain")
    mixup_alpha: float = _between(0.75, 0)
    pseudo_labels: str = _one_of("none", "centroids", "propagation")
    beta_pseudo: float = _between(0.3, 0)
    smoothing: float = _between(0.0, 0, 1)
    distortion: float = _between(0.0, 0, 3)
    source_data: str = ""
    beta_source: float = _between(0.0, 0)

    @property
    def has_teacher(self) -> bool:
        return self.pseudo_labels == "propagation"

    @property
    def learns_without_labels(self) -> bool:
        return bool(self.beta_ent or self.beta_vpa or self.pseudo_labels != "none")

    @staticmethod
    def key(typed: str) -> str:
        return typed.strip().lower().replace("-", "_")

    def updated(self, values: Mapping[str, object], origin: str = "The settings") -> Self:
        """A copy with `values`, which may be text. Every bad key and value is reported at once."""
        known = {setting.name: setting for setting in fields(self)}
        changes, problems = {}, []
        for key, value in values.items():
            name = self.key(key)
            if name not in known:
                problems.append(f"unknown key {key!r}{suggestion(name, known)}")
                continue
            try:
                changes[name] = _parse(known[name], str(value).strip())
            except ValueError as error:
                problems.append(f"{name} is {str(value)!r}, but must be {error}")
        recipe = replace(self, **changes)
        if recipe.crop > recipe.resize:
            problems.append(f"crop is {recipe.crop}, but must be at most resize, {recipe.resize}")
        raise_all(f"{origin} cannot be used", problems)
        return recipe


def _parse(setting: Field[Any], text: str) -> Any:
    """Raises ValueError with what the value must be."""
    if setting.type is bool:
        return _TRUTH[_choice(text, tuple(_TRUTH))]
    if "choices" in setting.metadata:
        return _choice(text, setting.metadata["choices"])
    if "range" in setting.metadata:
        return _number(text, setting.type is int, *setting.metadata["range"])
    if "each" in setting.metadata:
        parts = text.replace(",", " ").split() or [""]
        return " ".join(f"{_number(part, False, *setting.metadata['each']):g}" for part in parts)
    if setting.name == "prompts" and not all("{}" in prompt for prompt in text.split("|")):
        raise ValueError("phrases with {} in place of the class, and | between them")
    if setting.name == "total_budget":
        try:
            label_count(text, 1)
        except ValueError:
            raise ValueError("a count such as 50 or a share such as 5%") from None
    return "none" if text.lower() in ("none", "null", "~") else text


def _choice(text: str, choices: tuple[str, ...]) -> str:
    if text.lower() not in choices:
        raise ValueError(f"one of {', '.join(choices)}")
    return text.lower()


def _number(text: str, whole: bool, low: float, high: float) -> float:
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if not (math.isfinite(number) and low <= number <= high) or (whole and number % 1):
        bounds = f"of at least {low}" if high == math.inf else f"from {low} to {high}"
        raise ValueError(f"a {'whole ' if whole else ''}number {bounds}")
    return int(number) if whole else number
