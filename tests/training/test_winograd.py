import pytest
import torch
from helpers import scrambled
from torch import nn
from torch.utils.checkpoint import checkpoint

from lftl.models.network import Network
from lftl.training.devices import choose_runtime
from lftl.training.step_loss import training_forward
from lftl.training.winograd import Winograd


@pytest.fixture
def avx2(monkeypatch):
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "AVX2")
    return choose_runtime("cpu", "float32")


def with_gradients(outputs, *leaves):
    weights = torch.randn(outputs.shape, generator=torch.Generator().manual_seed(0))
    return [outputs, *torch.autograd.grad((outputs * weights).sum(), leaves)]


def assert_close(found, expected, share=2e-5):
    for tensor, reference in zip(found, expected, strict=True):
        assert tensor.shape == reference.shape
        assert (tensor - reference).norm() < share * reference.norm()


def winograd_count(tensor):
    """How many convolutions on the way to `tensor` took the method."""
    nodes, waiting = set(), [tensor.grad_fn]
    while waiting:
        if (node := waiting.pop()) and node not in nodes:
            nodes.add(node)
            waiting += [earlier for earlier, _ in node.next_functions]
    return sum(node.name() == "_ConvolutionBackward" for node in nodes)


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize("shape", [(9, 7, 7), (5, 28, 28), (3, 13, 30), (2, 57, 62)])
def test_outputs_and_gradients_are_those_of_float64(shape, layout):
    torch.manual_seed(0)
    layer, images = nn.Conv2d(64, 72, 3, padding=1), torch.randn(shape[0], 64, *shape[1:])
    images = images.to(memory_format=layout).requires_grad_()
    with Winograd():
        outputs = layer(images)
    assert winograd_count(outputs) == 1
    found = with_gradients(outputs, images, *layer.parameters())
    assert_close(
        found, with_gradients(layer.double()(images.double()), images, *layer.parameters())
    )


@pytest.mark.parametrize(
    "change",
    [
        {"stride": 2},
        {"padding": 0},
        {"padding_mode": "reflect"},
        {"dilation": 2},
        {"groups": 2},
        {"kernel_size": 5},
        {"out_channels": 8},
    ],
)
def test_other_convolutions_are_left_alone(change):
    usual = {"in_channels": 128, "out_channels": 128, "kernel_size": 3, "padding": 1}
    layer, images = nn.Conv2d(**usual | change), torch.randn(2, 128, 16, 16)
    with Winograd():
        outputs = layer(images)
    assert torch.equal(outputs, layer(images))


def test_a_resnet_gets_the_same_gradients(avx2):
    network, images = scrambled("resnet18"), torch.randn(8, 3, 64, 64)
    logits = training_forward(network, images, avx2, eval_mode=True)[1]
    assert winograd_count(logits) == 7  # the first two stages; later ones are too small
    expected = with_gradients(network(images)[1], *network.parameters())
    assert_close(with_gradients(logits, *network.parameters()), expected, 1e-3)


def test_a_layer_that_runs_again_in_the_backward_pass_trains(avx2):
    class Recomputed(nn.Conv2d):
        def forward(self, images):
            return checkpoint(super().forward, images, use_reentrant=False).mean((2, 3))

    layer, images = Recomputed(64, 64, 3, padding=1), torch.randn(2, 64, 16, 16)
    network = Network(layer, nn.Identity(), nn.Linear(64, 3))
    found = with_gradients(training_forward(network, images, avx2)[1], layer.weight)
    assert_close(found, with_gradients(network(images)[1], layer.weight))
