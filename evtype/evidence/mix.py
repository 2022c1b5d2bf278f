"""How the contexts of training may differ from those that a run is scored on."""

from dataclasses import replace
from typing import Annotated

import numpy as np
from jaxtyping import Int
from pydantic import Field

from evtype.evidence.contexts import EvidenceConfig
from evtype.evidence.edits import scrambled
from evtype.evidence.records import Evidence, Values
from evtype.settings import Settings, Share
from evtype.worlds import Draws
from evtype.worlds.switches import Switches

Counts = tuple[Annotated[int, Field(ge=0, le=256)], ...]


class MixConfig(Settings):
    # The share of contexts that probe the world's planted cause, and the share of their queries
    # that ask for its planted outcome. All others ask about any two variables.
    pair: Share = 0.0
    pair_queries: Share = 0.5
    # Numbers of records, one drawn for each step, during the first `vary_until` of the steps.
    passive: Counts = ()
    probes: Counts = ()
    vary_until: Share = 1.0
    # The share of steps whose contexts have passive records alone, if they have any.
    without_probes: Share = 0.0
    # Shares of contexts whose records are in random order, whose passive records come from another
    # world, and whose passive records are scrambled.
    shuffled: Share = 0.0
    foreign: Share = 0.0
    scrambled: Share = 0.0
    # The share of steps that draw binary worlds.
    binary: Share = 0.0
    binary_worlds: Switches = Switches()
    # In those steps, this share of contexts has foreign passive records, in place of `foreign`.
    binary_foreign: Share = 0.0
    # A finished run. Labels are shifted so that their mean is its answer.
    teacher: str | None = None

    @property
    def n_shapes(self) -> int:
        """At most this many times as many shapes of batch as without the mix."""
        n_probes = 1 + len({*self.probes}) + (0 < self.without_probes < 1)
        return (1 + len({*self.passive})) * n_probes * (1 + (self.binary > 0))

    def mean_counts(self, evidence: EvidenceConfig) -> tuple[float, float]:
        pairs = [(self.passive, evidence.n_passive), (self.probes, evidence.n_probes)]
        passive, probes = (n + self.vary_until * float(np.mean(own or n) - n) for own, n in pairs)
        return passive, probes * (1 - self.without_probes * (passive > 0))

    def most_counts(self, evidence: EvidenceConfig) -> tuple[int, int]:
        return max((evidence.n_passive, *self.passive)), max((evidence.n_probes, *self.probes))


def passive_from(evidence: Evidence, source: Int[np.ndarray, " context"]) -> Values:
    """The values, with each context's passive records taken from the context `source`."""
    # Contexts may be shuffled, so another's passive records lie in other places.
    values, n_variables = evidence.values.copy(), evidence.values.shape[2]
    passive = values[evidence.is_passive].reshape(len(values), evidence.n_passive, n_variables)
    values[evidence.is_passive] = passive[source].reshape(-1, n_variables)
    return values


def disturb(
    evidence: Evidence, mix: MixConfig, draws: Draws, is_binary: bool, contexts_each: int = 1
) -> Evidence:
    """Make some passive records foreign or scrambled, and shuffle some contexts."""
    shape = evidence.values.shape[1:]

    def chosen(share: float) -> np.ndarray:
        return (draws.uniform() < share)[:, None, None]

    if foreign := mix.binary_foreign if is_binary else mix.foreign:
        neighbours = passive_from(evidence, np.arange(len(evidence)) - contexts_each)
        evidence = replace(evidence, values=np.where(chosen(foreign), neighbours, evidence.values))
    if mix.scrambled:
        values = scrambled(evidence, draws.uniform(*shape)).values
        evidence = replace(
            evidence, values=np.where(chosen(mix.scrambled), values, evidence.values)
        )
    if mix.shuffled:
        order = np.where(chosen(mix.shuffled)[:, 0], draws.permutations(shape[0]), range(shape[0]))
        evidence = evidence.reorder(order)
    return evidence
