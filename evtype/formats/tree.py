"""Many queries on one context, laid out as a tree in a single sequence."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from jaxtyping import Bool, Int


@dataclass(frozen=True)
class Tree:
    """The context comes first, then a branch for each query: its tokens, then answer digits."""

    depth: Int[np.ndarray, " pos"]
    sees: Bool[np.ndarray, "pos pos"]
    # The query that each position belongs to; -1 in the context.
    query: Int[np.ndarray, " pos"]
    # The positions that predict a digit, query by query.
    answer_positions: Int[np.ndarray, " answer"]

    @property
    def n_context(self) -> int:
        return int((self.query < 0).sum())


@dataclass(frozen=True)
class Prompts:
    tokens: Int[np.ndarray, "context pos"]
    tree: Tree


def ancestry(parents: Sequence[int]) -> Bool[np.ndarray, "pos pos"]:
    """What each position sees: itself and its ancestors. A root's parent is -1."""
    sees = np.eye(len(parents), dtype=bool)
    for position, parent in enumerate(parents):
        if parent >= 0:
            sees[position] |= sees[parent]
    return sees


@lru_cache(maxsize=32)
def grow_tree(
    context_length: int, n_queries: int, query_length: int, digit_parents: tuple[int, ...]
) -> Tree:
    """Each digit follows the digit in `digit_parents`, or the query if that is -1."""
    within = np.array([*range(-1, query_length - 1), *(query_length + p for p in digit_parents)])
    starts = context_length + len(within) * np.arange(n_queries)[:, None]
    branches = np.where(within < 0, context_length - 1, starts + within)
    sees = ancestry([*range(-1, context_length - 1), *branches.ravel()])
    return Tree(
        depth=sees.sum(1) - 1,
        sees=sees,
        query=np.r_[np.full(context_length, -1), np.arange(n_queries).repeat(len(within))],
        answer_positions=(starts + np.arange(query_length - 1, len(within))).ravel(),
    )
