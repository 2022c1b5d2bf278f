import pytest
import torch

from evtype.training.config import TrainingConfig
from evtype.training.optimizers import StackedMuon


def test_stacked_muon_follows_torchs_own():
    generator = torch.Generator().manual_seed(0)
    shapes = [(16, 16), (16, 16), (32, 16), (16, 32)]
    ours, theirs = ([torch.ones(shape, requires_grad=True) for shape in shapes] for _ in range(2))
    options = {"lr": 0.1, "weight_decay": 0.1, "momentum": 0.9}
    optimizers = [
        StackedMuon(ours, **options, dtype=torch.bfloat16),
        torch.optim.Muon(theirs, **options),
    ]
    for _ in range(4):
        for one, other in zip(ours, theirs, strict=True):
            one.grad = torch.randn(one.shape, generator=generator)
            other.grad = one.grad.clone()
        for optimizer in optimizers:
            optimizer.step()
    assert (theirs[0] - 1).abs().max() > 0.1
    torch.testing.assert_close(ours, theirs, atol=0.01, rtol=0)


def test_the_rate_warms_up_holds_and_falls():
    config = TrainingConfig(steps=100, warmup=10, decay=0.4)
    rates = [config.rate_factor(step) for step in (0, 9, 60, 80, 99)]
    assert rates == pytest.approx([0.1, 1, 1, 0.5, 0.025])
