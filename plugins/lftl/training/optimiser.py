"""The optimiser and its learning-rate schedule, for source training and for adapting."""

import torch
from torch import Tensor, nn

from lftl.config.settings import Recipe
from lftl.errors import LftlError
from lftl.models.network import Network
from lftl.training.replicas import summed
from lftl.training.runtime import Runtime

STEPS_BETWEEN_CHECKS = 100  # reading a loss makes a GPU wait


def decay(progress: float) -> float:
    return (1 + 10 * progress) ** -0.75


def for_source_training(recipe: Recipe) -> Recipe:
    """A source model is always trained as in the paper, at the `source_` rates."""
    return Recipe(
        lr=recipe.source_lr,
        backbone_lr_scale=recipe.source_backbone_lr_scale,
        sgd_momentum=recipe.sgd_momentum,
        weight_decay=recipe.weight_decay,
    )


class Optimiser:
    """`state` is every tensor that training changes, the network's included."""

    def __init__(
        self, network: Network, recipe: Recipe, runtime: Runtime, extra: nn.Module | None = None
    ) -> None:
        """`extra` holds further parameters, which get the head's rate, and buffers."""
        both = nn.ModuleDict({"network": network, "extra": extra or nn.Module()})
        self._recipe = recipe
        self._optimiser = _optimiser(_groups(network, both["extra"], recipe), recipe)
        self._trained = [p for p in both.parameters() if p.requires_grad]
        self._scaler = torch.GradScaler(runtime.device.type, enabled=runtime.dtype == torch.float16)
        self._loss_sum = torch.zeros((), dtype=torch.float32, device=runtime.device)
        self.state: dict[str, Tensor] = {"loss": self._loss_sum, **both.state_dict()}
        for name, parameter in both.named_parameters():
            if parameter.requires_grad:
                own = self._optimiser.state[parameter] = _first_state(parameter, recipe)
                self.state |= {f"{key}.{name}": tensor for key, tensor in own.items()}
        self._scaler.scale(self._loss_sum)  # makes its tensors
        self.state |= {k: v for k, v in vars(self._scaler).items() if isinstance(v, Tensor)}

    def set_progress(self, step: float, steps: float, warm_up_steps: float = 0) -> None:
        """Set the rate for `step`, which counts from 1 to `steps`."""
        share = decay(step / steps) if self._recipe.lr_decay == "power" else 1 - (step - 1) / steps
        share *= min(1, step / warm_up_steps) if warm_up_steps else 1
        for group in self._optimiser.param_groups:
            group["lr"] = group["full_lr"] * share

    def step(self, loss: Tensor) -> None:
        self._scaler.scale(loss).backward()
        if self._recipe.gradient_clip:
            self._scaler.unscale_(self._optimiser)
            torch.nn.utils.clip_grad_norm_(self._trained, self._recipe.gradient_clip)
        self._scaler.step(self._optimiser)
        self._scaler.update()
        self._optimiser.zero_grad()
        self._loss_sum += loss.detach()

    def check_finite(self) -> None:
        if not summed(self._loss_sum).isfinite():
            raise LftlError(
                "The loss turned NaN, so no checkpoint was written. "
                "Lower the learning rate (--set lr=... or --set source_lr=...)."
            )


def _groups(network: Network, extra: nn.Module, recipe: Recipe) -> list[dict[str, object]]:
    parts = [
        (network.backbone, recipe.lr * recipe.backbone_lr_scale),
        (network.neck, recipe.lr),
        (network.classifier, recipe.lr),
    ]
    rated = [([p for p in part.parameters() if p.requires_grad], rate) for part, rate in parts]
    if recipe.relative_lr:  # architectures differ tenfold in the size of their weights
        rated = [([p], rate * _root_mean_square(p)) for trained, rate in rated for p in trained]
    rated.append((list(extra.parameters()), recipe.lr))  # new, so their size says nothing
    if not (groups := [{"params": p, "lr": rate, "full_lr": rate} for p, rate in rated if p]):
        raise LftlError("The recipe freezes every layer. Lower `frozen`.")
    return groups


def _root_mean_square(parameter: Tensor) -> float:
    return float(parameter.detach().square().mean().sqrt())


def _optimiser(groups: list[dict[str, object]], recipe: Recipe) -> torch.optim.Optimizer:
    momentum, weight_decay = recipe.sgd_momentum, recipe.weight_decay
    if recipe.optimiser == "adamw":
        return torch.optim.AdamW(groups, weight_decay=weight_decay, fused=True)
    return torch.optim.SGD(
        groups, momentum=momentum, nesterov=momentum > 0, weight_decay=weight_decay, fused=True
    )


def _first_state(parameter: Tensor, recipe: Recipe) -> dict[str, Tensor]:
    """Made before the first step, so that saved progress has somewhere to go."""
    if recipe.optimiser == "sgd":
        return {"momentum_buffer": torch.zeros_like(parameter)}
    moments = {name: torch.zeros_like(parameter) for name in ("exp_avg", "exp_avg_sq")}
    return {"step": parameter.new_zeros(()), **moments}
