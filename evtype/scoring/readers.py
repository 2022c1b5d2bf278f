"""What a reader is, and the least-squares readers that a model is compared with."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Literal

import numpy as np
from jaxtyping import Int

from evtype.evidence import Evidence, Queries
from evtype.evidence.records import PerQuery


@dataclass(frozen=True)
class Answers:
    value: PerQuery  # NaN where there is no well-formed answer.
    well_formed: PerQuery
    n_clipped: Int[np.ndarray, " context"]  # Values that did not fit the reader's number range.

    @staticmethod
    def join(parts: Iterable[Answers]) -> Answers:
        columns = zip(*((p.value, p.well_formed, p.n_clipped) for p in parts), strict=True)
        return Answers(*map(np.concatenate, columns))


# A plain array of expected outcomes, "context query", will do as an answer.
Reader = Callable[[Evidence, Queries], Answers | np.ndarray]


@dataclass(frozen=True)
class LeastSquares:
    """A baseline reader, which fits a line of the outcome on the cause in each context.

    Args:
        records: The records to fit: `probes` (experiments on the cause), `passive`, or `pooled` for
            all of them.
        intercept: Fit an intercept too. The reader then gives no answer unless it has two values of
            the cause. Otherwise the line goes through the origin, and is 0 with no usable record.

    Example:
        evtype.score_readers({"line": evtype.LeastSquares("probes")}, evtype.Battery(n_worlds=20))
    """

    records: Literal["probes", "passive", "pooled"]
    intercept: bool = False

    def __call__(self, evidence: Evidence, queries: Queries) -> PerQuery:
        used = {
            "probes": evidence.target == evidence.cause[:, None],
            "passive": evidence.is_passive,
            "pooled": np.ones(evidence.target.shape, dtype=bool),
        }[self.records]
        weight = self.intercept * used / np.maximum(used.sum(1, keepdims=True), 1)
        means = np.einsum("cr,crv->cv", weight, evidence.values)
        mean_x = np.take_along_axis(means, evidence.cause[:, None], 1)
        x = (evidence.column(evidence.cause) - mean_x) * used
        xy = np.einsum("cr,crv->cv", x, evidence.values)
        xx = (x * x).sum(1, keepdims=True)
        unknown = np.full(xy.shape, np.nan if self.intercept else 0.0)
        slopes = np.divide(xy, xx, out=unknown, where=xx > 1e-12)
        slope, mean_y = (np.take_along_axis(part, queries.outcome, 1) for part in (slopes, means))
        return mean_y + slope * (queries.value - mean_x)


LEAST_SQUARES = {
    "ls_probes": LeastSquares("probes"),
    "ls_passive": LeastSquares("passive"),
    "ls_pooled": LeastSquares("pooled"),
}
