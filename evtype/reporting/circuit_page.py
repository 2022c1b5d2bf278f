"""The report of `evtype circuit`."""

import pandas as pd

from evtype.drawing.saving import render_page
from evtype.drawing.style import styled
from evtype.reporting import circuit_figures
from evtype.reporting.circuit_figures import FAITHFUL, MOST_EDGES
from evtype.reporting.kinds import CURVE, EDGES, checked


def render(name: str, edges: pd.DataFrame, faithfulness: pd.DataFrame, notes: list[str]) -> str:
    """A page that draws the smallest faithful circuit, and faithfulness by the number of edges."""
    edges = checked(edges, EDGES, "The table of edges")
    curve = checked(faithfulness, CURVE, "The table of faithfulness").sort_values("n_edges")
    reaching = curve[(curve["faithfulness"] >= FAITHFUL) & (curve["n_edges"] > 0)]
    enough = reaching.iloc[0].dropna().to_dict() if len(reaching) else {}
    n_drawn = int(min(enough.get("n_edges", MOST_EDGES), MOST_EDGES))
    return render_page(
        __package__,
        "circuit.html",
        name=name,
        notes=notes,
        edges=edges,
        faithfulness=curve,
        faithful=FAITHFUL,
        enough=enough,
        drawn=circuit_figures.strongest_edges(edges, n_drawn),
        graph=styled(circuit_figures.graph_figure)(edges, n_drawn),
        curve=styled(circuit_figures.faithfulness_figure)(curve),
    )
