"""A battery of binary models, such as CLadder's, for the same scorer."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from jaxtyping import Float

from evtype.evidence import EvidenceConfig, Queries, draw_evidence
from evtype.scoring.batch import EvalBatch
from evtype.scoring.battery import in_batches
from evtype.scoring.readers import LeastSquares
from evtype.worlds import Curves, world_draws
from evtype.worlds.binary import BinaryModel, as_worlds

Suite = Literal["confounding", "families"]
LEVELS = {"zero_one": (0.0, 1.0), "plus_minus": (-1.0, 1.0)}
# The difference between the mean outcomes of the probes at each value of X.
IDEAL = LeastSquares("probes", intercept=True)


@dataclass(frozen=True, kw_only=True)
class BinaryBattery:
    """Every variable is written as one of `levels`, so that the true slope is the ATE."""

    models: Mapping[int, BinaryModel]
    evidence: EvidenceConfig
    levels: tuple[float, float] = (0.0, 1.0)
    n_rep: int = 8
    seed: int = 0

    @property
    def n_worlds(self) -> int:
        return len(self.models)

    def batches(self) -> Iterator[EvalBatch]:
        alike = defaultdict(list)
        for number, model in self.models.items():
            alike[model.is_shown].append(number)
        for ids in in_batches(alike.values(), self.n_rep):
            yield self._batch(ids)

    def _batch(self, ids: list[int]) -> EvalBatch:
        models, grid = [self.models[number] for number in ids], np.array(self.levels)
        draws = world_draws("test", self.seed, ids, "evidence")
        bits = draw_evidence(as_worlds(models, draws), self.evidence, 1, draws, self.n_rep)
        evidence = replace(bits, values=grid[bits.values.astype(int)])
        queries = Queries.do(np.tile(grid, (len(evidence), 1)), evidence.outcome)
        curves = [model.curves() for model in models]

        def in_levels(chances: list[np.ndarray]) -> Float[np.ndarray, "world value"]:
            return grid[0] + np.concatenate(chances) * (grid[1] - grid[0])

        truth = Curves(in_levels([c.done for c in curves]), in_levels([c.seen for c in curves]))
        corr = np.array([model.correlation for model in models])
        return EvalBatch(
            np.array(ids), evidence, queries, grid, truth, corr, [m.hash for m in models]
        )
