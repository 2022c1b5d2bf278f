"""What is true of each world's pair X → Y, by quasi-Monte Carlo integration over the noise."""

from dataclasses import dataclass
from functools import cache

import numpy as np
import scipy
from jaxtyping import Float

from evtype.worlds.model import Worlds, ancestral, log_likelihood, pick, simulate

N_POINTS = 1024


@cache
def _noise(n_nodes: int) -> Float[np.ndarray, "1 node point"]:
    half = scipy.special.ndtri(scipy.stats.qmc.Sobol(n_nodes, rng=0).random(N_POINTS // 2)).T
    # Mirrored points make the mean of every odd function exactly zero.
    return np.hstack([half, -half])[None]


@dataclass(frozen=True)
class Curves:
    """The mean of Y when X is set to each value, and when X is seen at it."""

    done: Float[np.ndarray, "world value"]
    seen: Float[np.ndarray, "world value"]


def _pair_alone(worlds: Worlds) -> tuple[Worlds, Float[np.ndarray, "1 node point"]]:
    pair = ancestral(worlds)
    return pair, _noise(worlds.n_nodes)[:, : pair.n_nodes]


def true_curves(worlds: Worlds, grid: Float[np.ndarray, " value"]) -> Curves:
    pair, noise = _pair_alone(worlds)
    outcomes = []
    for x in grid:
        values = simulate(pair, noise, pair.cause[:, None], x)
        outcomes.append(pick(pair, values, pair.outcome[:, None]))
    y = np.stack(outcomes, 1)
    # Setting X leaves its parents as they were, so the samples at one value serve for all.
    given_x = normalise(log_likelihood(pair, values, grid[None, :, None]))
    return Curves(y.mean(-1), np.vecdot(y, given_x))


def normalise(log_weight: Float[np.ndarray, "... sample"]) -> Float[np.ndarray, "... sample"]:
    weight = np.exp(log_weight - log_weight.max(-1, keepdims=True))
    return weight / weight.sum(-1, keepdims=True)


def effect(worlds: Worlds) -> Float[np.ndarray, " world"]:
    """Half the change in Y from do(X = -1) to do(X = 1)."""
    low, high = true_curves(worlds, np.array([-1.0, 1.0])).done.T
    return (high - low) / 2


def correlation(worlds: Worlds) -> Float[np.ndarray, " world"]:
    """corr(X, Y) in passive records; 0 where either is constant."""
    pair, noise = _pair_alone(worlds)
    values = simulate(pair, noise)
    x, y = (pick(pair, values, column[:, None]) for column in (pair.cause, pair.outcome))
    x, y = x - x.mean(1, keepdims=True), y - y.mean(1, keepdims=True)
    return (x * y).mean(1) / np.maximum(x.std(1) * y.std(1), 1e-12)
