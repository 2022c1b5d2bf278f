"""Draw the contexts of each evidence type from worlds."""

from typing import Literal, Self

import numpy as np
from jaxtyping import Int
from pydantic import Field, model_validator

from evtype.evidence.records import Evidence, Spare, Values, snap
from evtype.settings import Settings, Share
from evtype.worlds import PASSIVE, Draws, Worlds, simulate

EvidenceType = Literal["none", "obs", "int", "probe", "obs_probe"]
# Passive records, and interventions.
DEFAULT_COUNTS = {
    "none": (0, 0),
    "obs": (4, 0),
    "int": (0, 4),
    "probe": (0, 4),
    "obs_probe": (4, 2),
}
PROBE_SIZE = (0.5, 2.0)
SPARE_PASSIVE = 16


class EvidenceConfig(Settings):
    """Which records a context has.

    Args:
        type: `obs` has 4 passive records, `probe` has 4 experiments on the queried variable, and
            `obs_probe` has 4 of the first and 2 of the second. `int` has 4 experiments on random
            variables, and `none` has no records.
        alpha: The share of training queries in which the cause is set, and not just seen.
        passive: The number of passive records, in place of the type's.
        probes: The number of experiments, in place of the type's.
        shuffle: Put the records in random order. Otherwise the passive ones come first.

    Example:
        evtype.Battery(evidence=evtype.EvidenceConfig(type="obs_probe", passive=8))
    """

    type: EvidenceType = "obs_probe"
    alpha: Share = 1.0
    passive: int | None = Field(default=None, ge=1, le=256)
    probes: int | None = Field(default=None, ge=1, le=256)
    shuffle: bool = False

    @model_validator(mode="after")
    def _check(self) -> Self:
        for name, usual in zip(("passive", "probes"), DEFAULT_COUNTS[self.type], strict=True):
            if getattr(self, name) and not usual:
                raise ValueError(
                    f"Evidence of type {self.type!r} has no such records, so {name} cannot be "
                    'set; remove it, or use type = "obs_probe".'
                )
        return self

    def with_counts(self, passive: int | None, probes: int | None) -> EvidenceConfig:
        """A copy with these numbers of `passive` records and `probes`, and the type to match.

        None keeps a number as it is.

        Example:
            evtype.EvidenceConfig().with_counts(0, 3).type  # "probe"
        """
        if passive is None and probes is None:
            return self
        passive = self.n_passive if passive is None else passive
        probes = self.n_probes if probes is None else probes
        kind = [["none", "probe"], ["obs", "obs_probe"]][bool(passive)][bool(probes)]
        kind = "int" if kind == "probe" and self.type == "int" else kind
        return self.replace(type=kind, passive=passive or None, probes=probes or None)

    @property
    def n_passive(self) -> int:
        """The number of passive records in a context."""
        return self.passive or DEFAULT_COUNTS[self.type][0]

    @property
    def n_probes(self) -> int:
        """The number of experiments in a context."""
        return self.probes or DEFAULT_COUNTS[self.type][1]


def draw_records(
    worlds: Worlds, target: Int[np.ndarray, "context record"], resolution: float, draws: Draws
) -> Values:
    """Each world serves a run of equally many contexts."""
    per_world = target.reshape(len(worlds), -1)
    n = per_world.shape[1]
    # Rounded before sampling, so that the value a record shows is the value that was set.
    value = snap(draws.signs(n) * draws.uniform(n, between=PROBE_SIZE), resolution)
    if worlds.binary:
        value = np.heaviside(value, 0)
    nodes = simulate(worlds, draws.normal(worlds.n_nodes, n), per_world, value)
    shown = nodes[np.arange(len(worlds))[:, None], worlds.columns]
    return snap(shown, resolution).swapaxes(1, 2).reshape(*target.shape, worlds.n_variables)


def draw_evidence(
    worlds: Worlds,
    config: EvidenceConfig,
    resolution: float,
    draws: Draws,
    n_contexts: int = 1,
    counts: tuple[int, int] | None = None,
) -> Evidence:
    """`n_contexts` independent contexts for each world, one world after another.

    `counts` gives other numbers of passive records and probes than the config's.
    """
    n_passive, n_probes = counts or (config.n_passive, config.n_probes)
    n_records = n_passive + n_probes
    shape = (len(worlds) * n_contexts, n_records)
    cause = worlds.cause.repeat(n_contexts)
    target = np.broadcast_to(cause[:, None], shape)
    if config.type == "int":
        target = draws.integers(worlds.n_variables, n_contexts, n_records).reshape(shape)
    record_id = np.broadcast_to(np.arange(n_records), shape)
    target = np.where(record_id < n_passive, PASSIVE, target)
    evidence = Evidence(
        values=draw_records(worlds, target, resolution, draws),
        target=target,
        record_id=record_id,
        names=worlds.names.repeat(n_contexts, 0),
        cause=cause,
        outcome=worlds.outcome.repeat(n_contexts),
    )
    if config.shuffle:
        return evidence.reorder(draws.permutations(n_contexts, n_records).reshape(shape))
    return evidence


def draw_spare(
    evidence: Evidence, worlds: Worlds, foreign: Worlds, resolution: float, draws: Draws
) -> Spare:
    shape = evidence.values.shape
    return Spare(
        passive=draw_records(
            worlds, np.full((shape[0], SPARE_PASSIVE), PASSIVE), resolution, draws
        ),
        repeats=draw_records(worlds, evidence.target, resolution, draws),
        foreign=draw_records(foreign, evidence.target, resolution, draws),
        keys=draws.uniform(shape[0] // len(worlds), *shape[1:]).reshape(shape),
    )
