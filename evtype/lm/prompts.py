"""Write evidence and queries as token ids, and lay many queries on one context as a tree."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from jaxtyping import Bool, Int

from evtype.evidence import Evidence, Queries
from evtype.lm.tokenizer import ASK, BOS, DO, FIRST_NAME, OBS, SEE, Format


def cell_order(evidence: Evidence, form: Format) -> Int[np.ndarray, "context record cell"]:
    """The column that each cell shows: the one set, then the one queried, then in name order."""
    column = np.arange(evidence.values.shape[2])
    rank = np.where(column == evidence.target[..., None], -2, column)
    if form.order == "query_first":
        rank = np.where(column == evidence.cause[:, None, None], np.minimum(rank, -1), rank)
    return rank.argsort(2)


def context_tokens(evidence: Evidence, form: Format) -> Int[np.ndarray, "context pos"]:
    n_contexts, n_records, n_variables = evidence.values.shape
    order = cell_order(evidence, form)
    names = FIRST_NAME + np.take_along_axis(evidence.names[:, None], order, 2)
    numbers = form.write(np.take_along_axis(evidence.values, order, 2))
    cells = np.concatenate([names[..., None], numbers], 3)
    cells = cells.reshape(n_contexts, n_records, n_variables * (1 + form.digits))
    records = np.concatenate([np.where(evidence.is_passive, OBS, DO)[..., None], cells], 2)
    return np.hstack([np.full((n_contexts, 1), BOS), records.reshape(n_contexts, -1)])


def query_tokens(
    evidence: Evidence, queries: Queries, form: Format
) -> Int[np.ndarray, "context query pos"]:
    cause = np.broadcast_to(evidence.cause[:, None], queries.outcome.shape)
    cause_name, outcome_name = (
        FIRST_NAME + np.take_along_axis(evidence.names, column, 1)[..., None]
        for column in (cause, queries.outcome)
    )
    tag = np.where(queries.seen, SEE, ASK)[..., None]
    return np.concatenate([tag, cause_name, form.write(queries.value), outcome_name], 2)


@dataclass(frozen=True)
class Tree:
    """Rows are the context, then a branch for each query: its tokens, then answer digits."""

    position: Int[np.ndarray, " pos"]
    sees: Bool[np.ndarray, "pos pos"]
    # The query that each row belongs to; -1 in the context.
    query: Int[np.ndarray, " pos"]
    # The rows that predict a digit, query by query.
    answer_rows: Int[np.ndarray, " answer"]

    @property
    def n_context(self) -> int:
        return int((self.query < 0).sum())


def ancestry(parents: Sequence[int]) -> Bool[np.ndarray, "pos pos"]:
    """The rows that each row sees: itself and its ancestors. A root's parent is -1."""
    sees = np.eye(len(parents), dtype=bool)
    for row, parent in enumerate(parents):
        if parent >= 0:
            sees[row] |= sees[parent]
    return sees


@lru_cache(maxsize=32)
def grow_tree(
    context_length: int, n_queries: int, query_length: int, digit_parents: tuple[int, ...]
) -> Tree:
    """Each digit row follows the digit row in `digit_parents`, or the query if that is -1."""
    within = np.array([*range(-1, query_length - 1), *(query_length + p for p in digit_parents)])
    starts = context_length + len(within) * np.arange(n_queries)[:, None]
    branches = np.where(within < 0, context_length - 1, starts + within)
    parents = [*range(-1, context_length - 1), *branches.ravel()]
    sees = ancestry(parents)
    return Tree(
        position=sees.sum(1) - 1,
        sees=sees,
        query=np.r_[np.full(context_length, -1), np.arange(n_queries).repeat(len(within))],
        answer_rows=(starts + np.arange(query_length - 1, len(within))).ravel(),
    )


@dataclass(frozen=True)
class Prompts:
    tokens: Int[np.ndarray, "context pos"]
    tree: Tree


def write_prompts(
    evidence: Evidence,
    queries: Queries,
    form: Format,
    digits: Int[np.ndarray, "#context #query digit"],
    digit_parents: tuple[int, ...],
) -> Prompts:
    """Every context with its queries, each followed by the answer digits to condition on."""
    context, asked = context_tokens(evidence, form), query_tokens(evidence, queries, form)
    n_contexts, n_queries, query_length = asked.shape
    digits = np.broadcast_to(digits, (n_contexts, n_queries, len(digit_parents)))
    branches = np.concatenate([asked, digits], 2).reshape(n_contexts, -1)
    tree = grow_tree(context.shape[1], n_queries, query_length, digit_parents)
    return Prompts(np.hstack([context, branches]), tree)
