"""One world as a picture, with its prompt decoded."""

from pathlib import Path
from typing import Any

import numpy as np

from evtype.errors import explained
from evtype.evidence import Condition, under
from evtype.files import check_output
from evtype.lm.grammar import explain
from evtype.lm.plain import plain_prompts
from evtype.lm.tokenizer import decode
from evtype.reporting.saving import PICTURE, save_picture
from evtype.reporting.tour import Edge, Node, Tour
from evtype.reporting.world_figures import world_figure
from evtype.runs.shipped import RunLike
from evtype.scoring.battery import DrawnCase
from evtype.scoring.scorer import consult
from evtype.workflows.configure import configure_gpt
from evtype.workflows.run import open_reading_run
from evtype.worlds import (
    NAMES,
    Declared,
    Source,
    correlation,
    effect,
    pick,
    simulate,
    true_curves,
    world_draws,
)

N_POINTS = 300


@explained()
def show(
    run: RunLike | None = None,
    out: str | Path | None = None,
    *,
    world: int = 0,
    condition: Condition = "as_trained",
    worlds: str | Path | Source | None = None,
    **battery: Any,
) -> Tour:
    """Describe a test world, and draw it to `out` if given. A run adds its answers and format."""
    path = None if out is None else check_output(out, PICTURE)
    opened = None if run is None else open_reading_run(run)
    config = opened.config if opened else configure_gpt(None, {"worlds": worlds or {}})
    chosen = config.battery(worlds, **battery)
    (case,) = chosen.cases([world])
    evidence = under(condition, case.evidence)
    answers = (
        case.curve(consult(opened.reader(), evidence, case.queries).value)[0] if opened else None
    )

    noise = world_draws(chosen.domain, chosen.seed, [world], "picture").normal(
        case.worlds.n_nodes, N_POINTS
    )
    values = simulate(case.worlds, noise)
    x, y = (
        pick(case.worlds, values, c[:, None])[0] for c in (case.worlds.cause, case.worlds.outcome)
    )
    grid = np.linspace(-2, 2, 41)
    tokens = plain_prompts(evidence[:1], case.queries[:1], config.prompt).tokens[-1].numpy()
    tour = Tour(
        world=world,
        nodes=_nodes(case, chosen.worlds),
        edges=[
            Edge(parent=parent, child=child, mechanism=case.worlds.mechanisms[kind], weight=weight)
            for (child, parent, kind), weight in np.ndenumerate(case.worlds.weight[0])
            if weight
        ],
        correlation=correlation(case.worlds)[0],
        effect=effect(case.worlds)[0],
        passive=list(zip(x.round(3), y.round(3), strict=True)),
        do_curve=list(zip(grid, true_curves(case.worlds, grid).done[0].round(4), strict=True)),
        answers=[] if answers is None else list(zip(case.grid, answers, strict=True)),
        prompt=explain(decode(tokens), config.prompt),
    )
    if path:
        save_picture(world_figure(tour), path)
    return tour


def _nodes(case: DrawnCase, source: Source) -> list[Node]:
    worlds = case.worlds
    columns = worlds.columns[0].tolist()
    letters = {node: NAMES[name] for node, name in zip(columns, worlds.names[0], strict=True)}
    declared = list(source.in_causal_order()) if isinstance(source, Declared) else []
    roles = {columns[worlds.cause[0]]: "cause", columns[worlds.outcome[0]]: "outcome"}
    return [
        Node.parse(
            {
                "letter": letters.get(node, "?" if declared else "Z"),
                "name": declared[node] if declared else "",
                "role": roles.get(node, "other" if node in letters else "hidden"),
            }
        )
        for node in range(worlds.n_nodes)
    ]
