"""The endless stream of training samples, as numbers. A batch depends on (seed, step) alone."""

from dataclasses import dataclass, replace

import numpy as np
from jaxtyping import Float

from evtype.evidence.contexts import EvidenceConfig, draw_evidence
from evtype.evidence.records import Evidence, Queries, snap
from evtype.worlds import (
    Draws,
    Source,
    Worlds,
    draw_size,
    log_likelihood,
    normalise,
    pick,
    simulate,
    step_draws,
)

QUERY_RANGE = (-2.0, 2.0)


@dataclass(frozen=True)
class Samples:
    """Contexts, their queries, and weighted draws of each answer. Draw 0 is an exact sample."""

    evidence: Evidence
    queries: Queries
    answers: Float[np.ndarray, "context query draw"]
    weights: Float[np.ndarray, "context query draw"]

    @property
    def mean_answers(self) -> Float[np.ndarray, "context query"]:
        return (self.answers * self.weights).sum(-1)


@dataclass(frozen=True, kw_only=True)
class Stream:
    worlds: Source
    evidence: EvidenceConfig
    resolution: float
    seed: int
    n_contexts: int
    n_queries: int
    n_draws: int

    def worlds_at(self, step: int) -> tuple[Worlds, Draws]:
        draws = step_draws(self.seed, step, self.n_contexts)
        return self.worlds.sample(draw_size(self.worlds, "train", self.seed, step), draws), draws

    def at(self, step: int) -> Samples:
        worlds, draws = self.worlds_at(step)
        # Training asks about any two variables; the confounded pair gets no special attention.
        n = worlds.n_variables
        cause = draws.integers(n)
        outcome = (cause[:, None] + 1 + draws.integers(n - 1, self.n_queries)) % n
        worlds = replace(worlds, cause=cause, outcome=outcome[:, 0])
        evidence = draw_evidence(worlds, self.evidence, self.resolution, draws)
        queries = Queries(
            value=snap(draws.uniform(self.n_queries, between=QUERY_RANGE), self.resolution),
            outcome=outcome,
            seen=draws.uniform(self.n_queries) >= self.evidence.alpha,
        )
        return Samples(evidence, *_answer(worlds, queries, self.n_draws, draws))


def _answer(
    worlds: Worlds, queries: Queries, n_draws: int, draws: Draws
) -> tuple[Queries, Float[np.ndarray, "world query draw"], Float[np.ndarray, "world query draw"]]:
    shape = (*queries.value.shape, n_draws)
    cause, any_seen = worlds.cause[:, None], queries.seen.any()
    noise = draws.normal(worlds.n_nodes, shape[1] * n_draws)
    if any_seen:
        # A passive query shows the X that draw 0 takes by itself. With that draw among them,
        # likelihood weights are unbiased for P(Y | X) however few draws there are.
        natural = pick(worlds, simulate(worlds, noise[..., ::n_draws]), cause)
        queries = replace(queries, value=np.where(queries.seen, natural, queries.value))
    x = queries.value.repeat(n_draws, 1)
    nodes = simulate(worlds, noise, cause, x)
    answers = pick(worlds, nodes, queries.outcome.repeat(n_draws, 1)).reshape(shape)
    weights = np.full(shape, 1 / n_draws)
    if any_seen:
        given_x = normalise(log_likelihood(worlds, nodes, x[:, None]).reshape(shape))
        weights = np.where(queries.seen[..., None], given_x, weights)
    return queries, answers, weights
