"""Choosing among GPUs, which are only pretended here."""

from types import SimpleNamespace

import pytest
import torch

from lftl import ranks
from lftl.training import devices


@pytest.fixture
def machine(monkeypatch):
    def with_cards(capability, local_rank=None):
        answers = {
            "is_available": True,
            "device_count": 4,
            "current_device": 0,
            "set_device": None,
            "get_device_capability": capability,
            "get_arch_list": ["sm_75", "sm_90a", "compute_120"],
        }
        for name, answer in answers.items():
            monkeypatch.setattr(torch.cuda, name, lambda *_, answer=answer: answer)
        place = SimpleNamespace(shared=local_rank is not None, local_rank=local_rank)
        monkeypatch.setattr(ranks, "here", lambda: place)
        devices._has_kernels.cache_clear()

    yield with_cards
    devices._has_kernels.cache_clear()


@pytest.mark.parametrize(
    ("capability", "kind"), [((6, 1), "cpu"), ((7, 5), "cuda"), ((8, 9), "cuda")]
)
def test_auto_takes_only_a_card_that_torch_has_kernels_for(machine, caplog, capability, kind):
    machine(capability)
    assert devices.choose_runtime().device.type == kind
    assert ("sm_61" in caplog.text) == (kind == "cpu")


@pytest.mark.parametrize(
    ("name", "cards"), [("auto", [0, 1]), ("cuda:0", [0, 1]), ("cuda:2", [2, 3])]
)
def test_ranks_take_their_own_cards_and_share_a_cache(machine, name, cards):
    runtimes = []
    for rank in range(2):
        machine((9, 0), rank)
        runtimes.append(devices.choose_runtime(name))
    assert [runtime.device.index for runtime in runtimes] == cards
    assert runtimes[0].kind == runtimes[1].kind == ("cuda", torch.bfloat16)
