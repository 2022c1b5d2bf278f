"""Ridge regression that learns how much each group of inputs matters (MacKay's evidence rule)."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from jaxtyping import Float, Int
from scipy.special import expit
from torch import Tensor

from evtype.errors import EvtypeError
lazy from evtype.effects.default.members import Task

Groups = Int[np.ndarray, " input"]  # Those marked -1 are not shrunk.
# Gives the inputs of some rows, since those of all would be large.
Inputs = Callable[[np.ndarray], Float[Tensor, "row input"]]
NEWTON_STEPS, PILOT_ROWS = 8, 10_000
FIRST_PRIOR = {False: 0.02, True: 0.1}  # For values, and for log-odds.


def _chunks(rows: np.ndarray) -> list[np.ndarray]:
    return np.array_split(rows, 1 + len(rows) // 2048)


def _moments(z: Inputs, y: np.ndarray, weight: np.ndarray, rows: np.ndarray) -> Tensor:
    """The weighted products of all pairs of inputs, with y as the last."""
    total = torch.zeros((), dtype=torch.float64)
    for some in _chunks(rows):
        both = torch.column_stack([z(some), torch.tensor(y[some]).float()])
        both *= torch.tensor(weight[some, None] ** 0.5).float()
        total = total + (both.T @ both).double()
    return total


def _inverse(gram: Float[np.ndarray, "input input"], penalty: np.ndarray) -> np.ndarray:
    # The floor covers the rounding of the moments, which were summed in single precision. One far
    # dose can dwarf the other rows, and then needs a higher floor.
    for floor in (1e-5, 1e-4, 1e-3):
        inner = torch.from_numpy(gram + np.diag(penalty + floor * gram.diagonal()))
        factor, failed = torch.linalg.cholesky_ex(inner)
        if not failed:
            return torch.cholesky_inverse(factor).numpy()
    raise EvtypeError("A regression could not be solved; look for extreme values, and mend them.")


def _solve(
    moments: Tensor, n: int | None, group: Groups, prior: np.ndarray, doubt: float, steps: int
) -> tuple[Float[np.ndarray, " input"], Float[np.ndarray, " input"]]:
    """The coefficients, and the prior variance of each over that of the noise.

    `n` counts the rows. It is None for log-odds, whose weights make that variance 1.
    """
    is_free, group = group < 0, np.unique(group, return_inverse=True)[1]
    gram, target = moments[:-1, :-1].numpy(), moments[-1, :-1].numpy()
    total = float(moments[-1, -1])
    for _ in range(steps):
        prior = np.where(is_free, 1e3, prior.clip(max=1e3))
        on = np.flatnonzero(is_free | (prior * gram.diagonal() > 0.02))
        inverse = _inverse(gram[on][:, on], 1 / prior[on])
        line, used = np.zeros((2, len(prior)))
        line[on], used[on] = inverse @ target[on], 1 - inverse.diagonal() / prior[on]
        left = total - line @ target - (line[on] ** 2 / prior[on]).sum()
        noise = 1 if n is None else max(left, 1e-6 * total, 1e-12) / max(n - used.sum(), 1)
        counted = np.bincount(group, used)
        sizes = np.bincount(group, line**2) / (counted + doubt * counted.clip(max=1) + 1e-9)
        prior = sizes[group] / noise * np.isin(range(len(prior)), on)
    return line, prior


def _quadratic(z: Inputs, task: Task, group: Groups) -> tuple[np.ndarray, np.ndarray]:
    """Targets and weights whose squared error is the logistic loss, near a pilot fit."""

    def odds_at(line: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return torch.cat([z(some) @ torch.tensor(line).float() for some in _chunks(rows)]).numpy()

    def around(odds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        slope = (expit(odds) * expit(-odds)).clip(min=1e-4)
        return odds + (task.y - expit(odds)) / slope, task.weight * slope

    every, prior = np.arange(len(task.y)), np.full(len(group), FIRST_PRIOR[True])
    pilot, odds = every[:: 1 + len(every) // PILOT_ROWS], np.zeros(len(every))
    # Started at even odds, where the loss is most curved, Newton's steps do not overshoot.
    for _ in range(NEWTON_STEPS):
        line, prior = _solve(_moments(z, *around(odds), pilot), None, group, prior, 0, 2)
        before, odds[pilot] = odds[pilot], odds_at(line, pilot)
        if np.abs(odds[pilot] - before).mean() < 0.1:
            break
    return around(odds_at(line, every))


def relevance_ridge(
    z: Inputs, task: Task, groups: list[Groups], doubt: float, loosened: np.ndarray
) -> Float[Tensor, "3 split input"]:
    """With the free inputs alone, with a prior for each coarse group, and for each fine one.

    A fine group is dropped unless its χ² is above 1 + `doubt`. `loosened` scales the final priors.
    """
    coarse, fine = groups
    y, weight = _quadratic(z, task, coarse) if task.is_chance else (task.y, task.weight)
    parts = list(task.pool.map(lambda own: _moments(z, y, weight, np.flatnonzero(own)), task.held))
    whole = sum(parts) / int(task.held[:, 0].sum())

    def fit(split: int) -> list[np.ndarray]:
        n = None if task.is_chance else int(np.count_nonzero(weight[~task.held[split]]))
        solve = partial(_solve, whole - parts[split], n)
        first = np.full(len(fine), FIRST_PRIOR[task.is_chance])
        first[1:] *= 1 if task.allowed is None else task.allowed[split]
        dense = solve(coarse, first, 0, 2)[1]
        sparse = solve(fine, dense + first / 10, doubt, 6)[1]
        return [solve(fine, prior * loosened, 0, 1)[0] for prior in (0 * first, dense, sparse)]

    return torch.tensor(np.stack(list(task.pool.map(fit, range(len(parts)))), 1)).float()
