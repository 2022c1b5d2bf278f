"""Some worlds of one size, ready to be read and scored."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np
from jaxtyping import Float, Int

from evtype.evidence import Evidence, Queries
from evtype.evidence.records import PerQuery
from evtype.worlds import Curves

NO_EFFECT = 1e-9


@dataclass(frozen=True)
class EvalBatch:
    """Contexts lie one world after another, and their queries run through the grid."""

    ids: Int[np.ndarray, " world"]
    evidence: Evidence
    queries: Queries
    grid: Float[np.ndarray, " value"]
    truth: Curves
    corr: Float[np.ndarray, " world"]
    hashes: list[str]

    @cached_property
    def slope_true(self) -> Float[np.ndarray, " world"]:
        slope = self.slope(self.truth.done)
        return np.where(np.abs(slope) < NO_EFFECT, 0.0, slope)

    def curve(self, answers: PerQuery) -> Float[np.ndarray, "world value"]:
        """Average each world's well-formed answers over its contexts."""
        per_world = answers.reshape(len(self.ids), -1, len(self.grid))
        with np.errstate(invalid="ignore"):
            return np.nansum(per_world, 1) / (~np.isnan(per_world)).sum(1)

    def squared_error(self, answers: PerQuery) -> Float[np.ndarray, " world"]:
        """Of single answers against the true mean, so that averaging contexts hides no noise."""
        truth = np.tile(self.truth.done, answers.size // self.truth.done.size)
        return self.curve((answers.reshape(truth.shape) - truth) ** 2).mean(1)

    def slope(self, curve: Float[np.ndarray, "world value"]) -> Float[np.ndarray, " world"]:
        centred = self.grid - self.grid.mean()
        return curve @ centred / (centred @ centred)


class EvalBatches(Protocol):
    """What the scorer needs of a battery."""

    @property
    def n_worlds(self) -> int: ...
    def batches(self) -> Iterator[EvalBatch]: ...
