"""Score every edge on some worlds or pairs, and test the best edges on the others."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import torch
from jaxtyping import Int

from evtype import stats
from evtype.errors import EvtypeError
from evtype.evidence import Condition
from evtype.patching.cache import Needs
from evtype.patching.edges import HOOKS, EdgeRunner, Projections, projections
from evtype.patching.engine import Tick, edited_values
from evtype.patching.graph import Graph
from evtype.patching.task import (
    Method,
    Task,
    by_unit,
    donor_named,
    gaps_of,
    halves,
    metered,
    steps_of,
)
from evtype.patching.variants import with_donor
from evtype.scoring.release import MIN_UNITS

# Exact scores are the default up to this many edges, and this many multiplications.
MAX_EXACT_EDGES, MAX_EXACT_WORK = 2000, 10**12
STEPS, N_RANDOM = 5, 3


@dataclass(frozen=True)
class CircuitSearch:
    """A task whose units are split in two: some to score edges on, and the rest held out."""

    task: Task
    graph: Graph
    donor: Condition
    scored_on: "pd.Series[float]"  # By unit: its metric less its donor's.
    held_out: "pd.Series[float]"
    seed: int = 0

    @staticmethod
    def of(
        task: Task, donor: Condition | None = None, row_sets: Sequence[str] = (), seed: int = 0
    ) -> CircuitSearch:
        donor = donor_named(task, donor)
        task.check_rows(row_sets)
        # Split before the guard, so that the same units are held out under every donor.
        split, gaps = halves(task, seed), gaps_of(task, donor)
        gaps = gaps[task.passes(gaps, donor)]
        first, second = (gaps[gaps.index.isin(half)] for half in split)
        if not (len(first) and len(second)):
            raise EvtypeError(
                f"The donor changes the answer enough in only {len(gaps)} {task.unit}(s), which is "
                f"too few to hold some out for the test; give more {task.unit}s."
            )
        return CircuitSearch(task, Graph(task.network.shape, row_sets), donor, first, second, seed)

    @cached_property
    def _projections(self) -> Projections:
        return projections(self.task.network)

    def _runners(
        self, label: str, gaps: "pd.Series[float]", each: int
    ) -> Iterator[tuple[EdgeRunner, Tick]]:
        task, needs = self.task.only(gaps.index), Needs(HOOKS, [self.donor])
        for cache, tick in metered(task, label, each, task.caches(needs, task.own)):
            yield EdgeRunner(self.graph, self._projections, cache, self.donor), tick

    @cached_property
    def usual_method(self) -> Method:
        """Exact where that is affordable, or where the donor moves tokens."""
        cache = next(self.task.caches(Needs(donors=[self.donor]), self.task.own))
        shape, n_edges = self.graph.shape, self.graph.exists.sum()
        n_tokens = len(self.scored_on) * self.task.contexts_per_unit * len(cache.prompts.tree.query)
        weights = shape.layers * shape.width * (4 * shape.width + 3 * shape.mlp_width)
        is_cheap = n_edges <= MAX_EXACT_EDGES and n_edges * n_tokens * weights <= MAX_EXACT_WORK
        return "exact" if is_cheap or cache.prompts.places else "integrated"

    def scores(self, method: Method | None = None, steps: int | None = None) -> pd.DataFrame:
        """For each edge, the share of the gap that is lost when it alone is the donor's."""
        n_steps = steps_of(method or ("integrated" if steps else self.usual_method), steps, STEPS)
        graph, total = self.graph, np.zeros(self.graph.exists.shape)
        listed = [] if n_steps else np.argwhere(graph.exists).tolist()
        paths = [with_donor(graph.path(*edge), self.donor) for edge in listed]
        for runner, tick in self._runners("Scoring edges", self.scored_on, len(paths) or n_steps):
            cache = runner.cache
            signs = cache.tensor(np.sign(self.scored_on[cache.ids].to_numpy())).float()
            if n_steps:
                with torch.no_grad():
                    total += runner.estimates(signs, n_steps).cpu().numpy()
            else:
                graph.positions(cache)
                lost = cache.read(cache.trace().final) - edited_values(cache, paths, tick)
                total[graph.exists] += ((lost * cache.weights).sum(-1) @ signs).cpu().numpy()
        return graph.table(total / self.task.contexts_per_unit / self.scored_on.abs().sum())

    def faithfulness(
        self, edges: pd.DataFrame, sizes: Sequence[int] | None = None, n_random: int = N_RANDOM
    ) -> pd.DataFrame:
        """On the held-out units, for the first n `edges`: 0 is the donor, and 1 the model."""
        graph, ranked, rng = self.graph, self.graph.find(edges), np.random.default_rng(self.seed)
        every = np.flatnonzero(graph.exists)
        sizes = graph.sizes(sizes, len(ranked))
        circuits: list[tuple[Int[np.ndarray, " edge"], bool]] = []
        for size in sizes:
            randoms = (rng.choice(every, size, replace=False) for _ in range(n_random))
            circuits += [
                (ranked[:size], True),
                (ranked[:size], False),
                *((r, True) for r in randoms),
            ]
        masks = [
            graph.connected(graph.only(c)) if keeps else graph.only(c) for c, keeps in circuits
        ]
        parts = []
        for runner, tick in self._runners("Testing circuits", self.held_out, len(circuits)):
            cache, found, known = runner.cache, [], {}
            donor = cache.metric(cache.trace(self.donor).final)
            for mask, (_, keeps) in zip(masks, circuits, strict=True):
                if (key := (mask.tobytes(), keeps)) not in known:
                    unedited = cache.trace(self.donor if keeps else None).final
                    known[key] = cache.metric(runner.run(mask, keeps) if mask.any() else unedited)
                found.append(known[key] - donor)
                tick(len(found) / len(circuits))
            parts.append(by_unit(cache, torch.stack(found)))
        kept = pd.concat(parts).groupby(level=0).mean().loc[self.held_out.index].to_numpy().T
        gaps = self.held_out.to_numpy()
        ratios = stats.ratios_of_means(kept * np.sign(gaps), np.broadcast_to(abs(gaps), kept.shape))
        ratios = ratios.reshape(len(sizes), -1, 3) + 0.0
        ratios[..., 1:] = ratios[..., 1:] if len(gaps) >= MIN_UNITS else np.nan
        table = pd.DataFrame({"n_edges": sizes})
        for n, name in enumerate(["faithfulness", "removed"]):
            table[[name, f"{name}_low", f"{name}_high"]] = ratios[:, n]
        random = pd.DataFrame(ratios[:, 2:, 0])
        return table.assign(
            random=random.mean(axis=1),
            random_min=random.min(axis=1),
            random_max=random.max(axis=1),
            share=table["n_edges"] / len(every),
        )
