"""What a reader is, and the least-squares readers that a model is compared with."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Literal

import numpy as np
from jaxtyping import Float, Int

from evtype.evidence import Evidence, Queries


@dataclass(frozen=True)
class Answers:
    value: Float[np.ndarray, "context query"]  # NaN where there is no well-formed answer.
    well_formed: Float[np.ndarray, "context query"]
    n_clipped: Int[np.ndarray, " context"]  # Values that did not fit the reader's number range.

    @staticmethod
    def join(parts: Iterable["Answers"]) -> "Answers":
        columns = zip(*((p.value, p.well_formed, p.n_clipped) for p in parts), strict=True)
        return Answers(*map(np.concatenate, columns))


# A plain array of expected outcomes, "context query", will do as an answer.
Reader = Callable[[Evidence, Queries], Answers | np.ndarray]


@dataclass(frozen=True)
class LeastSquares:
    """A line through the origin, fitted in each context. With no usable record it answers 0."""

    records: Literal["probes", "passive", "pooled"]

    def __call__(self, evidence: Evidence, queries: Queries) -> Float[np.ndarray, "context query"]:
        used = {
            "probes": evidence.target == evidence.cause[:, None],
            "passive": evidence.is_passive,
            "pooled": True,
        }[self.records]
        x = evidence.column(evidence.cause) * used
        xy = np.einsum("cr,crv->cv", x, evidence.values)
        xx = (x * x).sum(1, keepdims=True)
        slopes = np.divide(xy, xx, out=np.zeros_like(xy), where=xx > 0)
        return np.asarray(np.take_along_axis(slopes, queries.outcome, 1) * queries.value)


LEAST_SQUARES = {
    "ls_probes": LeastSquares("probes"),
    "ls_passive": LeastSquares("passive"),
    "ls_pooled": LeastSquares("pooled"),
}
