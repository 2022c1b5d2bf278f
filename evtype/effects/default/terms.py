"""Steps and products that neither trees nor lines find soon, as further inputs of a regression.

Some are chosen on all rows, by a test so strict that noise seldom passes.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from evtype.effects.default.members import PLAIN, Task, Trees, evaluated, start_boosting
from evtype.effects.design import NUMBER, TERM

# An input, a cut, and a side of it: +1 or -1 for that side alone, 0 for both with opposite signs.
Factor = tuple[int, float, int]
Cut = tuple[int, float]
Block = list[tuple[Factor, Factor]]  # Terms that share a prior.
MAX_PAIRS, MAX_ROWS, MAX_INPUTS = 4, 20_000, 500
CLEAR = Trees(leaves=3, rate=0.7, doubt=14, bins=1023)


def with_terms(task: Task, blocks: list[Block]) -> Task:
    if not blocks:
        return task
    terms = torch.tensor([term for block in blocks for term in block], dtype=torch.float32)
    sizes, n_terms = list(map(len, blocks)), len(terms)
    own = [np.full(n_terms, TERM), task.groups.max() + 1 + np.repeat(range(len(sizes)), sizes)]
    x, groups = evaluated(terms, task.x), np.c_[own, task.groups]
    return replace(task, x=x, groups=groups, n_plain=n_terms + task.n_plain, terms=terms)


def _least_z(n_tests: int) -> float:
    return np.sqrt(2 * np.log(300 * max(n_tests, 10)))


def _cut(values: np.ndarray, residual: Float[np.ndarray, " row"]) -> float:
    """The threshold across which the mean of `residual` changes most clearly."""
    order, below = values.argsort(), np.arange(1, len(values))
    ranked, sums = values[order], np.cumsum(residual[order] - residual.mean())[:-1]
    at = np.argmax(sums**2 / (below * below[::-1] + 10 * len(values)) * (np.diff(ranked) > 0))
    return float(ranked[at : at + 2].mean())


def clear_terms(task: Task) -> Iterator[Block]:
    """Those that explain what a sum of ramps leaves of the outcome, the treatment or the effect."""
    some = slice(None, None, 1 + len(task.y) // MAX_ROWS)
    most = min(MAX_INPUTS, len(task.y) // 4)  # More inputs would leave nothing to explain.
    at, root = np.flatnonzero(task.groups[0, :most] == NUMBER), task.weight[some, None] ** 0.5
    if not len(at):
        return
    x = torch.tensor(np.c_[np.full(len(root), 10), task.x[some, :most]] * root)
    factor = torch.linalg.cholesky(x.T @ x + torch.eye(x.shape[1]))

    def left(columns: np.ndarray) -> Tensor:
        both = torch.tensor(columns * root)
        return ((both - x @ torch.cholesky_solve(x.T @ both, factor)) * torch.tensor(root)).T

    y, t = left(np.c_[task.y[some], task.q[some] @ np.arange(task.q.shape[1])])
    y, values = y - t * (t @ y) / (t @ t + 1e-9), task.x.numpy()[some, at]
    for residual in (y, t)[: task.q.shape[1]]:
        cuts = np.array([_cut(column, residual.numpy()) for column in values.T])
        gains = left(values > cuts) * residual / torch.tensor(root.T**2)
        for i in np.flatnonzero(gains.sum(1).abs() > _least_z(len(at)) * gains.norm(dim=1)):
            column, cut = int(at[i]), float(cuts[i])
            yield [((column, cut, 1), (column, cut, 0))]

    residuals, units = torch.stack([y, t, t * y]).float(), torch.tensor(values).clip(-1.5, 1.5)
    units = units - units.mean(0)
    spread = (
        torch.stack([(units.T**2 * residual**2) @ units**2 for residual in residuals]).sqrt() + 1e-9
    )
    scores = (
        (torch.stack([(units.T * residual) @ units for residual in residuals]) / spread)
        .abs()
        .triu(1)
    )
    z, which = (each.numpy() for each in scores.max(0))
    is_clear = z > _least_z(len(at) ** 2)
    for i, j in np.argwhere(is_clear)[np.argsort(-z[is_clear])[:MAX_PAIRS]]:
        (a, b), residual = values.T[[i, j]], residuals[which[i, j]].numpy()
        side = units[:, j].numpy()
        for _ in range(2):
            side = a > (first := _cut(a, residual * (side - side.mean())))
            side = b > (second := _cut(b, residual * (side - side.mean())))
        one, other = (at[i], first), (at[j], second)
        yield [((at[i], 0, PLAIN), (at[j], 0, PLAIN))]
        for u, v, own in [(one, one, 1), (other, other, 1), (one, other, 0)]:
            yield [((*u, own), (*v, 0))]


def with_steps(task: Task, pairs: list[Block], names: list[str]) -> Task | None:
    """Each split may use only the steps that were found in its own training rows."""
    boosters = start_boosting(task, task.weight @ task.y**2 / len(task.y), CLEAR)
    found = list(task.pool.map(lambda booster: [*_steps(booster, names)], boosters))
    owner = np.array([n for n, blocks in enumerate(found) for block in blocks for _ in block])
    if not len(owner):
        return None
    task = with_terms(task, [block for blocks in found for block in blocks] + pairs)
    allowed = np.ones((len(found), task.x.shape[1]), bool)
    allowed[:, : len(owner)] = owner == np.arange(len(found))[:, None]
    return replace(task, allowed=allowed)


def _steps(booster: Any, names: list[str]) -> Iterator[Block]:
    """The splits of a few small trees, alone and in pairs. `names` has each input's column."""
    any(booster.update() for _ in range(10))
    cuts: list[Cut] = []
    pairs: dict[tuple[Cut, Cut], None] = {}

    def known(node: dict) -> Cut:
        at, cut = node["split_feature"], node["threshold"]
        near = [each for each in cuts if each[0] == at and abs(each[1] - cut) < 0.03]
        cuts.extend([] if near else [(at, cut)])
        return (near or cuts[-1:])[0]

    roots = (tree["tree_structure"] for tree in booster.dump_model()["tree_info"])
    for root in (root for root in roots if "threshold" in root):
        first = known(root)
        for child in (root["left_child"], root["right_child"]):
            if "threshold" in child and (second := known(child))[0] != first[0]:
                pairs[min(first, second), max(first, second)] = None  # An ordered set.
    yield from ([((*cut, 1), (*cut, 0))] for cut in cuts)
    for one, other in list(pairs)[:2]:
        yield from ([((*one, a), (*other, b))] for a, b in product([-1, 1], repeat=2))
        for (gate, inner), side in product([(one, other), (other, one)], [-1, 1]):
            own = [n for n, name in enumerate(names) if name == names[inner[0]]][:13]
            yield [((*gate, side), (n, 0, PLAIN)) for n in own]
