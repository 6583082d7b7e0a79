"""Backbone, bottleneck and classifier."""

import torch
from torch import Tensor, nn

from lftl.utils.arrays import Floats


class WeightNormLinear(nn.Module):
    """A linear layer whose rows have a learnt length. The parameter names are SHOT's."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        # torch's default, as in SHOT. Longer rows would send more noise into a pretrained backbone.
        self.weight_v = nn.Linear(inputs, outputs, bias=False).weight
        self.weight_g = nn.Parameter(self.weight_v.detach().norm(dim=1, keepdim=True))
        self.bias = nn.Parameter(torch.zeros(outputs))

    @property
    def weight(self) -> Tensor:
        return self.weight_v * (self.weight_g / self.weight_v.norm(dim=1, keepdim=True))

    def forward(self, features: Tensor) -> Tensor:
        return nn.functional.linear(features, self.weight, self.bias)


class Network(nn.Module):
    """Maps a batch to its (features, logits), both float32 at any precision of the backbone."""

    def __init__(
        self, backbone: nn.Module, neck: nn.Module, classifier: WeightNormLinear | nn.Linear
    ) -> None:
        super().__init__()
        self.backbone, self.neck, self.classifier = backbone, neck, classifier

    def forward(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        pooled = self.backbone(inputs)
        with torch.autocast(inputs.device.type, enabled=False):
            features = self.neck(pooled.float())
            return features, self.classifier(features)

    def head(self) -> "Network":
        """The part that follows the backbone."""
        return self.with_backbone(nn.Identity())

    def with_backbone(self, backbone: nn.Module) -> "Network":
        """A network that shares this one's neck and classifier."""
        return Network(backbone, self.neck, self.classifier)


def classifier_of(network: Network) -> Floats:
    """(C, D + 1): logits from features, the bias last."""
    last = network.classifier
    bias = last.weight.new_zeros(len(last.weight)) if last.bias is None else last.bias
    return torch.column_stack([last.weight, bias]).detach().cpu().numpy()


@torch.no_grad()
def set_classifier(layer: WeightNormLinear | nn.Linear, classifier: Floats) -> None:
    """Give `layer` the weights in (C, D + 1) `classifier`, whose last column is the bias."""
    weight, bias = torch.from_numpy(classifier[:, :-1]), torch.from_numpy(classifier[:, -1])
    if torch.equal(layer.weight.cpu(), weight):
        return
    if isinstance(layer, WeightNormLinear):
        layer.weight_v.copy_(weight)
        layer.weight_g.copy_(weight.norm(dim=1, keepdim=True))
    else:
        layer.weight.copy_(weight)
    if layer.bias is not None:
        layer.bias.copy_(bias)


def is_stock(network: nn.Module) -> bool:
    """Whether all layers are a library's, and so run the same way in every step."""
    libraries = {type(layer).__module__.partition(".")[0] for layer in network.modules()}
    return libraries <= {"lftl", "timm", "torch", "torchvision"}


def with_new_head(backbone: nn.Module, width: int, bottleneck: int, classes: int) -> Network:
    linear, norm = nn.Linear(width, bottleneck), nn.BatchNorm1d(bottleneck)
    nn.init.xavier_normal_(linear.weight)
    nn.init.zeros_(linear.bias)
    neck = nn.Sequential()
    neck.add_module("bottleneck", linear)
    neck.add_module("bn", norm)
    return Network(backbone, neck, WeightNormLinear(bottleneck, classes))
