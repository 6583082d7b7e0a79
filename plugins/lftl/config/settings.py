"""Every setting of a run, as docs/recipes.md explains them.

The values here are what `base: none` starts from. recipes/default.yaml gives the default's.
"""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Self

from lftl.config.values import between, one_of, parse, several
from lftl.errors import raise_all, suggestion
from lftl.utils.limits import MAX_SIDE

_USUAL_OBJECTIVES = {"none": "vpa", "centroids": "shot", "propagation": "distillation"}


@dataclass(frozen=True)
class GeneralSettings:
    """Everywhere."""

    seed: int = between(0, 0, 2**32 - 1)
    precision: str = one_of("auto", "float32", "bfloat16", "float16")
    flip: bool = True
    white_level: float = between(0.0, 0)
    sgd_momentum: float = between(0.9, 0, 1)
    weight_decay: float = between(1e-3, 0)


@dataclass(frozen=True)
class SourceSettings:
    """For train-source only. They say nothing about an imported model."""

    backbone: str = "resnet50.tv_in1k"
    backbone_weights: str = "pretrained"
    bottleneck: int = between(256, 1, 16384)
    resize: int = between(256, 8, MAX_SIDE)
    crop: int = between(224, 8, MAX_SIDE)
    source_epochs: int = between(20, 1)
    source_frozen: float = between(0.0, 0, 1)
    source_batch_size: int = between(64, 2, 4096)
    source_lr: float = between(1e-2, 0)
    source_backbone_lr_scale: float = between(0.1, 0)
    label_smoothing: float = between(0.1, 0, 1)
    validation_share: float = between(0.1, 0, 0.9)


@dataclass(frozen=True)
class PickingSettings:
    """Picking, the audit and stopping."""

    total_budget: str = "10%"
    rounds: int = between(10, 1, 10_000)
    strategy: str = "cas"
    alpha: float = between(0.03, 0)
    lam: float = between(0.1, 0)
    kappa: int = between(100, 1)
    cas_space: str = one_of("log", "probability")
    coverage_temperature: float = between(0.25, 0.02)
    coverage_teacher_share: float = between(1.0, 0, 1)
    exploration: float = between(0.0, 0)
    exploration_half_life: float = between(4.0, 1e-3)
    shortlist: int = between(4096, 8, 32768)
    picks_per_shortlist: int = between(512, 1)
    twin_cosine: float = between(0.8, -1, 1)
    most_twins: int = between(12, 1)
    held_out_share: float = between(0.5, 0, 1)
    temperature_spread: float = between(0.5, 0)
    stop_gain: float = between(0.02, 0, 1)
    stop_labels: int = between(30, 1)


@dataclass(frozen=True)
class GuideSettings:
    """The guide."""

    guide: str = "none"
    guide_size: int = between(224, 28, 1024)
    prompts: str = "this is a photo of {}.|{}"


@dataclass(frozen=True)
class EmbeddingSettings:
    """Embeddings and neighbours."""

    embedding_width: int = between(128, 1, 4096)
    images_per_direction: float = between(4.0, 1)
    whitening: float = between(0.65, 0, 1)
    whitening_images: int = between(4096, 2)
    guide_share: float = between(0.85, 0, 1)
    neighbours: int = between(7, 1, 100)
    images_per_neighbour: float = between(20.0, 1)
    edge_power: float = between(3.0, 0, 10)
    exact_graph_images: int = between(10_000, 1)
    graph_search_breadth: int = between(32, 1, 4096)
    diffusion: float = between(0.85, 0, 0.99)
    diffusion_steps: int = between(12, 1, 1000)


@dataclass(frozen=True)
class TeacherSettings:
    """The teacher."""

    teacher_images: int = between(5000, 2)
    teacher_images_per_class: int = between(10, 0)
    images_per_pick: float = between(4.0, 1)
    prior_consensus: float = between(0.6, 0)
    prior_model: float = between(0.1, 0)
    prior_renormalised: float = between(0.15, 0)
    prior_names: float = between(0.1, 0)
    prior_spread: float = between(0.5, 1e-3)
    names_gain: float = between(1.5, 0)
    names_weight: float = between(0.8, 0)
    model_discount: float = between(0.7, 0, 1)
    centring_steps: int = between(3, 0, 100)
    images_per_class: float = between(5.0, 0)
    diffusion_kernel_share: float = between(0.2, 0, 1)
    signal_shares: str = several("0.1 0.5 0.8 0.95", 0, 0.999)
    residual_variances: str = several("0.15 0.3 0.6 1.2", 1e-3)
    label_dimensions: int = between(4, 1)
    teacher_labels: int = between(2000, 1, 20_000)
    teacher_temperature: float = between(0.12, 1e-3)
    neighbour_vote: float = between(1.0, 0)
    linear_vote: float = between(2.0, 0)
    linear_vote_ridge: float = between(2.0, 1e-3)
    vote_floor: float = between(0.1, 1e-6)
    consensus_vote_scale: float = between(0.6, 0)
    full_backing: float = between(0.8, 1e-6, 1)
    vote_steps: int = between(5, 0, 100)


@dataclass(frozen=True)
class OpenSetSettings:
    """Pictures of no class."""

    prior_known: float = between(0.5, 0)
    prior_strangeness: float = between(0.5, 0)
    other_temperature: float = between(0.15, 1e-3)
    other_vote_scale: float = between(0.3, 0)
    strangeness_power: float = between(2.0, 0.1, 10)
    typical_images: int = between(8, 0, 1000)
    typical_share: float = between(0.3, 0, 1)
    new_class_images: int = between(10, 2)
    new_class_cohesion: float = between(0.75, 0)


