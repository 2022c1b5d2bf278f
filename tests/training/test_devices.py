"""GPUs are stood in for: torch counts them, and only some can run a kernel."""

import pytest
import torch

from evtype import EvtypeError
from evtype.experiment.jobs import worker_devices
from evtype.training.machine import pick_device

OLD_CARD = RuntimeError("CUDA error: no kernel image is available for execution on the device\n...")
FAULTS = [
    OLD_CARD,
    RuntimeError("The NVIDIA driver on your system is too old (found version 11040)."),
    AssertionError("libcudart functions unavailable. It looks like you have a broken build?"),
    torch.cuda.DeferredCudaCallError("CUDA call failed lazily at initialization"),
]
pytestmark = pytest.mark.filterwarnings("ignore:torch cannot compute")


@pytest.fixture
def gpus(monkeypatch):
    """Install a GPU for each argument, which is its error or None. Returns those tried."""

    ones = torch.ones

    def install(*faults):
        tried = set()

        def stand_in(*shape, device):
            tried.add(device)
            if fault := faults[torch.device(device).index]:
                raise fault
            return ones(*shape)

        monkeypatch.setattr(torch.cuda, "device_count", lambda: len(faults))
        monkeypatch.setattr(torch, "ones", stand_in)
        return tried

    return install


@pytest.mark.parametrize("fault", FAULTS)
def test_a_gpu_that_runs_no_kernel_is_not_used(gpus, fault):
    gpus(fault)
    with pytest.warns(UserWarning, match=str(fault)[:20]):
        assert pick_device().type == "cpu"
    assert worker_devices("auto", n_jobs=3, workers=2) == ["cpu", "cpu"]
    for name in ("cuda", "cuda:0"):
        with pytest.raises(EvtypeError, match=r"cannot compute on cuda:0.*Choose the device cpu"):
            pick_device(name)


def test_those_that_work_are_used(gpus):
    tried = gpus(OLD_CARD, None, None)
    assert pick_device("cpu").type == "cpu" and not tried
    assert str(pick_device()) == str(pick_device("cuda")) == "cuda:1"
    assert worker_devices("auto", n_jobs=5) == ["cuda:1", "cuda:2"]
    for name in ("cuda:3", "mps"):
        with pytest.raises(EvtypeError, match="There is no device"):
            pick_device(name)


def test_under_torchrun_all_use_their_own_gpu_or_none(gpus, monkeypatch):
    monkeypatch.setenv("LOCAL_RANK", "1")
    tried = gpus(None, None)
    assert str(pick_device()) == "cuda:1" and tried == {"cuda:1"}
    gpus(OLD_CARD, OLD_CARD)
    assert pick_device().type == "cpu"
    gpus(None, OLD_CARD)
    with pytest.raises(EvtypeError, match="cannot compute on cuda:1"):
        pick_device()
