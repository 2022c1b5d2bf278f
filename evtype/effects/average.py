"""The cross-fitted doubly robust average effect."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby, islice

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


def rows_of(sample: Sample, design: Design, units: Units) -> Rows:
    """With the treatment as the query."""
    t = torch.from_numpy(sample.t).float()
    return Rows(design(sample.x), t[:, None], units.target(sample.y))


def folds(t: np.ndarray, n_folds: int, seed: int) -> np.ndarray:
    """A fold for each row, with the arms spread evenly."""
    order = np.lexsort([np.random.default_rng(seed).random(len(t)), t])
    return order.argsort() % n_folds


def doubly_robust(samples: Sequence[Sample], seed: int = 0) -> list[RowScores]:
    """Each row's nuisances come from networks that never saw it, not even for stopping."""
    designs = [Design.of(sample.x) for sample in samples]
    units = [Units.of(sample.y, robust=False) for sample in samples]
    tables = list(map(rows_of, samples, designs, units))
    fold = [folds(sample.t, N_FOLDS, seed) for sample in samples]
    # Without covariates these are exact, and the result is the difference of means.
    crude = ([s.y[s.t == 0].mean(), s.y[s.t == 1].mean(), logit(s.t.mean())] for s in samples)
    found = [np.outer(each, np.ones(len(s.y))) for each, s in zip(crude, samples, strict=True)]
    parts = [(n, k) for n, design in enumerate(designs) if design.n_inputs for k in range(N_FOLDS)]
    # Large tables go a fold at a time, since each fold is a copy.
    size = 20 if sum(rows.x.numel() for rows in tables) < 2**24 * len(tables) else 1
    for recipe, alike in groupby(parts, lambda part: _recipe(len(fold[part[0]]), seed)):
        while some := list(islice(alike, size)):
            outcomes = [tables[n].at(fold[n] != k) for n, k in some]
            treatments = [
                Rows(x[:, : designs[n].n_plain], t, t[:, 0])
                for (n, _), (x, t, _) in zip(some, outcomes, strict=True)
            ]
            means = fit_networks(partial(TwoHeads, loss="gaussian"), outcomes, recipe)
            smaller = recipe.replace(layers=1, steps=(recipe.steps or 0) // 2)
            chances = fit_networks(partial(Plain, loss="logistic"), treatments, smaller)
            for (n, k), mean, chance in zip(some, means, chances, strict=True):
                x = tables[n].x[own := fold[n] == k]
                found[n][:2, own] = [units[n].location(at_arm(mean, x, t)[0]) for t in (0.0, 1.0)]
                found[n][2, own] = at_arm(chance, x[:, : designs[n].n_plain], 0.0)[0].mean(0)
    return list(map(_scores, samples, found))


def _recipe(n_rows: int, seed: int) -> Recipe:
    """A small table needs several members, since each is stopped on few rows."""
    members, steps = (3, 300) if n_rows < 2000 else (1, 700 if n_rows < 25_000 else 500)
    return Recipe(members=members, penalties=(0.5, 2.0), steps=steps, random_state=seed)


def _calibrated(t: np.ndarray, log_odds: np.ndarray) -> Float[np.ndarray, " row"]:
    """Shrink the log-odds as far as the held-out rows ask. In a trial, that is nearly to zero."""
    overall, bound = logit(t.mean()), np.log(ODDS_WITHIN)
    apart = np.clip(log_odds - overall, -bound, bound)

    def loss(line: np.ndarray) -> float:
        return -np.mean(log_expit((2 * t - 1) * (overall + line[0] + line[1] * apart)))

    shift, slope = minimize(loss, [0, 1], bounds=[(None, None), (0, 2)]).x
    return expit(overall + np.clip(shift + slope * (log_odds - overall), -bound, bound))


def _scores(sample: Sample, nuisances: Float[np.ndarray, "3 row"]) -> RowScores:
    control, treated, log_odds = nuisances
    y, t, chance = sample.y, sample.t, _calibrated(sample.t, log_odds)
    score = treated - control
    for sign, weight, mean in [(1, t / chance, treated), (-1, (1 - t) / (1 - chance), control)]:
        score = score + sign * weight / weight.mean() * (y - mean)
    return RowScores(t, chance, score)
