"""Small causal models of binary variables, solved by listing every state."""

import hashlib
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from graphlib import TopologicalSorter

import numpy as np
import scipy
from jaxtyping import Bool, Float, Int

from evtype.worlds.draws import Draws
from evtype.worlds.model import Worlds
from evtype.worlds.naming import name_nodes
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

    @cached_property
    def order(self) -> list[str]:
        return [*TopologicalSorter({n: p for n, (p, _) in self.tables.items()}).static_order()]

    @property
    def is_shown(self) -> tuple[bool, ...]:
        return tuple(name not in self.hidden for name in self.order)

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


@dataclass(frozen=True, kw_only=True)
class TableWorlds(Worlds):
    """Parents weigh powers of two, so that their sum is a place in the node's table."""

    # A node is 1 where its noise is below this.
    threshold: Float[np.ndarray, "world node place"]

    def respond(
        self,
        node: int,
        values: Float[np.ndarray, "world node sample"],
        drive: Float[np.ndarray, "#world #sample"],
        passive: Bool[np.ndarray, "#world sample"],
    ) -> Float[np.ndarray, "world sample"]:
        return values[:, node] < np.take_along_axis(self.threshold[:, node], drive.astype(int), 1)


def as_worlds(models: Sequence[BinaryModel], draws: Draws) -> TableWorlds:
    """The models must have the same `is_shown`."""
    shape = (len(models), len(models[0].tables))
    weight, chance = np.zeros((*shape, shape[1], 1)), np.zeros((*shape, 2 ** (shape[1] - 1)))
    for world, model in enumerate(models):
        for node, (parents, table) in enumerate(map(model.tables.__getitem__, model.order)):
            chance[world, node, : table.size] = table.ravel()
            for power, parent in enumerate(reversed(parents)):
                weight[world, node, model.order.index(parent)] += 2**power
    cause, outcome = np.array(
        [[m.order.index(m.cause), m.order.index(m.outcome)] for m in models]
    ).T
    return TableWorlds(
        mechanisms=("linear",),
        weight=weight,
        intercept=np.zeros(shape),
        noise_sd=np.ones(shape),
        binary=True,
        threshold=scipy.special.ndtri(chance),
        **name_nodes(draws, np.flatnonzero(models[0].is_shown), cause, outcome, None),
    )
