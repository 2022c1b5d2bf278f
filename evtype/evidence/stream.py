"""The endless stream of training samples, as numbers. A batch depends on (seed, step) alone."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from einops import rearrange
from jaxtyping import Float, Int

from evtype.evidence.contexts import EvidenceConfig, draw_evidence
from evtype.evidence.mix import MixConfig, disturb, passive_from
from evtype.evidence.records import Evidence, PerQuery, Queries, snap
from evtype.evidence.samples import SampleConfig, Samples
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


@dataclass(frozen=True, kw_only=True)
class Stream:
    worlds: Source
    evidence: EvidenceConfig
    resolution: float
    seed: int
    n_worlds: int
    samples: SampleConfig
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
        return is_binary, (passive, 0 if passive and rng.random() < mix.without_probes else probes)

    def worlds_at(self, step: int) -> tuple[Worlds, Draws]:
        draws = step_draws(self.seed, step, self.n_worlds)
        source = self.mix.binary_worlds if self._plan(step)[0] else self.worlds
        return source.sample(draw_size(source, "train", self.seed, step), draws), draws

    def pairs(
        self, worlds: Worlds, draws: Draws, unplanted: np.ndarray | None = None
    ) -> tuple[Int[np.ndarray, " context"], Int[np.ndarray, "context query"]]:
        """The column that each context probes, and those that its queries ask for."""
        n = worlds.n_variables
        cause = draws.integers(n) if unplanted is None else unplanted
        on_pair = np.zeros((len(worlds), self.samples.queries), dtype=bool)
        if self.mix.pair:
            planted = draws.uniform() < self.mix.pair
            cause = np.where(planted, worlds.cause, cause)
            on_pair = planted[:, None] & (
                draws.uniform(self.samples.queries) < self.mix.pair_queries
            )
        any_other = (cause[:, None] + 1 + draws.integers(n - 1, self.samples.queries)) % n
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
        planted, draws = self.worlds_at(step)
        n_causes, unplanted = min(self.samples.causes, planted.n_variables), None
        if n_causes > 1:
            unplanted = draws.permutations(planted.n_variables)[:, :n_causes].ravel()
            planted = planted[np.arange(len(planted)).repeat(n_causes)]
            draws = replace(draws, worlds_each=len(planted))
        cause, outcome = self.pairs(planted, draws, unplanted)
        worlds = replace(planted, cause=cause, outcome=outcome[:, 0])
        evidence = draw_evidence(
            worlds, self.evidence, self.resolution, draws, counts=self._plan(step)[1]
        )
        if n_causes > 1:
            first = np.arange(len(worlds)) // n_causes * n_causes
            evidence = replace(evidence, values=passive_from(evidence, first))
        evidence = disturb(evidence, self.mix, draws, worlds.binary, n_causes)
        queries, answers, weights = _answer(
            worlds, self._queries(worlds, outcome, draws), self.samples, draws
        )
        emphasis = None
        if self.samples.every_outcome and self.mix.pair:
            emphasis = self._emphasis(planted, cause, queries.outcome)
        samples = Samples(evidence, queries, answers, weights, emphasis, n_causes)
        if self.teacher is None or worlds.binary:
            return samples
        shift = self.teacher(evidence, samples.queries) - samples.mean_answers
        return replace(samples, answers=samples.answers + shift[..., None])

    def _queries(self, worlds: Worlds, outcome: np.ndarray, draws: Draws) -> Queries:
        n = self.samples.queries
        if sizes := self.samples.value_sizes:
            value = draws.signs(1) * (-1) ** np.arange(n) * draws.uniform(n, between=sizes)
        else:
            value = draws.uniform(n, between=QUERY_RANGE)
        return Queries(
            value=np.heaviside(value, 0) if worlds.binary else snap(value, self.resolution),
            outcome=outcome,
            # Likelihood weights, which passive queries need, exist only for continuous worlds.
            seen=(draws.uniform(n) >= self.evidence.alpha) & (not worlds.binary),
        )

    def _emphasis(self, planted: Worlds, cause: np.ndarray, outcome: np.ndarray) -> PerQuery:
        """If every outcome is asked, the planted pair gets as weight what it would as frequency."""
        pair, n = self.mix.pair, planted.n_variables
        was_planted = (cause == planted.cause) * pair / (pair + (1 - pair) / n)
        share = self.mix.pair_queries * was_planted[:, None]
        return 1 - share + share * (n - 1) * (outcome == planted.outcome[:, None])


def _answer(
    worlds: Worlds, queries: Queries, config: SampleConfig, draws: Draws
) -> tuple[Queries, Float[np.ndarray, "world query draw"], Float[np.ndarray, "world query draw"]]:
    n_draws = config.draws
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
    weights = np.full(shape, 1 / n_draws)
    if any_seen:
        given_x = normalise(log_likelihood(worlds, nodes, x[:, None]).reshape(shape))
        weights = np.where(queries.seen[..., None], given_x, weights)
    if not config.every_outcome:
        return (
            queries,
            pick(worlds, nodes, queries.outcome.repeat(n_draws, 1)).reshape(shape),
            weights,
        )
    n = worlds.n_variables - 1
    others = np.arange(n) + (np.arange(n) >= cause)
    answers = nodes[np.arange(len(worlds))[:, None], worlds.nodes(others)]
    answers = rearrange(
        answers, "world other (value draw) -> world (value other) draw", draw=n_draws
    )
    value, seen, weights = (
        np.repeat(each, n, 1) for each in (queries.value, queries.seen, weights)
    )
    return Queries(value=value, outcome=np.tile(others, shape[1]), seen=seen), answers, weights
