"""Families of random worlds. In each, one pair X → Y shares a confounder Z:

X = ρ·A·tanh(Z) + √(1 − ρ²)·U
Y = ∓ρ·B·tanh(Z) + C·tanh(X) + noise_sd·U'
"""

from dataclasses import replace
from typing import Annotated, Any, Literal, Self

import numpy as np
from jaxtyping import Float, Int
from pydantic import AfterValidator, Field, NonNegativeFloat, field_validator, model_validator

from evtype.errors import EvtypeError
from evtype.settings import OneOrMore, Settings, Share, choices, ordered
from evtype.worlds.draws import Draws
from evtype.worlds.graphs import erdos_renyi, scale_free
from evtype.worlds.model import NAMES, Mechanism, Worlds
from evtype.worlds.naming import check_names, name_nodes
from evtype.worlds.truth import correlation

Kind = Literal["trap", "opposed", "agreeing", "unconfounded", "no_effect"]
CONFOUNDER = 0  # Z is the first node.
MAX_REDRAWS = 300


Size = Annotated[float, Field(gt=0, le=100)]
Range = Annotated[tuple[Size, Size], AfterValidator(ordered)]


class Family(Settings):
    """A distribution of random causal worlds. By default they are the test worlds: traps.

    In each world, one cause X and one outcome Y share a confounder Z:

        X = rho·A·tanh(Z) + √(1 − rho²)·noise
        Y = ∓rho·B·tanh(Z) + C·tanh(X) + noise_sd·noise

    `variables`, `rho`, `graphs` and `mechanisms` take one value, or a list of equally likely ones.

    Args:
        kind: `trap` (correlation and effect have opposite signs), `opposed` (Z works against the
            effect, however weakly), `agreeing`, `unconfounded` or `no_effect`. A mixture is a dict
            of weights, such as `{"trap": 1, "agreeing": 3}`.
        variables: The number of variables besides Z, from 2 to 16.
        rho: The strength of the confounding, from 0 to 1.
        signs: `balanced` for effects of either sign, or `positive`.
        confounder: Whether Z is `hidden`, or `visible` as one more variable.
        graphs: The random graph of the other edges: `erdos_renyi` or `scale_free`.
        edge_probability: The chance of each edge in an Erdős–Rényi graph.
        attachments: The parents of each new node in a scale-free graph.
        mechanisms: The function on each of those edges: `linear`, `tanh`, `sin`, `relu` or
            `square`.
        edge_weight: The range of their weights. Each gets a random sign, and is divided by the
            square root of the number of parents.
        noise_sd: The noise of Y and of the other variables with parents, except X. Roots have 1.
        intercept_sd: How much each variable's intercept varies between worlds. A small model needs
            about 0.5 to start learning.
        confounder_on_cause: The range of A.
        confounder_on_outcome: The range of B.
        cause_on_outcome: The range of the size of C.
        names: Draw the letters that name the variables from the first this many of the alphabet, up
            to 16. By default there are as many letters as visible variables.

    Example:
        evtype.score("obs_probe", worlds=evtype.Family(kind="agreeing", variables=4), n_worlds=20)
    """

    kind: dict[Kind, NonNegativeFloat] = Field(default={"trap": 1.0})  # One kind, or a mixture.
    variables: OneOrMore[Annotated[int, Field(ge=2)]] = (5,)
    rho: OneOrMore[Share] = (0.9,)
    signs: Literal["balanced", "positive"] = "balanced"
    confounder: Literal["hidden", "visible"] = "hidden"
    graphs: OneOrMore[Literal["erdos_renyi", "scale_free"]] = ("erdos_renyi",)
    edge_probability: Share = 0.7
    attachments: int = Field(default=2, ge=1)
    mechanisms: OneOrMore[Mechanism] = ("linear", "tanh")
    edge_weight: Range = (0.7, 1.5)
    noise_sd: float = Field(default=0.3, ge=0, le=100)
    intercept_sd: float = Field(default=0.0, ge=0, le=100)
    confounder_on_cause: Range = (1.2, 1.8)  # A
    confounder_on_outcome: Range = (1.8, 2.6)  # B
    cause_on_outcome: Range = (0.5, 1.0)  # C
    names: int | None = Field(default=None, ge=2, le=len(NAMES))

    @field_validator("kind", mode="before")
    @classmethod
    def _one_kind(cls, kind: Any) -> Any:
        return {kind.strip().lower(): 1.0} if isinstance(kind, str) else kind

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not sum(self.kind.values()) > 0:
            raise ValueError('No kind of world has any weight; set, for example, kind = "trap".')
        if sum(self.kind.values()) == np.inf:
            raise ValueError("The weights of the kinds are too large to add up; scale them down.")
        check_names(max(self.sizes), self.names)
        return self

    @property
    def sizes(self) -> tuple[int, ...]:
        """The numbers of variables that a record can show, each equally likely."""
        return tuple(n + (self.confounder == "visible") for n in self.variables)

    def sample(self, size: int, draws: Draws) -> Worlds:
        """One world for each of `draws`, the random numbers, with `size` variables in a record.

        Example:
            from evtype.worlds import step_draws
            evtype.Family().sample(5, step_draws(0, 0, 8))
        """
        first_visible = int(self.confounder == "hidden")
        n_nodes = size + first_visible
        cause, outcome = 1 + np.sort(draws.permutations(n_nodes - 1)[:, :2]).T
        mechanisms: tuple[Mechanism, ...] = tuple(dict.fromkeys(("tanh", *self.mechanisms)))
        weight = _background(self, mechanisms, n_nodes, draws)
        noise_sd = np.where(weight.any((2, 3)), self.noise_sd, 1.0)
        intercept = self.intercept_sd * draws.normal(n_nodes)
        intercept[:, CONFOUNDER] = 0
        worlds = Worlds(
            mechanisms=mechanisms,
            weight=weight,
            intercept=intercept,
            noise_sd=noise_sd,
            **name_nodes(draws, np.arange(first_visible, n_nodes), cause, outcome, self.names),
        )
        return _plant_pair(self, worlds, cause, outcome, draws)


