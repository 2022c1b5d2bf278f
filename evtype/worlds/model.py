"""A batch of structural causal models held as arrays, and the one function that samples them."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import numpy as np
from jaxtyping import Bool, Float, Int

from evtype.errors import EvtypeError

NAMES = "abcdefghijklmnop"
LARGEST = 1e60  # So that sums of products of values stay finite.
PASSIVE = -1  # The target of a record in which nothing was set.

Mechanism = Literal["linear", "tanh", "sin", "relu", "square"]
MECHANISMS: dict[Mechanism, Callable[[np.ndarray], np.ndarray]] = {
    "linear": lambda x: x,
    "tanh": np.tanh,
    "sin": np.sin,
    "relu": lambda x: np.maximum(x, 0),
    "square": np.square,
}


class PerContext:
    """Indexing a batch picks contexts from every field."""

    def __getitem__(self, index: int | slice | np.ndarray | list[int]) -> Self:
        return type(self)(**{k: v if v is None else v[index] for k, v in vars(self).items()})


@dataclass(frozen=True, kw_only=True)
class Worlds:
    """Each node is `intercept + Σ weight · mechanism(parent) + noise_sd · N(0, 1)`.

    Nodes are in causal order. Records show only the nodes in `columns`, in the order of their
    names, so that a record gives away neither hidden nodes nor the causal order.
    """

    mechanisms: tuple[Mechanism, ...]
    weight: Float[np.ndarray, "world node parent mechanism"]
    intercept: Float[np.ndarray, "world node"]
    noise_sd: Float[np.ndarray, "world node"]
    columns: Int[np.ndarray, "world variable"]
    names: Int[np.ndarray, "world variable"]
    # The columns of the pair X → Y that the world is scored on.
    cause: Int[np.ndarray, " world"]
    outcome: Int[np.ndarray, " world"]
    # Each node is then 1 where that sum is positive, and otherwise 0.
    binary: bool = False

    def __len__(self) -> int:
        return len(self.weight)

    def __getitem__(self, index: slice | np.ndarray | list[int]) -> Worlds:
        return replace(self, **{name: array[index] for name, array in self._arrays().items()})

    def _arrays(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if isinstance(value, np.ndarray)}

    @property
    def n_nodes(self) -> int:
        return self.weight.shape[1]

    @property
    def n_variables(self) -> int:
        return self.columns.shape[1]

    def nodes(self, column: Int[np.ndarray, "world sample"]) -> Int[np.ndarray, "world sample"]:
        """The node behind each column; PASSIVE stays PASSIVE."""
        return np.where(column == PASSIVE, PASSIVE, np.take_along_axis(self.columns, column, 1))

    def respond(
        self,
        node: int,
        values: Float[np.ndarray, "world node sample"],
        drive: Float[np.ndarray, "#world #sample"],
        passive: Bool[np.ndarray, "#world sample"],
    ) -> Float[np.ndarray, "world sample"]:
        """A node's value from its parents' weighted sum. `values` holds its own noise so far."""
        total = values[:, node] + drive
        return total > 0 if self.binary else total

    def hashes(self) -> list[str]:
        """A fingerprint of each world, to check that two tables are about the same ones."""
        flat = np.hstack([array.reshape(len(self), -1) for array in self._arrays().values()])
        # Single precision, and +0 for -0, keep the last bits of a platform's arithmetic out of it.
        rows = (flat + 0.0).astype("<f4")
        return ["w" + hashlib.sha256(row.tobytes()).hexdigest()[:11] for row in rows]


@np.errstate(over="ignore", invalid="ignore")
def simulate(
    worlds: Worlds,
    noise: Float[np.ndarray, "#world node sample"],
    target: Int[np.ndarray, "world #sample"] | None = None,
    value: Float[np.ndarray, "#world #sample"] | float | Callable[[np.ndarray], np.ndarray] = 0.0,
) -> Float[np.ndarray, "world node sample"]:
    """Every node's value, given its standard normal noise, under do(column `target` = `value`).

    `value` may be a function of the values that the node would have taken by itself.
    """
    n_worlds, n_nodes, n_samples = len(worlds), worlds.n_nodes, noise.shape[-1]
    set_node = PASSIVE if target is None else worlds.nodes(target)
    values = worlds.intercept[..., None] + worlds.noise_sd[..., None] * noise
    weight = worlds.weight.reshape(n_worlds, n_nodes, -1)
    width = len(worlds.mechanisms)
    features = np.empty((n_worlds, n_nodes * width, n_samples))
    zero, passive = np.zeros((1, 1)), np.full((1, n_samples), True) & (set_node == PASSIVE)
    for node in range(n_nodes):
        known = node * width
        has_parents = weight[:, node].any()
        drive = (weight[:, node, None, :known] @ features[:, :known])[:, 0] if has_parents else zero
        values[:, node] = worlds.respond(node, values, drive, passive)
        if np.any(is_set := set_node == node):
            set_to = value(values[:, node]) if callable(value) else value
            np.copyto(values[:, node], set_to, where=is_set)
        for offset, mechanism in enumerate(worlds.mechanisms):
            is_read = weight[:, :, known + offset].any()
            features[:, known + offset] = MECHANISMS[mechanism](values[:, node]) if is_read else 0
    if not -LARGEST < values.min(initial=0) <= values.max(initial=0) < LARGEST:
        raise EvtypeError("The worlds' values overflow; use smaller weights, or fewer squares.")
    return values


def pick(
    worlds: Worlds,
    values: Float[np.ndarray, "world node sample"],
    column: Int[np.ndarray, "world #sample"],
) -> Float[np.ndarray, "world sample"]:
    nodes = worlds.nodes(column)
    if nodes.shape[1] == 1:  # Whole rows are much quicker to take than single numbers.
        return values[np.arange(len(worlds)), nodes[:, 0]]
    return np.take_along_axis(values, nodes[:, None], 1)[:, 0]


def log_likelihood(
    worlds: Worlds,
    values: Float[np.ndarray, "world node sample"],
    x: Float[np.ndarray, "#world #value #sample"],
) -> Float[np.ndarray, "world value sample"]:
    """How well each sample's parents explain the cause being `x`, up to a constant.

    Weighting samples drawn under do(X = x) by this turns them into samples given X = x.
    """
    at = np.arange(len(worlds)), worlds.nodes(worlds.cause[:, None])[:, 0]
    expected = worlds.intercept[at][:, None, None].repeat(values.shape[2], 2)
    for index, name in enumerate(worlds.mechanisms):
        if (weight := worlds.weight[at][:, None, :, index]).any():
            expected = expected + weight @ MECHANISMS[name](values)
    # A node without noise has no density; a narrow one picks the samples that come nearest.
    sd = np.maximum(worlds.noise_sd[at], 1e-3)[:, None, None]
    return -0.5 * ((x - expected) / sd) ** 2


def ancestral(worlds: Worlds) -> Worlds:
    """Only the pair and its ancestors, which alone decide what is true of it. Columns are X, Y.

    Worlds with fewer ancestors than others keep some further nodes, which nothing reads.
    """
    every = np.arange(len(worlds))[:, None]
    pair = worlds.nodes(np.stack([worlds.cause, worlds.outcome], 1))
    needed = np.zeros(worlds.noise_sd.shape, dtype=bool)
    needed[every, pair] = True
    for node in reversed(range(worlds.n_nodes)):
        needed |= needed[:, node, None] & worlds.weight[:, node].any(-1)
    kept = (~needed).argsort(axis=1, kind="stable")[:, : needed.sum(1).max()]
    return Worlds(
        mechanisms=worlds.mechanisms,
        weight=worlds.weight[every[..., None], kept[..., None], kept[:, None]],
        intercept=worlds.intercept[every, kept],
        noise_sd=worlds.noise_sd[every, kept],
        columns=(needed.cumsum(1) - 1)[every, pair],
        names=worlds.names[:, :2],
        cause=np.zeros_like(worlds.cause),
        outcome=np.ones_like(worlds.outcome),
        binary=worlds.binary,
    )
