"""A battery: the worlds, contexts and queries on which readers are scored."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

import numpy as np
from pydantic import Field

from evtype.evidence import Evidence, EvidenceConfig, Queries, draw_evidence, snap
from evtype.evidence.contexts import draw_spare
from evtype.evidence.records import LazySpare, Spare
from evtype.scoring.batch import EvalBatch
from evtype.settings import Seed, Settings
from evtype.worlds import (
    Draws,
    Family,
    Source,
    Worlds,
    correlation,
    draw_size,
    true_curves,
    world_draws,
)
from evtype.worlds.draws import Purpose

GRID = np.array([-1.0, -0.5, 0.0, 0.5, 1.0])
# Worlds are handled a few at a time, so that memory does not grow with the battery.
CONTEXTS_PER_BATCH = 512


def in_batches(groups: Iterable[list[int]], contexts_each: int) -> Iterator[list[int]]:
    step = max(1, CONTEXTS_PER_BATCH // contexts_each)
    return (group[at : at + step] for group in groups for at in range(0, len(group), step))


@dataclass(frozen=True)
class DrawnBatch(EvalBatch):
    worlds: Worlds


class Battery(Settings):
    """The worlds, contexts and queries on which readers are scored. Equal settings give equal ones.

    Args:
        worlds: The `Family` or `Declared` model to draw from. By default traps of five variables.
        evidence: The records in each context. By default 4 passive ones and 2 experiments.
        resolution: The step to which values are rounded.
        n_worlds: How many worlds to draw.
        n_rep: How many independent contexts to average for each world.
        domain: `test`, `validation` or `novel`. They share no world with each other or with
            training.
        seed: The seed of the worlds and their contexts.
        redraw: Draw fresh contexts for each of the five queried values, which otherwise share them.
        context_set: Another number gives the same worlds with independent contexts.

    Example:
        evtype.Battery(worlds=evtype.Family(kind="agreeing"), n_worlds=50)
    """

    worlds: Source = Family()
    evidence: EvidenceConfig = EvidenceConfig()
    resolution: float = Field(default=0.5, gt=0, le=1)
    n_worlds: int = Field(default=200, ge=1, le=100_000)
    n_rep: int = Field(default=8, ge=1, le=1024)
    domain: Literal["validation", "test", "novel"] = "test"
    seed: Seed = 0
    redraw: bool = False
    context_set: int = Field(default=0, ge=0, lt=2**32)

    @property
    def contexts_per_world(self) -> int:
        """`n_rep`, or five times that with `redraw`."""
        return self.n_rep * (len(GRID) if self.redraw else 1)

    def batches(self, ids: Sequence[int] | None = None) -> Iterator[DrawnBatch]:
        """Draw the worlds numbered `ids`, by default the first `n_worlds`, a few at a time.

        Each batch has its `.ids`, `.evidence`, `.queries` and `.slope_true`.

        Example:
            (batch,) = evtype.Battery().batches([0, 7])
        """
        by_size = defaultdict(list)
        for world in range(self.n_worlds) if ids is None else ids:
            by_size[draw_size(self.worlds, self.domain, self.seed, world)].append(world)
        for group in in_batches(by_size.values(), self.contexts_per_world):
            yield self._batch(draw_size(self.worlds, self.domain, self.seed, group[0]), group)

    def _draws(self, ids: list[int], purpose: Purpose) -> Draws:
        repeat = 0 if purpose == "world" else self.context_set
        return world_draws(self.domain, self.seed, ids, purpose, repeat)

    def _spare(self, size: int, ids: list[int], worlds: Worlds, evidence: Evidence) -> Spare:
        foreign = self.worlds.sample(size, self._draws(ids, "foreign"))
        return draw_spare(evidence, worlds, foreign, self.resolution, self._draws(ids, "spare"))

    def _batch(self, size: int, ids: list[int]) -> DrawnBatch:
        worlds = self.worlds.sample(size, self._draws(ids, "world"))
        draws = self._draws(ids, "evidence")
        evidence = draw_evidence(
            worlds, self.evidence, self.resolution, draws, self.contexts_per_world
        )
        spare = LazySpare(partial(self._spare, size, ids, worlds, evidence))
        evidence = replace(evidence, spare=spare)
        grid = snap(GRID, self.resolution)
        value = np.tile(grid, len(ids) * self.n_rep).reshape(len(evidence), -1)
        queries, truth = Queries.do(value, evidence.outcome), true_curves(worlds, grid)
        return DrawnBatch(
            np.array(ids),
            evidence,
            queries,
            grid,
            truth,
            correlation(worlds),
            worlds.hashes(),
            worlds,
        )
