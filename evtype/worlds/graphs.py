"""Random acyclic graphs. Edges run from lower to higher index, so no cycle can form."""

import numpy as np
from jaxtyping import Bool

from evtype.worlds.draws import Draws


def erdos_renyi(
    draws: Draws, n: int, probability: float | np.ndarray
) -> Bool[np.ndarray, "world node parent"]:
    return np.tril(draws.uniform(n, n) < probability, k=-1)


def scale_free(draws: Draws, n: int, n_parents: int) -> Bool[np.ndarray, "world node parent"]:
    """Preferential attachment: each new node picks parents in proportion to their degree plus 1."""
    # Taking the first arrivals of exponential clocks samples without replacement.
    clock = -np.log1p(-draws.uniform(n, n))
    edges = np.zeros((len(draws), n, n), dtype=bool)
    for node in range(1, n):
        degree = edges.sum(1) + edges.sum(2)
        parents = (clock[:, node, :node] / (degree[:, :node] + 1)).argsort(1)[:, :n_parents]
        np.put_along_axis(edges[:, node], parents, True, 1)
    return edges
