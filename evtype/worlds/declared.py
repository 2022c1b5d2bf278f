"""One causal model, declared equation by equation."""

from graphlib import CycleError, TopologicalSorter
from typing import Self

import numpy as np
from pydantic import Field, model_validator

from evtype.errors import quoted
from evtype.settings import Settings
from evtype.worlds.draws import Draws, step_draws
from evtype.worlds.equations import CONSTANT, NOISE, Terms, parse_equation
from evtype.worlds.model import MECHANISMS, NAMES, Worlds, simulate
from evtype.worlds.naming import check_names, name_nodes

MAX_EQUATIONS = 64


class Declared(Settings):
    """One causal model, written as equations. Every world drawn from it only renames its variables.

    Args:
        equations: An equation for each variable, in any order. It is a sum of numbers and of
            multiples of: a variable; `tanh`, `sin`, `relu` or `square` of a variable; and `noise`,
            which is standard normal and separate for each equation.
        cause: The variable that queries set.
        outcome: The variable that they ask for.
        hidden: The variables that records do not show.
        names: Draw the letters that name the variables from the first this many of the alphabet, up
            to 16. By default there are as many letters as visible variables.

    Example:
        equations = {"z": "noise", "x": "z + 0.4*noise", "y": "0.5*x - 2*tanh(z) + 0.3*noise"}
        evtype.Declared(equations=equations, cause="x", outcome="y", hidden=["z"])
    """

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
            raise ValueError(f"{quoted(name)} has no equation; add one, or use one of: {declared}.")

    @property
    def sizes(self) -> tuple[int, ...]:
        """The number of variables that a record shows, as a tuple of one."""
        return (len(self.equations.keys() - set(self.hidden)),)

    def in_causal_order(self) -> dict[str, Terms]:
        """Each variable's coefficients by (function, parent), with parents before their children.

        Example:
            evtype.load_worlds("worlds/treatment.toml").in_causal_order()
        """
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
        """One copy of the model for each world of `draws`. `size` is ignored, as it has only one.

        Example:
            from evtype.worlds import step_draws
            evtype.load_worlds("worlds/treatment.toml").sample(4, step_draws(0, 0, 8))
        """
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
