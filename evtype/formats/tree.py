"""Many queries on one context, laid out as a tree in a single sequence."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from jaxtyping import Bool, Int


@dataclass(frozen=True)
class Tree:
    """The context comes first, then a branch for each query: its tokens, then answer digits."""

    parent: Int[np.ndarray, " pos"]  # -1 at the root.
    depth: Int[np.ndarray, " pos"]
    sees: Bool[np.ndarray, "pos pos"]
    # The query that each position belongs to; -1 in the context.
    query: Int[np.ndarray, " pos"]
    # The positions that predict a digit, query by query.
    answer_positions: Int[np.ndarray, " answer"]

    @property
    def n_context(self) -> int:
        return int((self.query < 0).sum())

    @property
    def latest_start(self) -> int:
        """A run from here on still has every branch, and every position that predicts."""
        return min(self.n_context, int(self.answer_positions[0]))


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
    return _tree(
        (*range(-1, context_length - 1), *branches.ravel()),
        (*[-1] * context_length, *np.arange(n_queries).repeat(len(within))),
        (*(starts + np.arange(query_length - 1, len(within))).ravel(),),
    )


@lru_cache(maxsize=64)
def _tree(parents: tuple[int, ...], query: tuple[int, ...], answers: tuple[int, ...]) -> Tree:
    sees = ancestry(parents)
    return Tree(np.array(parents), sees.sum(1) - 1, sees, np.array(query), np.array(answers))


def share_prefixes(prompts: Prompts, contexts_each: int = 1) -> Prompts:
    """Join each run of contexts into one tree, in which what they begin with alike stands once.

    Tokens are joined only if they are equal in every such run, so each path is still its prompt.
    """
    tree, tokens = prompts.tree, prompts.tokens.reshape(-1, contexts_each, len(prompts.tree.query))
    nodes: dict[tuple[int, bytes], int] = {}
    kept: list[tuple[int, int]] = []
    answers = []
    for context, columns in enumerate(np.ascontiguousarray(tokens.transpose(1, 2, 0))):
        own = {-1: -1}
        for position, parent in enumerate(tree.parent.tolist()):
            key = own[parent], columns[position].tobytes()
            if key not in nodes:
                nodes[key] = len(kept)
                kept.append((context, position))
            own[position] = nodes[key]
        answers += [own[position] for position in tree.answer_positions.tolist()]
    contexts, positions = np.array(kept).T
    joined = _tree(
        tuple(parent for parent, _ in nodes), (*tree.query[positions].tolist(),), (*answers,)
    )
    return Prompts(tokens[:, contexts, positions], joined)
