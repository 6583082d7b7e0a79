"""Reading checkpoints of earlier formats. Each step's values are fixed, whatever changes later."""

from typing import Any

import numpy as np

from lftl.store.checkpoint import NO_CLASS, SKIPPED, AnswerLog, Labels

Settings = dict[str, Any]

# Format 1's default recipe, where format 2's picks or guides differently.
_OLD_GUIDE = {"guide": "vit_small_patch14_dinov2.lvd142m", "guide_size": 168}
_NEW_GUIDE = {"guide": "google/siglip2-base-patch16-224", "guide_size": 224}
# Format 2's default training. The old values suited another optimiser and another teacher.
_NEW_TRAINING = {
    "exploration": 3,
    "schedule": "auto",
    "steps": 250,
    "batch_size": 14,
    "labelled_batch_size": 2,
    "optimiser": "adamw",
    "lr": 0.005,
    "backbone_lr_scale": 1,
    "relative_lr": True,
    "lr_decay": "linear",
    "warm_up_epochs": 0.5,
    "gradient_clip": 1,
    "freeze_batch_norm": True,
    "renormalise": False,
    "beta_replay": 0.3,
    "beta_labels": 0.15,
    "beta_pseudo": 1,
    "beta_vpa": 0,
    "beta_ent": 0,
    "smoothing": 0,
    "head_epochs": 25,
}


def migrated_settings(settings: Settings, version: int) -> Settings:
    """A stored recipe in today's terms."""
    return _settings_from_format_1(settings) if version == 1 else settings


def _settings_from_format_1(settings: Settings) -> Settings:
    kept = {key: value for key, value in settings.items() if key != "head_lr"}
    if settings["pseudo_labels"] != "propagation":
        # These two counted epochs of a separate head training, which the paper's recipes lack.
        return {k: v for k, v in kept.items() if k not in ("head_epochs", "warm_up_epochs")}
    guide = _NEW_GUIDE if _OLD_GUIDE.items() <= settings.items() else {}
    return kept | guide | _NEW_TRAINING


def answers_from_format_1(table: dict[str, Any]) -> tuple[Labels, AnswerLog]:
    """Format 1 trained on audit images without their labels, and kept no log of answers.

    Its skips meant that no class fits.
    """
    meant: dict[str, Any] = table | {
        "classes": np.where(table["classes"] == SKIPPED, NO_CLASS, table["classes"])
    }
    labels = Labels(**meant, exposed=table["audit"], released=np.zeros_like(table["rounds"]))
    return labels, AnswerLog(labels.ids, labels.digests, table["classes"])
