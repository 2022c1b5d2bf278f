"""What each row of a prompt is, and sets of rows chosen by meaning."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce

import numpy as np
from jaxtyping import Bool, Int

from evtype.errors import EvtypeError
from evtype.evidence import Evidence, Queries
from evtype.evidence.records import PerContext
from evtype.lm.prompts import Tree, cell_order
from evtype.lm.tokenizer import Format
from evtype.worlds import NAMES

BOS_ROW, OBS_ROW, PROBE_ROW, QUERY_ROW = range(4)
NO_ROLE, TAG, NAME, NUMBER = range(4)
NOTHING = -1
SLOTS_PER_RECORD = 2**22


@dataclass(frozen=True)
class Layout(PerContext):
    part: Int[np.ndarray, "context pos"]
    role: Int[np.ndarray, "context pos"]
    # The record's place in the context, and the name of the cell's variable; else NOTHING.
    record: Int[np.ndarray, "context pos"]
    variable: Int[np.ndarray, "context pos"]
    predicts: Bool[np.ndarray, "context pos"]
    cause: Int[np.ndarray, "context pos"]
    outcome: Int[np.ndarray, "context pos"]
    # Which token of which record this is. It stays the same wherever a condition moves the token.
    slot: Int[np.ndarray, "context pos"]

    def at(self, positions: Int[np.ndarray, "context new_pos"]) -> "Layout":
        return Layout(*(np.take_along_axis(each, positions, 1) for each in vars(self).values()))

    def select(self, rows: str) -> Bool[np.ndarray, "context pos"]:
        """Terms joined by `.` must all hold, and `+` joins sets: `obs.numbers+query`."""
        sets = [
            reduce(np.logical_and, [term(self) for term in terms]) for terms in parse_rows(rows)
        ]
        mask = np.broadcast_to(reduce(np.logical_or, sets), self.part.shape)
        if not mask.any(1).all():
            present = [
                name for name, term in TERMS.items() if np.atleast_2d(term(self)).any(1).all()
            ]
            shared = reduce(np.intersect1d, self.variable)
            present += [f"record_{n}" for n in range(self.record.max() + 1)]
            present += [f"variable_{NAMES[name]}" for name in shared if name != NOTHING]
            raise EvtypeError(
                f"The row set {rows!r} is empty in these prompts. They have: {', '.join(present)}."
            )
        return mask


Term = Callable[[Layout], np.ndarray]
TERMS: dict[str, Term] = {
    "all": lambda at: at.part >= 0,
    "context": lambda at: at.part != QUERY_ROW,
    "bos": lambda at: at.part == BOS_ROW,
    "obs": lambda at: at.part == OBS_ROW,
    "passive": lambda at: at.part == OBS_ROW,
    "probe": lambda at: at.part == PROBE_ROW,
    "query": lambda at: at.part == QUERY_ROW,
    "last": lambda at: at.predicts,
    "tags": lambda at: at.role == TAG,
    "names": lambda at: at.role == NAME,
    "numbers": lambda at: at.role == NUMBER,
    "cause": lambda at: at.variable == at.cause,
    "outcome": lambda at: at.variable == at.outcome,
    "others": lambda at: (
        (at.variable >= 0) & (at.variable != at.cause) & (at.variable != at.outcome)
    ),
}


def parse_rows(rows: str) -> list[list[Term]]:
    return [[_term(name.strip().lower()) for name in each.split(".")] for each in rows.split("+")]


def _term(name: str) -> Term:
    if name in TERMS:
        return TERMS[name]
    if record := re.fullmatch(r"record_([0-9]{1,4})", name):
        return lambda at: at.record == int(record[1])
    if variable := re.fullmatch(f"variable_([{NAMES}])", name):
        return lambda at: at.variable == NAMES.index(variable[1])
    raise EvtypeError(
        f"Unknown rows {name!r}; choose from: {', '.join(TERMS)}, record_0 and up, variable_a and "
        "up. Join them with . for both, or + for either."
    )


def lay_out(evidence: Evidence, queries: Queries, form: Format, tree: Tree) -> Layout:
    n_contexts, n_records, n_variables = evidence.values.shape
    n_queries = queries.value.shape[1]
    cell = [NAME] + [NUMBER] * form.digits
    record_roles = [TAG, *cell * n_variables]
    n_digit_rows = len(tree.answer_rows) // n_queries - 1
    query_roles = [TAG, *cell, NAME] + [NUMBER] * n_digit_rows

    def rows(bos: int, in_records: np.ndarray, in_queries: np.ndarray | int) -> np.ndarray:
        records = np.broadcast_to(in_records, (n_contexts, n_records, len(record_roles)))
        branches = np.broadcast_to(in_queries, (n_contexts, n_queries, len(query_roles)))
        first = np.full((n_contexts, 1), bos)
        return np.hstack([first, records.reshape(n_contexts, -1), branches.reshape(n_contexts, -1)])

    def name_of(column: np.ndarray) -> np.ndarray:
        return np.take_along_axis(evidence.names, column.reshape(n_contexts, -1), 1)

    cells = np.take_along_axis(evidence.names[:, None], cell_order(evidence, form), 2)
    cause = name_of(evidence.cause)
    asked = name_of(queries.outcome)[..., None].repeat(len(query_roles), 2)
    asked[..., 0], asked[..., 1 : 1 + len(cell)] = NOTHING, cause[..., None]
    variable = rows(NOTHING, np.insert(cells.repeat(len(cell), 2), 0, NOTHING, 2), asked)
    in_record = np.insert(
        (cells[..., None] * len(cell) + np.arange(len(cell))).reshape(
            *cells.shape[:2], -1 if n_records else 0
        )
        + 1,
        0,
        0,
        2,
    )
    ids = evidence.record_id
    copy = np.tril(ids[:, :, None] == ids[:, None], -1).sum(2)
    record = 2**20 + ids * 2**8 + copy
    in_queries = np.arange(n_queries * len(query_roles)).reshape(n_queries, -1) + SLOTS_PER_RECORD
    return Layout(
        part=rows(BOS_ROW, np.where(evidence.is_passive, OBS_ROW, PROBE_ROW)[..., None], QUERY_ROW),
        role=rows(NO_ROLE, np.array(record_roles), np.array(query_roles)),
        record=rows(NOTHING, np.arange(n_records)[:, None], NOTHING),
        variable=variable,
        predicts=np.broadcast_to(
            np.isin(np.arange(len(tree.position)), tree.answer_rows), variable.shape
        ),
        cause=np.broadcast_to(cause, variable.shape),
        outcome=np.broadcast_to(name_of(evidence.outcome), variable.shape),
        slot=rows(0, record[..., None] * SLOTS_PER_RECORD + in_record, in_queries),
    )
