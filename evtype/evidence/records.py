"""Records and queries as numbers, before any token exists."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from evtype.errors import EvtypeError, require_one_of
from evtype.worlds.model import PASSIVE, PerContext

Values = Float[np.ndarray, "context record variable"]
PerQuery = Float[np.ndarray, "context query"]


class RecordKind(NamedTuple):
    has_target: bool  # Whether one variable of the record was set.
    row_sets: tuple[str, ...]  # The names by which patching chooses such records.


KINDS = {
    "passive": RecordKind(False, ("obs", "passive")),
    "experiment": RecordKind(True, ("probe",)),
}
KIND_NAMES, HAS_TARGET = np.array([*KINDS]), np.array([kind.has_target for kind in KINDS.values()])
PER_RECORD = ("values", "target", "kind", "record_id")


@dataclass(frozen=True, kw_only=True)
class Spare(PerContext):
    """Further draws that go with each context, so that every edit can be a pure function."""

    passive: Float[np.ndarray, "context extra variable"]
    # The same interventions again, at fresh values.
    repeats: Values
    # The same kinds of record from another world.
    foreign: Values
    # Sort keys for scrambling.
    keys: Values


@dataclass(frozen=True)
class LazySpare:
    """Spare records that are drawn only if an edit asks for them, as most edits do not."""

    draw: Callable[[], Spare]

    @cached_property
    def records(self) -> Spare:
        return self.draw()

    def __getitem__(self, contexts: Any) -> LazySpare:
        return LazySpare(partial(self._of, contexts))

    def _of(self, contexts: Any) -> Spare:
        return self.records[contexts]


@dataclass(frozen=True, kw_only=True)
class Evidence(PerContext):
    """A batch of contexts as numbers, which is what readers and edits are given.

    A context is some records of one world, and a record is one value of each variable. All contexts
    have equally many records of each kind. Indexing picks contexts, and `dataclasses.replace` makes
    an edited copy.

    Args:
        values: The numbers, by context, record and variable. Variables are in alphabetical order.
        target: For each record, the column of the variable that was set, or -1 if it is passive.
        kind: For each record, `passive` or `experiment`. If left out, it follows `target`.
        record_id: For each record, a number that stays with it through edits, so that patching can
            line up two contexts.
        names: For each column, its variable's name as a number: 0 is `a`, 1 is `b`, and so on.
        cause: For each context, the column that queries set.
        outcome: For each context, the column that scoring asks for.
        spare: Further records, which a `Battery` draws for the conditions that need them.
        original: What this evidence was before a condition was applied to it.

    Example:
        evidence = next(evtype.Battery(n_worlds=2).batches()).evidence
        evidence.values[0][evidence.is_passive[0]]  # The first context's passive records.
    """

    values: Values
    target: Int[np.ndarray, "context record"]
    # A name in KINDS. If only `target` is given or changed, the kind follows it.
    kind: Any = None
    record_id: Int[np.ndarray, "context record"]
    names: Int[np.ndarray, "context variable"]
    cause: Int[np.ndarray, " context"]
    outcome: Int[np.ndarray, " context"]
    spare: LazySpare | None = None
    original: Evidence | None = None
    # The kinds as they were last checked, which tells whether an edit changed them or the targets.
    _checked: Any = field(default=None, repr=False)

    def __post_init__(self) -> None:
        target, shape = np.asarray(self.target), np.shape(self.values)
        if len(shape) != 3 or {target.shape, np.shape(self.record_id)} != {shape[:2]}:
            raise EvtypeError(
                f"The values have shape {shape}, the targets {target.shape} and the record ids "
                f"{np.shape(self.record_id)}. They must agree; pick records with `reorder`."
            )
        if target.dtype.kind != "i" or ((target < PASSIVE) | (target >= shape[2])).any():
            raise EvtypeError(
                f"A record's target must be a whole number: -1 if it is passive, or else the "
                f"column that was set, from 0 to {shape[2] - 1}. These have {np.unique(target)}."
            )
        kind, implied = self.kind, np.where(target == PASSIVE, "passive", "experiment")
        may_follow = np.array_equal(kind, self._checked)
        if may_follow and np.shape(kind) != target.shape:
            kind = implied
        matches = np.asarray(kind, dtype=str)[..., None] == KIND_NAMES
        if not (is_known := matches.any(-1)).all():
            require_one_of("kind of record", str(np.asarray(kind)[~is_known][0]), KINDS)
        fits = is_known.shape == target.shape and (matches @ HAS_TARGET) == (target != PASSIVE)
        if not may_follow and not np.all(fits):
            raise EvtypeError(
                "Each record needs one kind, which fits its target: -1 for a passive record, and a "
                "column for an experiment. Change the targets too."
            )
        kind = np.where(fits, kind, implied)
        vars(self).update(kind=kind, _checked=kind.copy())

    @property
    def kind_number(self) -> Int[np.ndarray, "context record"]:
        """For each record, 0 if it is passive and 1 if it is an experiment."""
        return (self.kind[..., None] == KIND_NAMES).argmax(-1)

    def __len__(self) -> int:
        return len(self.values)

    @property
    def is_passive(self) -> Bool[np.ndarray, "context record"]:
        """For each record, whether no variable was set in it."""
        return self.target == PASSIVE

    @property
    def n_passive(self) -> int:
        """The number of passive records in a context."""
        return int(self.is_passive[0].sum())

    @property
    def n_probes(self) -> int:
        """The number of experiments in a context."""
        return self.target.shape[1] - self.n_passive

    def column(self, index: Int[np.ndarray, " context"]) -> Float[np.ndarray, "context record"]:
        """One variable's value in each record. `index` gives its column in each context.

        Example:
            x = evidence.column(evidence.cause)
        """
        return np.take_along_axis(self.values, index[:, None, None], 2)[..., 0]

    def reorder(self, order: Int[np.ndarray, "context new_record"]) -> Evidence:
        """Keep only some records. `order` lists their places, in the new order, for each context.

        Example:
            first_two_swapped = evidence.reorder(np.tile([1, 0], (len(evidence), 1)))
        """
        at = np.arange(len(self))[:, None], order
        return replace(self, **{name: getattr(self, name)[at] for name in PER_RECORD})


@dataclass(frozen=True, kw_only=True)
class Queries(PerContext):
    """The questions about a batch of contexts. Each field has the shape (context, query).

    Args:
        value: The value of the cause.
        outcome: The column of the variable whose value is asked for.
        seen: Whether the cause was only seen at that value. Otherwise it was set to it.

    Example:
        queries = next(evtype.Battery(n_worlds=2).batches()).queries
        queries.value[0]  # -1, -0.5, 0, 0.5 and 1.
    """

    value: PerQuery
    outcome: Int[np.ndarray, "context query"]
    seen: Bool[np.ndarray, "context query"]

    @staticmethod
    def do(value: PerQuery, outcome: Int[np.ndarray, " context"]) -> Queries:
        """Queries that set the cause to each `value`, and ask for one `outcome` in each context.

        Example:
            evtype.Queries.do(np.tile([-1.0, 1.0], (len(evidence), 1)), evidence.outcome)
        """
        asked = np.broadcast_to(outcome[:, None], value.shape)
        return Queries(value=value, outcome=asked, seen=np.zeros(value.shape, dtype=bool))

    def one_by_one(self, evidence: Evidence) -> tuple[Evidence, Queries]:
        """Give each query its own copy of its context in `evidence`.

        Example:
            contexts, single_queries = queries.one_by_one(evidence)
        """
        each = evidence[np.arange(len(evidence)).repeat(self.value.shape[1])]
        return each, Queries(**{name: array.reshape(-1, 1) for name, array in vars(self).items()})


def snap(values: Float[np.ndarray, "..."], resolution: float) -> Float[np.ndarray, "..."]:
    return np.rint(values / resolution) * resolution
