"""Small causal models of binary variables, solved by listing every state."""

import hashlib
import itertools
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float, Int

from evtype.worlds.truth import Curves


@dataclass(frozen=True)
class BinaryModel:
    # For each variable: its parents, and P(variable = 1) with an axis for each of them.
    tables: Mapping[str, tuple[tuple[str, ...], Float[np.ndarray, "..."]]]
    cause: str
    outcome: str
    hidden: frozenset[str] = frozenset()

    @property
    def visible(self) -> list[str]:
        return [name for name in self.tables if name not in self.hidden]

    def states(self, names: list[str]) -> Int[np.ndarray, "state name"]:
        every = np.array(list(itertools.product((0, 1), repeat=len(self.tables))))
        return every[:, [list(self.tables).index(name) for name in names]]

    def joint(self, do: Mapping[str, int] | None = None) -> Float[np.ndarray, " state"]:
        """The probability of each state when the variables in `do` are set."""
        values = dict(zip(self.tables, self.states(list(self.tables)).T, strict=True))
        probability = np.ones(2 ** len(self.tables))
        for name, (parents, table) in self.tables.items():
            one = (do or {}).get(name, table[tuple(values[parent] for parent in parents)])
            probability *= np.where(values[name], one, 1 - one)
        return probability

    def curves(self) -> Curves:
        """P(Y = 1) at X = 0 and 1. `seen` is NaN at a value that X never takes."""
        x, y = self.states([self.cause, self.outcome]).T
        given = np.stack([self.joint() * (x == value) for value in (0, 1)])
        with np.errstate(invalid="ignore"):
            seen = given @ y / given.sum(1)
        return Curves(np.array([[self.joint({self.cause: v}) @ y for v in (0, 1)]]), seen[None])

    @property
    def ate(self) -> float:
        return float(np.diff(self.curves().done[0])[0])

    @property
    def association(self) -> float:
        return float(np.diff(self.curves().seen[0])[0])

    @property
    def correlation(self) -> float:
        pair = self.states([self.cause, self.outcome]).T
        (xx, xy), (_, yy) = np.cov(pair, aweights=self.joint(), ddof=0)
        return float(xy / max(np.sqrt(xx * yy), 1e-12))

    @property
    def hash(self) -> str:
        tables = sorted((name, parents, t.tolist()) for name, (parents, t) in self.tables.items())
        text = repr((tables, self.cause, self.outcome, sorted(self.hidden)))
        return "w" + hashlib.sha256(text.encode()).hexdigest()[:11]
