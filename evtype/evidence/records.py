"""Records and queries as numbers, before any token exists."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from jaxtyping import Bool, Float, Int

from evtype.worlds import PASSIVE


class PerContext:
    """Indexing a batch picks contexts from every field."""

    def __getitem__(self, index: slice | np.ndarray | list[int]) -> Self:
        return type(self)(**{k: v if v is None else v[index] for k, v in vars(self).items()})


@dataclass(frozen=True, kw_only=True)
class Spare(PerContext):
    """Further draws that go with each context, so that every edit can be a pure function."""

    passive: Float[np.ndarray, "context extra variable"]
    # The same interventions again, at fresh values.
    repeats: Float[np.ndarray, "context record variable"]
    # The same kinds of record from another world.
    foreign: Float[np.ndarray, "context record variable"]
    # Sort keys for scrambling.
    keys: Float[np.ndarray, "context record variable"]


@dataclass(frozen=True, kw_only=True)
class Evidence(PerContext):
    """A batch of contexts with equally many records of each kind. Columns are in name order."""

    values: Float[np.ndarray, "context record variable"]
    # The column that was set, or PASSIVE.
    target: Int[np.ndarray, "context record"]
    # Follows a record through edits, which tells whether two contexts line up.
    record_id: Int[np.ndarray, "context record"]
    names: Int[np.ndarray, "context variable"]
    # The column that queries set, and the one that scoring asks for.
    cause: Int[np.ndarray, " context"]
    outcome: Int[np.ndarray, " context"]
    spare: Spare | None = None
    # What this evidence was before a condition was applied to it.
    original: "Evidence | None" = None

    def __len__(self) -> int:
        return len(self.values)

    @property
    def is_passive(self) -> Bool[np.ndarray, "context record"]:
        return self.target == PASSIVE

    @property
    def n_passive(self) -> int:
        return int(self.is_passive[0].sum())

    @property
    def n_probes(self) -> int:
        return self.target.shape[1] - self.n_passive

    def column(self, index: Int[np.ndarray, " context"]) -> Float[np.ndarray, "context record"]:
        return np.take_along_axis(self.values, index[:, None, None], 2)[..., 0]

    def reorder(self, order: Int[np.ndarray, "context new_record"]) -> "Evidence":
        """Keep the records at these places, in this order."""
        at = np.arange(len(self))[:, None], order
        return replace(
            self, values=self.values[at], target=self.target[at], record_id=self.record_id[at]
        )


@dataclass(frozen=True, kw_only=True)
class Queries(PerContext):
    """Each asks for the column `outcome` when the cause is set to, or seen at, `value`."""

    value: Float[np.ndarray, "context query"]
    outcome: Int[np.ndarray, "context query"]
    seen: Bool[np.ndarray, "context query"]

    @staticmethod
    def do(
        value: Float[np.ndarray, "context query"], outcome: Int[np.ndarray, " context"]
    ) -> "Queries":
        asked = np.broadcast_to(outcome[:, None], value.shape)
        return Queries(value=value, outcome=asked, seen=np.zeros(value.shape, dtype=bool))


def snap(values: Float[np.ndarray, "..."], resolution: float) -> Float[np.ndarray, "..."]:
    return np.rint(values / resolution) * resolution
