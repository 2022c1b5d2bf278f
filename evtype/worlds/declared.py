"""One causal model, declared equation by equation."""

from graphlib import CycleError, TopologicalSorter
from typing import Self

import numpy as np
from pydantic import Field, model_validator

from evtype.settings import Settings
from evtype.worlds.draws import Draws, step_draws
from evtype.worlds.equations import CONSTANT, NOISE, Terms, parse_equation
from evtype.worlds.model import MECHANISMS, NAMES, Worlds, simulate
from evtype.worlds.naming import check_names, name_nodes

MAX_EQUATIONS = 64


class Declared(Settings):
    """Every world drawn from it is this model, under fresh names."""

    equations: dict[str, str]
    cause: str
    outcome: str
    hidden: tuple[str, ...] = ()
    names: int | None = Field(default=None, ge=2, le=len(NAMES))

    @model_validator(mode="after")
    def _check(self) -> Self:
        if len(self.equations) > MAX_EQUATIONS:
            raise ValueError(f"There are over {MAX_EQUATIONS} equations; declare a smaller model.")
        if NOISE in self.equations:
            raise ValueError(
                f"{NOISE!r} stands for each equation's own noise; rename the variable."
            )
        for name in (self.cause, self.outcome, *self.hidden):
            self._require_equation(name)
        if self.cause == self.outcome or {self.cause, self.outcome} & set(self.hidden):
            raise ValueError("The cause and the outcome must be two different, visible variables.")
        check_names(self.sizes[0], self.names)
        draws = step_draws(0, 0, 1)
        world = self.sample(self.sizes[0], draws)
        simulate(world, draws.normal(world.n_nodes, 1000))  # It refuses values that overflow.
        return self

    def _require_equation(self, name: str) -> None:
        if name not in self.equations:
            declared = ", ".join(self.equations)
            raise ValueError(f"{name!r} has no equation; add one, or use one of: {declared}.")

    @property
    def sizes(self) -> tuple[int, ...]:
        return (len(self.equations.keys() - set(self.hidden)),)

    def in_causal_order(self) -> dict[str, Terms]:
        terms, parents = {}, {}
        # Sorted, so that the order of the lines in a file does not change the worlds.
        for name, text in sorted(self.equations.items()):
            try:
                terms[name] = parse_equation(text)
            except ValueError as error:
                raise ValueError(f"In the equation of {name!r}, {error}.") from None
            parents[name] = sorted({variable for _, variable in terms[name]} - {"", NOISE})
            for parent in parents[name]:
                self._require_equation(parent)
        try:
            return {name: terms[name] for name in TopologicalSorter(parents).static_order()}
        except CycleError as error:
            cycle = " -> ".join(error.args[1])
            raise ValueError(f"The equations form a cycle, {cycle}; remove one link.") from None

    def sample(self, size: int, draws: Draws) -> Worlds:
        equations = self.in_causal_order()
        node = {name: index for index, name in enumerate(equations)}
        weight = np.array(
            [
                [
                    [terms.get((mechanism, parent), 0.0) for mechanism in MECHANISMS]
                    for parent in node
                ]
                for terms in equations.values()
            ]
        )
        intercept = np.array([terms.get(CONSTANT, 0.0) for terms in equations.values()])
        noise_sd = np.abs([terms.get(("linear", NOISE), 0.0) for terms in equations.values()])
        visible = np.array([node[name] for name in node if name not in self.hidden])
        cause, outcome = np.array([[node[self.cause]], [node[self.outcome]]])
        return Worlds(
            mechanisms=tuple(MECHANISMS),
            weight=weight[None].repeat(len(draws), 0),
            intercept=intercept[None].repeat(len(draws), 0),
            noise_sd=noise_sd[None].repeat(len(draws), 0),
            **name_nodes(draws, visible, cause, outcome, self.names),
        )