def _background(
    family: Family, mechanisms: tuple[Mechanism, ...], n_nodes: int, draws: Draws
) -> Float[np.ndarray, "world node parent mechanism"]:
    """Random weights among all nodes but the confounder."""
    n = n_nodes - 1
    graphs = [
        erdos_renyi(draws, n, family.edge_probability)
        if graph == "erdos_renyi"
        else scale_free(draws, n, family.attachments)
        for graph in family.graphs
    ]
    edges = np.stack(graphs)[draws.integers(len(graphs)), np.arange(len(draws))]
    strength = edges * draws.signs(n, n) * draws.uniform(n, n, between=family.edge_weight)
    strength /= np.sqrt(np.maximum(edges.sum(2, keepdims=True), 1))
    one_hot = np.eye(len(mechanisms))[[mechanisms.index(name) for name in family.mechanisms]]
    weight = np.zeros((len(draws), n_nodes, n_nodes, len(mechanisms)))
    weight[:, 1:, 1:] = strength[..., None] * one_hot[draws.integers(len(one_hot), n, n)]
    return weight


def _plant_pair(
    family: Family,
    worlds: Worlds,
    cause: Int[np.ndarray, " world"],
    outcome: Int[np.ndarray, " world"],
    draws: Draws,
) -> Worlds:
    """Replace the equations of X and Y, redrawing A, B and C until each trap really is one."""
    shares = np.cumsum([family.kind.get(kind, 0.0) for kind in choices(Kind)])
    kind = np.array(choices(Kind))[shares.searchsorted(draws.uniform() * shares[-1], "right")]
    rho = np.array(family.rho)[draws.integers(len(family.rho))] * (kind != "unconfounded")
    sign = np.where(family.signs == "balanced", draws.signs(), 1)
    bias_sign = np.where(kind == "agreeing", sign, -sign)
    effect_sign = sign * (kind != "no_effect")

    every = np.arange(len(worlds))
    weight, noise_sd = worlds.weight.copy(), worlds.noise_sd.copy()
    weight[every, cause] = weight[every, outcome] = 0
    noise_sd[every, cause], noise_sd[every, outcome] = np.sqrt(1 - rho**2), family.noise_sd
    worlds = replace(worlds, weight=weight, noise_sd=noise_sd)
    through_tanh = weight[..., 0]

    todo = every
    for _ in range(MAX_REDRAWS):
        # Every world draws in every round, so none depends on how many rounds the others need.
        a = rho * draws.uniform(between=family.confounder_on_cause)
        b = rho * draws.uniform(between=family.confounder_on_outcome) * bias_sign
        c = draws.uniform(between=family.cause_on_outcome) * effect_sign
        through_tanh[todo, cause[todo], CONFOUNDER] = a[todo]
        through_tanh[todo, outcome[todo], CONFOUNDER] = b[todo]
        through_tanh[todo, outcome[todo], cause[todo]] = c[todo]
        todo = todo[kind[todo] == "trap"]
        if len(todo):
            todo = todo[correlation(worlds[todo]) * sign[todo] >= 0]
        if not len(todo):
            return worlds
    raise EvtypeError(
        f"At rho = {rho[todo].max():g} the confounder is too weak to make traps: correlation and "
        'effect keep the same sign. Raise rho, or set kind = "opposed", which is not checked.'
    )
