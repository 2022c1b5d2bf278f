"""One world as plain data: all that its picture needs."""

from typing import Any, Literal

import numpy as np

from evtype.scoring import Battery
from evtype.scoring.battery import DrawnBatch
from evtype.settings import Settings
from evtype.worlds import NAMES, Declared, Source, pick, simulate, truth, world_draws


class Node(Settings):
    letter: str
    name: str
    role: Literal["cause", "outcome", "hidden", "other"]


class Edge(Settings):
    parent: int
    child: int
    mechanism: str
    weight: float


class Tour(Settings):
    world: int
    nodes: list[Node]
    edges: list[Edge]
    correlation: float
    effect: float
    # (x, y) points: passive samples, true means under do(X = x), and a model's mean answers.
    passive: list[tuple[float, float]]
    do_curve: list[tuple[float, float]]
    answers: list[tuple[float, float]]
    # One prompt, record by record, with what each says.
    prompt: list[tuple[str, str]]

    def letter(self, role: str) -> str:
        return next(node.letter for node in self.nodes if node.role == role)

    @property
    def is_trap(self) -> bool:
        return self.correlation * round(self.effect, 9) < 0


def tour_of(
    battery: Battery, batch: DrawnBatch, answers: np.ndarray | None, prompt: list[tuple[str, str]]
) -> Tour:
    worlds, draws = batch.worlds, world_draws(battery.domain, battery.seed, [*batch.ids], "picture")
    values = simulate(worlds, draws.normal(worlds.n_nodes, 300))
    x, y = (pick(worlds, values, c[:, None])[0] for c in (worlds.cause, worlds.outcome))
    grid = np.linspace(-2, 2, 41)
    return Tour(
        world=batch.ids[0],
        nodes=_nodes(batch, battery.worlds),
        edges=[
            Edge(parent=parent, child=child, mechanism=worlds.mechanisms[kind], weight=weight)
            for (child, parent, kind), weight in np.ndenumerate(worlds.weight[0])
            if weight
        ],
        correlation=batch.corr[0],
        effect=truth.effect(worlds)[0],
        passive=list(zip(x.round(3), y.round(3), strict=True)),
        do_curve=list(zip(grid, truth.true_curves(worlds, grid).done[0].round(4), strict=True)),
        answers=[] if answers is None else list(zip(batch.grid, answers, strict=True)),
        prompt=prompt,
    )


def _nodes(batch: DrawnBatch, source: Source) -> list[Node]:
    worlds = batch.worlds
    columns = worlds.columns[0].tolist()
    letters = {node: NAMES[name] for node, name in zip(columns, worlds.names[0], strict=True)}
    declared = list(source.in_causal_order()) if isinstance(source, Declared) else []
    roles: dict[int, Any] = {
        columns[worlds.cause[0]]: "cause",
        columns[worlds.outcome[0]]: "outcome",
    }
    return [
        Node(
            letter=letters.get(node, "?" if declared else "Z"),
            name=declared[node] if declared else "",
            role=roles.get(node, "other" if node in letters else "hidden"),
        )
        for node in range(worlds.n_nodes)
    ]
