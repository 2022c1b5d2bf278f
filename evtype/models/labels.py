"""Fitted labels: what a small network expects of an answer, given only what the context shows.

A drawn answer also depends on all of its world that the context does not show, and to a model
that is noise. This network is fitted to drawn answers from the same stream in a few seconds. It
sees summary statistics of the two queried variables, so it has no tokens to parse.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor, nn

from evtype.evidence import Samples
from evtype.formats.format import Format
from evtype.training.config import TrainingConfig
from evtype.training.machine import seeded
from evtype.training.optimizers import make_optimizers

FITTING = TrainingConfig(steps=1500, batch=64, rate=0.02, decay=0.8)
N_FEATURES, WIDTH, MOST_KNOTS = 21, 64, 37


def pair_statistics(samples: Samples) -> Float[Tensor, "context query feature"]:
    """Of the cause x and the asked variable y: in the passive records, then in the probes."""
    evidence, value = samples.evidence, samples.queries.value
    order = np.argsort(~evidence.is_passive, 1, kind="stable")
    values = np.take_along_axis(evidence.values, order[..., None], 1).astype(np.float32)
    every = np.arange(len(value))[:, None]
    # Records come first, since sums over a short last axis are slow.
    x, y = (
        np.ascontiguousarray(values[every, :, column].transpose(2, 0, 1))
        for column in (evidence.cause[:, None], samples.queries.outcome)
    )
    n, n_probes = evidence.n_passive, evidence.n_probes

    def mean(each: np.ndarray) -> np.ndarray:
        return each.sum(0) / max(len(each), 1)

    mean_x, mean_y = mean(x[:n]), mean(y[:n])
    dx, dy, asked = x - mean_x, y - mean_y, value - mean_x
    xx, yy, xy = mean(dx[:n] ** 2), mean(dy[:n] ** 2), mean(dx[:n] * dy[:n])
    slope, correlation = xy / (xx + 0.2), xy / np.sqrt((xx + 0.05) * (yy + 0.05))
    found = [value, samples.queries.seen, n / 4, n_probes / 2, mean_x, mean_y, xx**0.5, yy**0.5]
    found += [slope, slope * asked, correlation]
    if n_probes:
        dx, dy = dx[n:], dy[n:]
        residual, own = dy - slope * dx, (dx * dy).sum(0) / ((dx**2).sum(0) + 1)
        found += [own, own * asked, mean(residual**2) ** 0.5, mean(dy**2) ** 0.5]
        nearest = np.abs(x[n:] - value).argsort(0, kind="stable")[[0, min(1, n_probes - 1)]]
        found += [
            one for each in (x[n:], dy, residual) for one in np.take_along_axis(each, nearest, 0)
        ]
    features = np.zeros((N_FEATURES, *value.shape), dtype=np.float32)
    for feature, each in zip(features, found, strict=False):
        feature[:] = each
    return torch.from_numpy(features).permute(1, 2, 0).contiguous()


class _Network(nn.Module):
    def __init__(self, n_numbers: int) -> None:
        super().__init__()
        self.blocks = nn.Sequential(
            nn.Linear(N_FEATURES, WIDTH), nn.SiLU(), nn.Linear(WIDTH, WIDTH), nn.SiLU()
        )
        # On a fine grid of numbers, the logits are straight between some knots.
        knots = torch.eye(min(n_numbers, MOST_KNOTS))
        self.between = F.interpolate(knots[None], n_numbers, mode="linear", align_corners=True)[0]
        self.head = nn.Linear(WIDTH, len(knots))

    def forward(self, samples: Samples) -> Float[Tensor, "context query number"]:
        return (self.head(self.blocks(pair_statistics(samples))) @ self.between).log_softmax(-1)


@dataclass(frozen=True)
class LabelModel:
    network: _Network
    form: Format

    @staticmethod
    def fit(
        samples_at: Callable[[int], Samples], form: Format, seed: int, most_steps: int
    ) -> LabelModel:
        schedule = FITTING.replace(steps=min(FITTING.steps, most_steps))
        with seeded(seed):
            network = _Network(2 * form.max_count + 1)
        optimizers = make_optimizers(network, network.blocks, schedule, torch.float32)
        for step in range(schedule.steps):
            samples = samples_at(step)
            count = np.rint(samples.answers / form.resolution).clip(-form.max_count, form.max_count)
            drawn = network(samples).gather(2, torch.from_numpy(count).long() + form.max_count)
            emphasis = 1 if samples.emphasis is None else samples.emphasis[..., None]
            weights = torch.from_numpy(samples.weights * emphasis).float()
            torch.autograd.backward(-(drawn * weights).sum(2).mean())
            for optimizer in optimizers:
                optimizer.step(schedule.rate_factor(step))
        return LabelModel(network.requires_grad_(False), form)

    def relabel(self, samples: Samples, rng: np.random.Generator) -> Samples:
        """Every number becomes a weighted answer. Draw 0 is a sample, with no weight of its own."""
        chances = self.network(samples).exp().double().numpy()
        numbers = np.arange(-self.form.max_count, self.form.max_count + 1) * self.form.resolution
        cut = rng.random((*chances.shape[:2], 1))
        sample = numbers[(chances.cumsum(2)[..., :-1] < cut).sum(2, keepdims=True)]
        answers = np.concatenate([sample, np.broadcast_to(numbers, chances.shape)], 2)
        return replace(samples, answers=answers, weights=np.concatenate([0 * cut, chances], 2))
