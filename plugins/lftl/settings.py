"""Every setting of a run. The defaults here are the paper's for Office-31."""

import math
from collections.abc import Mapping
from dataclasses import Field, dataclass, field, fields, replace
from typing import Any, Self

from lftl.budget import label_count
from lftl.errors import raise_all, suggestion
from lftl.limits import MAX_SIDE

_TRUTH = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


def _between(default: float, low: float, high: float = math.inf) -> Any:
    return field(default=default, metadata={"range": (low, high)})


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

    # The guide
    guide: str = "none"
    guide_size: int = _between(168, 28, 1024)

    # Adapting
    depth: str = _one_of("backbone", "head", "auto")
    frozen: float = _between(0.0, 0, 1)
    held: float = _between(0.0, 0, 1)
    freeze_classifier: bool = False
    renormalise: bool = False
    schedule: str = _one_of("pool", "sample", "steps", "auto")
    epochs: int = _between(15, 1)
    steps: int = _between(78, 1)
    batch_size: int = _between(64, 2, 4096)
    labelled_batch_size: int = _between(64, 1, 4096)
    joint_batches: bool = False
    lr: float = _between(1e-2, 0)
    backbone_lr_scale: float = _between(0.1, 0)
    beta_vpa: float = _between(1.0, 0)
    bank_momentum: float = _between(0.9, 0, 1)
    beta_ent: float = _between(0.9, 0)
    entropy: str = _one_of("diverse", "plain")
    mixup_alpha: float = _between(0.75, 0)
    pseudo_labels: str = _one_of("none", "centroids", "propagation")
    beta_pseudo: float = _between(0.3, 0)
    smoothing: float = _between(0.0, 0, 1)
    distortion: float = _between(0.0, 0, 3)
    head_epochs: int = _between(0, 0)
    warm_up_epochs: int = _between(0, 0)
    head_lr: float = _between(0.03, 0)
    source_data: str = ""
    beta_source: float = _between(0.0, 0)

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
