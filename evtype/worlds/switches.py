"""Random worlds of binary variables, to train on."""

from typing import Annotated

import numpy as np
from pydantic import Field

from evtype.settings import OneOrMore, Settings, Share
from evtype.worlds.draws import Draws
from evtype.worlds.graphs import erdos_renyi
from evtype.worlds.model import NAMES, Worlds
from evtype.worlds.naming import name_nodes


class Switches(Settings):
    """A variable is 1 when `bias + Σ weight · (±1 for each parent) + N(0, 1)` is positive."""

    variables: OneOrMore[Annotated[int, Field(ge=2, le=len(NAMES))]] = (3, 4)
    edge_probability: Share = 0.9
    weight_sd: float = Field(default=1.5, ge=0, le=100)
    # The pair's edge is heavier by this much.
    effect: float = Field(default=0.0, ge=0, le=100)
    bias_sd: float = Field(default=0.3, ge=0, le=100)

    @property
    def sizes(self) -> tuple[int, ...]:
        return self.variables

    def sample(self, size: int, draws: Draws) -> Worlds:
        """Nothing is hidden. The pair is any two variables, in causal order."""
        edges = erdos_renyi(draws, size, self.edge_probability)
        weight = edges * draws.normal(size, size) * self.weight_sd
        cause, outcome = np.sort(draws.permutations(size)[:, :2]).T
        pair = np.arange(len(draws)), outcome, cause
        weight[pair] += self.effect * np.sign(weight[pair])
        return Worlds(
            mechanisms=("linear",),
            weight=2 * weight[..., None],
            intercept=self.bias_sd * draws.normal(size) - weight.sum(2),
            noise_sd=np.ones((len(draws), size)),
            binary=True,
            **name_nodes(draws, np.arange(size), cause, outcome, None),
        )
