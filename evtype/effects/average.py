"""The cross-fitted doubly robust average effect."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby

import numpy as np
import torch
from jaxtyping import Float
from scipy.optimize import minimize
from scipy.special import expit, log_expit, logit, stdtrit
from torch import Tensor

from evtype.effects.abduction.baselines import Plain, TwoHeads
from evtype.effects.abduction.fitting import Recipe, Rows, fit_networks
from evtype.effects.design import Design, Units
from evtype.effects.sample import Sample
from evtype.settings import Settings

N_FOLDS = 5
# The odds of treatment are kept within this factor of the overall odds: 0.02 to 0.98 for equal
# arms. Fixed bounds would misweigh a trial in which 1% are treated.
ODDS_WITHIN = 49
ROWS_AT_ONCE = 8192

Job = tuple[int, int]  # A table and one of its folds.


class Average(Settings):
    """The mean effect over the fitted rows. Its uncertainty is not the spread of outcomes."""

    value: float
    standard_error: float
    arm_sizes: tuple[int, int]
    # The 1st and 99th percentiles of the chance of treatment, and the share of rows at its bounds.
    propensity_range: tuple[float, float]
    share_without_overlap: float

    def interval(self, alpha: float = 0.05) -> tuple[float, float]:
        half = float(stdtrit(min(self.arm_sizes) - 1, 1 - alpha / 2)) * self.standard_error
        return self.value - half, self.value + half


@dataclass(frozen=True)
class RowScores:
    """For each row: its chance of treatment, and a score whose mean is the effect."""

    t: Float[np.ndarray, " row"]
    propensity: Float[np.ndarray, " row"]
    score: Float[np.ndarray, " row"]

    @property
    def average(self) -> Average:
        apart = np.abs(logit(self.propensity) - logit(self.t.mean()))
        return Average(
            value=self.score.mean(),
            standard_error=self.score.std(ddof=1) / len(self.t) ** 0.5,
            arm_sizes=(int((1 - self.t).sum()), int(self.t.sum())),
            propensity_range=tuple(np.quantile(self.propensity, [0.01, 0.99])),
            share_without_overlap=np.mean(apart > np.log(ODDS_WITHIN) - 1e-6),
        )


def in_chunks(read: Callable[..., Tensor], *inputs: Float[Tensor, "row ..."]) -> Tensor:
    """Apply a network to one table's rows, a few at a time. Rows are the result's second axis."""
    chunks = zip(*(each.split(ROWS_AT_ONCE) for each in inputs), strict=True)
    return torch.cat([read(*(each[None] for each in chunk)) for chunk in chunks], 1)


def at_arm(network: torch.nn.Module, x: Tensor, arm: float) -> Float[Tensor, "2 member row"]:
    """The location and scale."""
    both = in_chunks(lambda *i: torch.stack(network(*i), -1), x, torch.full((len(x), 1), arm))
    return both.movedim(-1, 0)


def folds(t: np.ndarray, n_folds: int, seed: int) -> np.ndarray:
    """A fold for each row, with the arms spread evenly."""
    order = np.lexsort([np.random.default_rng(seed).random(len(t)), t])
    return order.argsort() % n_folds


def doubly_robust(samples: Sequence[Sample], seed: int = 0) -> list[RowScores]:
    """Each row's nuisances come from networks that never saw it, not even for stopping."""
    designs = [Design.of(sample.x) for sample in samples]
    inputs = [design(sample.x) for design, sample in zip(designs, samples, strict=True)]
    units = [Units.of(sample.y, robust=False) for sample in samples]
    fold = [folds(sample.t, N_FOLDS, seed) for sample in samples]
    # Without covariates these are exact, and the result is the difference of means.
    found = [
        np.array([[s.y[s.t == 0].mean()], [s.y[s.t == 1].mean()], [logit(s.t.mean())]]).repeat(
            len(s.y), 1
        )
        for s in samples
    ]
    jobs = [(n, k) for n, design in enumerate(designs) if design.n_inputs for k in range(N_FOLDS)]
    # Large tables go a fold at a time, since each fold is a copy.
    size = 20 if sum(x.numel() for x in inputs) < 2**24 * len(inputs) else 1
    for some in _batches(jobs, samples, size):
        outcomes, treatments = [], []
        for n, k in some:
            rest, sample = fold[n] != k, samples[n]
            x, t = inputs[n][rest], torch.from_numpy(sample.t[rest]).float()
            outcomes.append(Rows(x, t[:, None], units[n].target(sample.y[rest])))
            treatments.append(Rows(x[:, : designs[n].n_plain], t[:, None], t))
        recipe = _recipe(len(samples[some[0][0]].y), seed)
        means = fit_networks(partial(TwoHeads, loss="gaussian"), outcomes, recipe)
        smaller = recipe.replace(layers=1, steps=(recipe.steps or 0) // 2)
        chances = fit_networks(partial(Plain, loss="logistic"), treatments, smaller)
        for (n, k), mean, chance in zip(some, means, chances, strict=True):
            x = inputs[n][own := fold[n] == k]
            found[n][:2, own] = [units[n].location(at_arm(mean, x, arm)[0]) for arm in (0.0, 1.0)]
            found[n][2, own] = at_arm(chance, x[:, : designs[n].n_plain], 0.0)[0].mean(0)
    return [_scores(sample, *nuisances) for sample, nuisances in zip(samples, found, strict=True)]


def _recipe(n_rows: int, seed: int) -> Recipe:
    """A small table needs several members, since each is stopped on few rows."""
    members, steps = (3, 300) if n_rows < 2000 else (1, 700 if n_rows < 25_000 else 500)
    return Recipe(members=members, penalties=(0.5, 2.0), steps=steps, random_state=seed)


def _batches(jobs: list[Job], samples: Sequence[Sample], size: int) -> Iterator[list[Job]]:
    for _, alike in groupby(jobs, lambda job: _recipe(len(samples[job[0]].y), 0)):
        group = list(alike)
        yield from (group[start : start + size] for start in range(0, len(group), size))


def _calibrated(t: np.ndarray, log_odds: np.ndarray) -> Float[np.ndarray, " row"]:
    """Shrink the log-odds as far as the held-out rows ask. In a trial, that is nearly to zero."""
    overall, bound = logit(t.mean()), np.log(ODDS_WITHIN)
    apart = np.clip(log_odds - overall, -bound, bound)

    def loss(line: np.ndarray) -> float:
        return -np.mean(log_expit((2 * t - 1) * (overall + line[0] + line[1] * apart)))

    shift, slope = minimize(loss, [0, 1], bounds=[(None, None), (0, 2)]).x
    return expit(overall + np.clip(shift + slope * (log_odds - overall), -bound, bound))


def _scores(
    sample: Sample, control: np.ndarray, treated: np.ndarray, log_odds: np.ndarray
) -> RowScores:
    y, t, chance = sample.y, sample.t, _calibrated(sample.t, log_odds)
    score = treated - control
    for sign, weight, mean in [(1, t / chance, treated), (-1, (1 - t) / (1 - chance), control)]:
        score = score + sign * weight / weight.mean() * (y - mean)
    return RowScores(t, chance, score)
