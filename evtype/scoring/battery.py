"""A battery: the worlds, contexts and queries on which readers are scored."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
from jaxtyping import Float, Int
from pydantic import Field

from evtype.evidence import Evidence, EvidenceConfig, Queries, draw_evidence, snap, with_spare
from evtype.settings import Seed, Settings
from evtype.worlds import Curves, Draws, Family, Source, Worlds, draw_size, true_curves, world_draws
from evtype.worlds.draws import Purpose

GRID = np.array([-1.0, -0.5, 0.0, 0.5, 1.0])
# Worlds are handled a few at a time, so that memory does not grow with the battery.
CONTEXTS_PER_CASE = 512
NO_EFFECT = 1e-9


@dataclass(frozen=True)
class Case:
    """Some worlds of one size, with their contexts one world after another."""

    ids: Int[np.ndarray, " world"]
    worlds: Worlds
    evidence: Evidence
    queries: Queries
    grid: Float[np.ndarray, " value"]

    @cached_property
    def truth(self) -> Curves:
        return true_curves(self.worlds, self.grid)

    @cached_property
    def slope_true(self) -> Float[np.ndarray, " world"]:
        slope = self.slope(self.truth.done)
        return np.where(np.abs(slope) < NO_EFFECT, 0.0, slope)

    def curve(
        self, answers: Float[np.ndarray, "context query"]
    ) -> Float[np.ndarray, "world value"]:
        """Average each world's well-formed answers over its contexts."""
        per_world = answers.reshape(len(self.ids), -1, len(self.grid))
        with np.errstate(invalid="ignore"):
            return np.asarray(np.nansum(per_world, 1) / (~np.isnan(per_world)).sum(1))

    def slope(self, curve: Float[np.ndarray, "world value"]) -> Float[np.ndarray, " world"]:
        # The grid is symmetric about 0, so least squares needs no centring.
        return np.asarray(curve @ self.grid / (self.grid @ self.grid))


class Battery(Settings):
    worlds: Source = Family()
    evidence: EvidenceConfig = EvidenceConfig()
    resolution: float = Field(default=0.5, gt=0, le=1)
    n_worlds: int = Field(default=200, ge=1, le=100_000)
    n_rep: int = Field(default=8, ge=1, le=1024)
    domain: Literal["validation", "test", "novel"] = "test"
    seed: Seed = 0
    # Fresh contexts for each queried value, instead of sharing them among the five.
    redraw: bool = False
    # Another number gives the same worlds with independent contexts.
    context_set: int = Field(default=0, ge=0, lt=2**32)

    @property
    def contexts_per_world(self) -> int:
        return self.n_rep * (len(GRID) if self.redraw else 1)

    def cases(self, ids: Sequence[int] | None = None) -> Iterator[Case]:
        """The worlds numbered `ids`, by default the first `n_worlds`."""
        by_size = defaultdict(list)
        for world in range(self.n_worlds) if ids is None else ids:
            by_size[draw_size(self.worlds, self.domain, self.seed, world)].append(world)
        step = max(1, CONTEXTS_PER_CASE // self.contexts_per_world)
        for size, group in by_size.items():
            for start in range(0, len(group), step):
                yield self._case(size, group[start : start + step])

    def _case(self, size: int, ids: list[int]) -> Case:
        def draws(purpose: Purpose, repeat: int = self.context_set) -> Draws:
            return world_draws(self.domain, self.seed, ids, purpose, repeat)

        worlds = self.worlds.sample(size, draws("world", 0))
        foreign = self.worlds.sample(size, draws("foreign"))
        evidence = draw_evidence(
            worlds, self.evidence, self.resolution, draws("evidence"), self.contexts_per_world
        )
        evidence = with_spare(evidence, worlds, foreign, self.resolution, draws("spare"))
        grid = snap(GRID, self.resolution)
        value = np.tile(grid, len(ids) * self.n_rep).reshape(len(evidence), -1)
        queries = Queries(
            value=value,
            outcome=np.broadcast_to(evidence.outcome[:, None], value.shape),
            seen=np.zeros(value.shape, dtype=bool),
        )
        return Case(np.array(ids), worlds, evidence, queries, grid)
