"""The endless stream of training samples, as numbers. A batch depends on (seed, step) alone."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from jaxtyping import Float, Int

from evtype.evidence.contexts import EvidenceConfig, draw_evidence
from evtype.evidence.mix import MixConfig, disturb
from evtype.evidence.records import Evidence, PerQuery, Queries, snap
from evtype.worlds import (
    Draws,
    Source,
    Worlds,
    correlation,
    draw_size,
    effect,
    log_likelihood,
    normalise,
    pick,
    simulate,
    step_draws,
)
from evtype.worlds.draws import generator

QUERY_RANGE = (-2.0, 2.0)


@dataclass(frozen=True)
class Samples:
    """Contexts, their queries, and weighted draws of each answer. Draw 0 is an exact sample."""

    evidence: Evidence
    queries: Queries
    answers: Float[np.ndarray, "context query draw"]
    weights: Float[np.ndarray, "context query draw"]

    @property
    def mean_answers(self) -> PerQuery:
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
    n_steps: int
    mix: MixConfig
    teacher: Callable[[Evidence, Queries], PerQuery] | None = None

    def _plan(self, step: int) -> tuple[bool, tuple[int, int]]:
        """Whether this step's worlds are binary, and its numbers of passive records and probes."""
        mix, rng = self.mix, generator("train", self.seed, step, "mix")
        is_binary, varies = rng.random() < mix.binary, step < mix.vary_until * self.n_steps
        passive, probes = (
            counts[rng.integers(len(counts))] if counts and varies else usual
            for counts, usual in [
                (mix.passive, self.evidence.n_passive),
                (mix.probes, self.evidence.n_probes),
            ]
        )
        return is_binary, (passive, probes)

    def worlds_at(self, step: int) -> tuple[Worlds, Draws]:
        draws = step_draws(self.seed, step, self.n_contexts)
        source = self.mix.binary_worlds if self._plan(step)[0] else self.worlds
        return source.sample(draw_size(source, "train", self.seed, step), draws), draws

    def pairs(
        self, worlds: Worlds, draws: Draws
    ) -> tuple[Int[np.ndarray, " context"], Int[np.ndarray, "context query"]]:
        """The column that each context probes, and those that its queries ask for."""
        n, cause = worlds.n_variables, draws.integers(worlds.n_variables)
        on_pair = np.zeros((len(worlds), self.n_queries), dtype=bool)
        if self.mix.pair:
            planted = draws.uniform() < self.mix.pair
            cause = np.where(planted, worlds.cause, cause)
            on_pair = planted[:, None] & (draws.uniform(self.n_queries) < self.mix.pair_queries)
        any_other = (cause[:, None] + 1 + draws.integers(n - 1, self.n_queries)) % n
        return cause, np.where(on_pair, worlds.outcome[:, None], any_other)

    def trap_shares(self, n_steps: int = 100) -> tuple[float, float]:
        """In the first steps: the shares of worlds with a trap, and of queries about one."""
        mix, in_worlds, in_queries = self.mix, [], []
        for worlds, _ in map(self.worlds_at, range(n_steps)):
            n = worlds.n_variables
            planted = mix.pair_queries + (1 - mix.pair_queries) / (n - 1)
            on_pair = mix.pair * planted + (1 - mix.pair) / (n * (n - 1))
            in_worlds.append(np.mean(correlation(worlds) * effect(worlds).round(9) < 0))
            in_queries.append(in_worlds[-1] * on_pair)
        return float(np.mean(in_worlds)), float(np.mean(in_queries))

    def at(self, step: int) -> Samples:
        worlds, draws = self.worlds_at(step)
        cause, outcome = self.pairs(worlds, draws)
        worlds = replace(worlds, cause=cause, outcome=outcome[:, 0])
        evidence = draw_evidence(
            worlds, self.evidence, self.resolution, draws, counts=self._plan(step)[1]
        )
        evidence = disturb(evidence, self.mix, draws, worlds.binary)
        value = draws.uniform(self.n_queries, between=QUERY_RANGE)
        queries = Queries(
            value=np.heaviside(value, 0) if worlds.binary else snap(value, self.resolution),
            outcome=outcome,
            # Likelihood weights, which passive queries need, exist only for continuous worlds.
            seen=(draws.uniform(self.n_queries) >= self.evidence.alpha) & (not worlds.binary),
        )
        samples = Samples(evidence, *_answer(worlds, queries, self.n_draws, draws))
        if self.teacher is None or worlds.binary:
            return samples
        shift = self.teacher(evidence, samples.queries) - samples.mean_answers
        return replace(samples, answers=samples.answers + shift[..., None])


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
