"""What training asks of each context, and the answers that it is taught."""

from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np
from jaxtyping import Float
from pydantic import AfterValidator, Field, NonNegativeFloat

from evtype.evidence.records import Evidence, PerQuery, Queries
from evtype.settings import Settings, ordered


class SampleConfig(Settings):
    queries: int = Field(default=8, ge=1, le=256)  # That share each context.
    draws: int = Field(default=32, ge=1, le=4096)  # Of each answer; the label is their histogram.
    # Contexts for each world. They share its passive records, and each probes another variable.
    causes: int = Field(default=1, ge=1, le=16)
    # Ask each queried value of every other variable, in place of one at random.
    every_outcome: bool = False
    # Queried values have sizes in this range, and signs that alternate. None is QUERY_RANGE.
    value_sizes: (
        Annotated[tuple[NonNegativeFloat, NonNegativeFloat], AfterValidator(ordered)] | None
    ) = None
    # Fitted labels come from a small network that was fitted to drawn ones; see models/labels.py.
    labels: Literal["drawn", "fitted"] = "drawn"
    # The weight of a next-token loss on the context, beside that on the answers.
    context_loss: NonNegativeFloat = 0.0

    @property
    def shares_prefixes(self) -> bool:
        return self.causes > 1 or self.every_outcome


@dataclass(frozen=True)
class Samples:
    """Contexts, their queries, and weighted draws of each answer. Draw 0 is an exact sample."""

    evidence: Evidence
    queries: Queries
    answers: Float[np.ndarray, "context query draw"]
    weights: Float[np.ndarray, "context query draw"]
    emphasis: PerQuery | None = None  # How much each query counts in the loss, if not all alike.
    contexts_each: int = 1  # A world's contexts lie side by side.

    @property
    def mean_answers(self) -> PerQuery:
        return (self.answers * self.weights).sum(-1)
