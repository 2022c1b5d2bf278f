"""A battery of binary models, such as CLadder's, for the same scorer."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float, Int

from evtype.evidence import Evidence, EvidenceConfig, Queries
from evtype.scoring.battery import CONTEXTS_PER_CASE
from evtype.scoring.case import Case
from evtype.worlds import PASSIVE, Curves
from evtype.worlds.binary import BinaryModel
from evtype.worlds.draws import generator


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

    def cases(self) -> Iterator[Case]:
        by_size = defaultdict(list)
        for number, model in self.models.items():
            by_size[len(model.visible)].append(number)
        step = max(1, CONTEXTS_PER_CASE // self.n_rep)
        for group in by_size.values():
            for start in range(0, len(group), step):
                yield self._case(group[start : start + step])

    def _case(self, ids: list[int]) -> Case:
        models, grid = [self.models[number] for number in ids], np.array(self.levels)
        bits, target, cause, outcome = map(np.concatenate, zip(*map(self._draw, ids), strict=True))
        n_contexts, n_records, n_variables = bits.shape
        evidence = Evidence(
            values=grid[bits],
            target=target,
            record_id=np.tile(np.arange(n_records), (n_contexts, 1)),
            names=np.tile(np.arange(n_variables), (n_contexts, 1)),
            cause=cause,
            outcome=outcome,
        )
        queries = Queries.do(np.tile(grid, (n_contexts, 1)), outcome)
        curves = [model.curves() for model in models]

        def in_levels(chances: list[np.ndarray]) -> Float[np.ndarray, "world value"]:
            return grid[0] + np.concatenate(chances) * (grid[1] - grid[0])

        truth = Curves(in_levels([c.done for c in curves]), in_levels([c.seen for c in curves]))
        corr = np.array([model.correlation for model in models])
        return Case(np.array(ids), evidence, queries, grid, truth, corr, [m.hash for m in models])

    def _draw(self, number: int) -> tuple[Int[np.ndarray, "context ..."], ...]:
        """One model's records as bits, their targets, and its cause and outcome columns."""
        model, config = self.models[number], self.evidence
        rng = generator("test", self.seed, number, "evidence")
        columns = [str(name) for name in rng.permutation(model.visible)]
        cause, outcome = (
            np.full(self.n_rep, columns.index(n)) for n in (model.cause, model.outcome)
        )
        shape = (self.n_rep, config.n_records)
        target = rng.integers(len(columns), size=shape) if config.type == "int" else cause[:, None]
        target = np.where(np.arange(config.n_records) < config.n_passive, PASSIVE, target)
        if config.shuffle:
            target = rng.permuted(target, axis=1)
        # PASSIVE is -1, so it picks the last row.
        settings = [[{name: bit} for bit in (0, 1)] for name in columns] + [[{}, {}]]
        cumulative = np.array([[model.joint(do) for do in pair] for pair in settings]).cumsum(-1)
        chosen = cumulative[target, rng.integers(2, size=shape)]
        state = (chosen <= rng.random((*shape, 1)) * chosen[..., -1:]).sum(-1)
        return model.states(columns)[state], target, cause, outcome
