"""Tasks for the partial-graph model: passive rows, queries under an intervention, and knowledge."""

from dataclasses import dataclass, replace
from typing import Annotated, Literal

import numpy as np
from jaxtyping import Bool, Float, Int
from pydantic import AfterValidator, Field

from evtype.effects.partial_graph.ancestry import NO, OUTCOME, YES, flipped, hidden, reachable
from evtype.effects.partial_graph.prior import Prior, log_uniform
from evtype.settings import Settings, Share, ordered
from evtype.worlds import PASSIVE, Domain, Draws, Worlds, simulate
from evtype.worlds.draws import generator
from evtype.worlds.model import PerContext

MIN_DISTINCT = 0.2  # A task with fewer different outcomes than this share of its rows is dropped.
SPARE = 1.15  # So that enough tasks are left.
RowCount = Annotated[int, Field(ge=8, le=8192)]


class TaskConfig(Settings):
    # The context's length is drawn evenly on a log scale, for each step.
    rows: Annotated[tuple[RowCount, RowCount], AfterValidator(ordered)] = (24, 512)
    queries: int = Field(default=32, ge=2, le=4096)
    # A step has as many tasks as fit in this many cells, up to `training.batch`.
    cells: int = Field(default=9000, ge=1)
    # The share of tasks whose queries show no covariates, and so ask for p(y | do(t)).
    masked: Share = 0.5
    # The share of queries on a continuous treatment that set it anywhere within `reach` sd. The
    # others take a value that it had.
    anywhere: Share = 0.3
    reach: float = Field(default=3.0, gt=0, le=10)
    relation: Literal["ancestry", "adjacency"] = "ancestry"
    # Each task hides its entries at a rate drawn from this range, clipped to 0 and 1.
    hiding: Annotated[tuple[float, float], AfterValidator(ordered)] = (-0.15, 1.3)
    wrong: Share = 0.0  # The chance that a known entry is flipped.


@dataclass(frozen=True, kw_only=True)
class Tasks(PerContext):
    """Columns are the treatment, the outcome, then the covariates, in the context's sd units."""

    context: Float[np.ndarray, "task row column"]
    # Their outcome is the answer, which the model is not shown.
    queries: Float[np.ndarray, "task query column"]
    masked: Bool[np.ndarray, " task"]
    knowledge: Int[np.ndarray, "task column column"]
    truth: Int[np.ndarray, "task column column"] | None = None

    def __len__(self) -> int:
        return len(self.context)

    @property
    def n_tokens(self) -> int:
        return self.context.size + self.queries.size


def column_nodes(worlds: Worlds) -> Int[np.ndarray, "world column"]:
    column = np.arange(worlds.n_variables)
    rank = np.where(column == worlds.cause[:, None], -2, column)
    return worlds.nodes(np.where(column == worlds.outcome[:, None], -1, rank).argsort(1))


def true_relation(worlds: Worlds, relation: str = "ancestry") -> Int[np.ndarray, "world i j"]:
    edges, nodes = worlds.weight.astype(bool).sum(3).mT > 0, column_nodes(worlds)
    edges = reachable(edges) if relation == "ancestry" else edges
    every = np.arange(len(worlds))[:, None, None]
    return np.where(edges[every, nodes[..., None], nodes[:, None]], YES, NO)


def as_rows(worlds: Worlds, values: Float[np.ndarray, "world node sample"]) -> np.ndarray:
    return values[np.arange(len(worlds))[:, None], column_nodes(worlds)].mT.astype(np.float32)


@dataclass(frozen=True, kw_only=True)
class TaskStream:
    """A batch depends on (domain, seed, step) alone."""

    prior: Prior
    config: TaskConfig
    seed: int = 0
    n_tasks: int = 64  # At most.
    domain: Domain = "train"

    @property
    def least_tasks(self) -> int:
        return -(-self.n_tasks // 32)

    def shape(self, step: int) -> tuple[int, int, int]:
        """The numbers of tasks, of rows with the queries, and of columns."""
        rng = generator(self.domain, self.seed, step, "size")
        size = self.prior.draw_size(rng)
        n_rows = log_uniform(self.config.rows, rng) + self.config.queries
        n_tasks = np.clip(self.config.cells // (size * n_rows), self.least_tasks, self.n_tasks)
        return int(n_tasks), n_rows, size

    def at(self, step: int) -> Tasks:
        config, rng = self.config, generator(self.domain, self.seed, step, "world")
        n_tasks, n_all, size = self.shape(step)
        n_rows = n_all - config.queries
        draws = Draws((rng,), int(SPARE * n_tasks + 0.5))
        worlds, is_study = self.prior.sample(size, draws)

        is_query = np.arange(n_all) >= n_rows
        is_continuous = np.isnan(np.take_along_axis(worlds.threshold, column_nodes(worlds), 1))
        is_anywhere = (draws.uniform(len(is_query)) < config.anywhere) & is_continuous[:, :1]
        anywhere = draws.uniform(len(is_query), between=(-config.reach, config.reach))
        rows = simulate(
            worlds,
            self.prior.noise(worlds, len(is_query), draws),
            np.where(is_query, worlds.cause[:, None], PASSIVE),
            # Another query's natural value is a draw from the marginal.
            lambda natural: np.where(is_anywhere, anywhere, _rolled(natural, n_rows)),
        )
        rows, truth = as_rows(worlds, rows), true_relation(worlds, config.relation)
        tasks = Tasks(
            context=rows[:, :n_rows],
            queries=rows[:, n_rows:],
            masked=draws.uniform() < config.masked * np.where(is_study, 0.4, 1),
            knowledge=self._knowledge(truth, is_study, draws),
            truth=truth,
        )
        distinct = (np.diff(np.sort(tasks.context[..., OUTCOME])) > 0).mean(1)
        return tasks[np.argsort(distinct < MIN_DISTINCT, kind="stable")[:n_tasks]]

    def _knowledge(self, truth: np.ndarray, is_study: np.ndarray, draws: Draws) -> np.ndarray:
        config, size = self.config, truth.shape[-1]
        rate = draws.uniform(1, 1, between=config.hiding)
        unknown = draws.uniform(size, size) < rate
        # What users of a study usually know: all about the pair, and nothing among the covariates.
        usual = is_study & (draws.uniform() < 0.5) & (config.hiding[0] < 1) & (config.hiding[1] > 0)
        unknown[usual] = np.minimum.outer(range(size), range(size)) > OUTCOME
        known = hidden(truth, unknown, config.relation == "ancestry")
        return flipped(known, config.wrong, draws.uniform(size, size))


def _rolled(natural: np.ndarray, n_rows: int) -> np.ndarray:
    return np.hstack([natural[:, :n_rows], np.roll(natural[:, n_rows:], 1, 1)])


def with_knowledge(tasks: Tasks, kind: str, rate: float = 0.0, is_ancestry: bool = True) -> Tasks:
    """`right`, `unknown`, `wrong` (every arrow reversed), or a rate of `hidden` or `flipped`."""
    assert tasks.truth is not None
    truth = tasks.truth
    uniform = np.random.default_rng(tasks.n_tokens).random(truth.shape)
    rate = {"right": 0.0, "unknown": 1.0}.get(kind, rate)
    if kind == "wrong":
        return replace(tasks, knowledge=truth.mT.copy())
    if kind == "flipped":
        return replace(tasks, knowledge=flipped(truth, rate, uniform))
    return replace(tasks, knowledge=hidden(truth, uniform < rate, is_ancestry))
