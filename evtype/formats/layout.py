"""What each position of a prompt is, and row sets: positions chosen by what they mean."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce

import numpy as np
from jaxtyping import Bool, Int

from evtype.errors import EvtypeError
from evtype.evidence.records import KINDS
from evtype.worlds.model import NAMES, PerContext

NOTHING, OPENING, QUERY = -1, -2, -3
TAG, NAME, NUMBER = range(3)
SLOTS_PER_RECORD = 2**22


@dataclass(frozen=True)
class Layout(PerContext):
    part: Int[np.ndarray, "context pos"]  # OPENING, QUERY, or the number of the record's kind.
    role: Int[np.ndarray, "context pos"]
    # The record's place in the context, and the name of the cell's variable; else NOTHING.
    record: Int[np.ndarray, "context pos"]
    variable: Int[np.ndarray, "context pos"]
    predicts: Bool[np.ndarray, "context pos"]
    cause: Int[np.ndarray, "context pos"]
    outcome: Int[np.ndarray, "context pos"]
    # Which token of which record this is. It stays the same wherever a condition moves the token.
    slot: Int[np.ndarray, "context pos"]

    def at(self, positions: Int[np.ndarray, "context new_pos"]) -> Layout:
        return Layout(*(np.take_along_axis(each, positions, 1) for each in vars(self).values()))

    def select(self, rows: str) -> Bool[np.ndarray, "context pos"]:
        """Terms joined by `.` must all hold, and `+` joins sets: `obs.numbers+query`."""
        sets = [reduce(np.logical_and, [t(self) for t in terms]) for terms in parse_rows(rows)]
        mask = reduce(np.logical_or, sets) & (self.part != NOTHING)
        if not mask.any(1).all():
            present = [name for name, term in TERMS.items() if term(self).any(1).all()]
            shared = reduce(np.intersect1d, self.variable)
            present += [f"record_{n}" for n in range(self.record.max() + 1)]
            present += [f"variable_{NAMES[name]}" for name in shared if name != NOTHING]
            raise EvtypeError(
                f"The row set {rows!r} is empty in these prompts. They have: {', '.join(present)}."
            )
        return mask


Term = Callable[[Layout], np.ndarray]


def _is(field: str, value: int) -> Term:
    return lambda at: getattr(at, field) == value


TERMS: dict[str, Term] = {
    "all": lambda at: at.part != NOTHING,
    "context": lambda at: at.part != QUERY,
    "bos": _is("part", OPENING),
    **{name: _is("part", n) for n, kind in enumerate(KINDS.values()) for name in kind.row_sets},
    "query": _is("part", QUERY),
    "last": lambda at: at.predicts,
    "tags": _is("role", TAG),
    "names": _is("role", NAME),
    "numbers": _is("role", NUMBER),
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
        return _is("record", int(record[1]))
    if variable := re.fullmatch(f"variable_([{NAMES}])", name):
        return _is("variable", NAMES.index(variable[1]))
    raise EvtypeError(
        f"Unknown rows {name!r}; choose from: {', '.join(TERMS)}, record_0 and up, variable_a and "
        "up. Join them with . for both, or + for either."
    )