@dataclass(frozen=True)
class StudentSettings:
    """The student."""

    head_epochs: int = between(25, 0)
    head_ridges: str = several("3 0.3 0.03 0.003", 1e-6)
    head_label_weight: float = between(3.0, 0)
    head_balance: float = between(1.0, 0, 1)
    head_images: int = between(20_000, 1)
    head_directions: int = between(512, 1)
    folds: int = between(10, 2, 100)
    validation_images: int = between(1000, 1)
    confidence: float = between(0.95, 0.5, 0.9999)
    tolerated_shortfall: float = between(0.03, 0, 1)
    tolerated_shift: float = between(0.4, 0, 1)
    tolerated_drift: float = between(0.07, 0, 1)
    full_training_gap: float = between(0.25, 1e-3, 1)
    starting_ridge: float = between(0.1, 1e-6)
    kept_share: float = between(1.0, 0, 1)


@dataclass(frozen=True)
class TrainingSettings:
    """Training steps."""

    depth: str = one_of("backbone", "head", "auto")
    objective: str = "auto"
    frozen: float = between(0.0, 0, 1)
    held: float = between(0.0, 0, 1)
    freeze_classifier: bool = False
    freeze_batch_norm: bool = False
    renormalise: bool = False
    batch_norm_images: int = between(256, 2)
    batch_norm_batch_size: int = between(64, 2, 4096)
    schedule: str = one_of("pool", "sample", "steps", "auto")
    epochs: int = between(15, 1)
    steps: int = between(78, 1)
    pool_passes: float = between(4.0, 1e-3)
    batch_size: int = between(64, 2, 4096)
    labelled_batch_size: int = between(64, 1, 4096)
    joint_batches: bool = False
    optimiser: str = one_of("sgd", "adamw")
    lr: float = between(1e-2, 0)
    backbone_lr_scale: float = between(0.1, 0)
    relative_lr: bool = False
    lr_decay: str = one_of("power", "linear")
    warm_up_epochs: float = between(0.0, 0)
    gradient_clip: float = between(0.0, 0)
    beta_replay: float = between(0.0, 0)
    replay_batch_size: int = between(4, 1, 4096)
    replay_temperature: float = between(2.0, 1e-2)
    replay_feature_weight: float = between(5.0, 0)
    beta_labels: float = between(1.0, 0)
    beta_vpa: float = between(1.0, 0)
    bank_momentum: float = between(0.9, 0, 1)
    beta_ent: float = between(0.9, 0)
    entropy: str = one_of("diverse", "plain")
    mixup_alpha: float = between(0.75, 0)
    pseudo_labels: str = one_of("none", "centroids", "propagation")
    beta_pseudo: float = between(0.3, 0)
    smoothing: float = between(0.0, 0, 1)
    distortion: float = between(0.0, 0, 3)
    source_data: str = ""
    beta_source: float = between(0.0, 0)


@dataclass(frozen=True)
class KeepSettings:
    """Earlier domains."""

    beta_keep: float = between(0.5, 0)
    keep_batch_size: int = between(4, 1, 4096)
    keep_feature_weight: float = between(2.0, 0)
    keep_folds: int = between(5, 2, 100)
    domain_images: int = between(400, 1, 100_000)


@dataclass(frozen=True)
class ShotPlusPlusSettings:
    """SHOT++."""

    beta_rotation: float = between(0.6, 0)
    mixmatch_share: float = between(0.5, 0, 1)
    mixmatch_alpha: float = between(0.75, 1e-3)
    mixmatch_temperature: float = between(0.5, 1e-2)
    beta_mixmatch: float = between(100.0, 0)


@dataclass(frozen=True)
class Sfda2Settings:
    """SF(DA)²."""

    snc_neighbours: int = between(5, 1, 100)
    snc_decay: float = between(5.0, 0)
    beta_ifa: float = between(1e-4, 0)
    ifa_strength: float = between(5.0, 0)
    beta_fd: float = between(10.0, 0)


def names_in(group: type) -> list[str]:
    """The names of a group's settings."""
    return [setting.name for setting in fields(group)]


@dataclass(frozen=True)
class Recipe(
    Sfda2Settings,
    ShotPlusPlusSettings,
    KeepSettings,
    TrainingSettings,
    StudentSettings,
    OpenSetSettings,
    TeacherSettings,
    EmbeddingSettings,
    GuideSettings,
    PickingSettings,
    SourceSettings,
    GeneralSettings,
):
    """All groups of settings together."""

    @property
    def has_teacher(self) -> bool:
        return self.pseudo_labels == "propagation"

    @property
    def learns_without_labels(self) -> bool:
        return bool(self.beta_ent or self.beta_vpa or self.objective_name != "vpa")

    @property
    def objective_name(self) -> str:
        """`objective`, with `auto` resolved to the method that goes with `pseudo_labels`."""
        name = self.objective.lower().replace("_", "-")
        return _USUAL_OBJECTIVES[self.pseudo_labels] if name == "auto" else name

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
                changes[name] = parse(known[name], str(value).strip())
            except ValueError as error:
                problems.append(f"{name} is {str(value)!r}, but must be {error}")
        recipe = replace(self, **changes)
        if recipe.crop > recipe.resize:
            problems.append(f"crop is {recipe.crop}, but must be at most resize, {recipe.resize}")
        raise_all(f"{origin} cannot be used", problems)
        return recipe
