"""SGD with the paper's decay, for source training and for adapting."""

import torch
from torch import Tensor

from lftl.errors import LftlError
from lftl.models.network import Network
from lftl.settings import Recipe
from lftl.training.replicas import summed
from lftl.training.runtime import Runtime

STEPS_BETWEEN_CHECKS = 100  # reading a loss makes a GPU wait


def decay(progress: float) -> float:
    return (1 + 10 * progress) ** -0.75


class Optimiser:
    """`state` is every tensor that training changes, the network's included."""

    def __init__(
        self, network: Network, lr: float, backbone_scale: float, recipe: Recipe, runtime: Runtime
    ) -> None:
        parts = [
            (network.backbone, lr * backbone_scale),
            (network.neck, lr),
            (network.classifier, lr),
        ]
        groups = [
            {"params": trained, "lr": rate, "full_lr": rate}
            for part, rate in parts
            if (trained := [p for p in part.parameters() if p.requires_grad])
        ]
        if not groups:
            raise LftlError("The recipe freezes every layer. Lower `frozen`.")
        self._sgd = torch.optim.SGD(
            groups,
            momentum=recipe.sgd_momentum,
            nesterov=recipe.sgd_momentum > 0,
            weight_decay=recipe.weight_decay,
            fused=True,
        )
        self._scaler = torch.GradScaler(runtime.device.type, enabled=runtime.dtype == torch.float16)
        self._loss_sum = torch.zeros((), dtype=torch.float32, device=runtime.device)
        self.state: dict[str, Tensor] = {"loss": self._loss_sum, **network.state_dict()}
        for name, parameter in network.named_parameters():
            if parameter.requires_grad:
                momentum = self.state[f"momentum.{name}"] = torch.zeros_like(parameter)
                self._sgd.state[parameter]["momentum_buffer"] = momentum
        self._scaler.scale(self._loss_sum)  # makes its tensors
        self.state |= {k: v for k, v in vars(self._scaler).items() if isinstance(v, Tensor)}

    def set_progress(self, progress: float) -> None:
        for group in self._sgd.param_groups:
            group["lr"] = group["full_lr"] * decay(progress)

    def step(self, loss: Tensor) -> None:
        self._scaler.scale(loss).backward()
        self._scaler.step(self._sgd)
        self._scaler.update()
        self._sgd.zero_grad()
        self._loss_sum += loss.detach()

    def check_finite(self) -> None:
        if not summed(self._loss_sum).isfinite():
            raise LftlError(
                "The loss turned NaN, so no checkpoint was written. "
                "Lower the learning rate (--set lr=... or --set source_lr=...)."
            )
