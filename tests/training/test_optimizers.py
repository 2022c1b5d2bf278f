import pytest
import torch

from evtype.training.config import TrainingConfig
from evtype.training.optimizers import Adam, StackedMuon


def step_both(ours, mine, theirs, torchs):
    """Ours steps at half its peak rate."""
    generator = torch.Generator().manual_seed(0)
    for _ in range(4):
        for one, other in zip(ours, theirs, strict=True):
            one.grad = torch.randn(one.shape, generator=generator)
            other.grad = one.grad.clone()
        mine.step(0.5)
        torchs.step()
    assert (theirs[0] - 1).abs().max() > 0.1 and all(one.grad is None for one in ours)


def test_stacked_muon_follows_torchs_own():
    shapes = [(16, 16), (16, 16), (32, 16), (16, 32)]
    ours, theirs = ([torch.ones(shape, requires_grad=True) for shape in shapes] for _ in range(2))
    options = {"weight_decay": 0.1, "momentum": 0.9}
    mine = StackedMuon(ours, 0.2, **options, dtype=torch.bfloat16)
    step_both(ours, mine, theirs, torch.optim.Muon(theirs, lr=0.1, **options))
    torch.testing.assert_close(ours, theirs, atol=0.01, rtol=0)


def test_adam_is_torchs_adamw():
    ours, theirs = ([torch.ones(n, requires_grad=True) for n in (3, 5)] for _ in range(2))
    mine = Adam([(ours[:1], 0.2, 0.0), (ours[1:], 0.4, 0.3)], (0.8, 0.9))
    groups = [{"params": theirs[:1], "weight_decay": 0}, {"params": theirs[1:], "lr": 0.2}]
    step_both(ours, mine, theirs, torch.optim.AdamW(groups, 0.1, (0.8, 0.9), weight_decay=0.3))
    torch.testing.assert_close(ours, theirs)


def test_the_rate_warms_up_holds_and_falls():
    config = TrainingConfig(steps=100, warmup=10, decay=0.4)
    rates = [config.rate_factor(step) for step in (0, 9, 60, 80, 99)]
    assert rates == pytest.approx([0.1, 1, 1, 0.5, 0.025])
