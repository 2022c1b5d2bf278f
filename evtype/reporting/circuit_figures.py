"""A circuit as a graph, its faithfulness curve, and a subspace's scores by rank."""

import re
from itertools import product

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import FancyBboxPatch
from matplotlib.ticker import NullLocator, StrMethodFormatter

from evtype.drawing import charts
from evtype.drawing.style import BLUE, INK, VERMILION
from evtype.drawing.text import as_text, legible, names, number, telling_apart
from evtype.errors import EvtypeError
from evtype.reporting.dissection_figures import BANDS, stacked

MOST_EDGES = 60
FAITHFUL = 0.8
# In inches, which are also the units of the graph's axes.
NODE_WIDTH, NODE_HEIGHT, SLOT = 0.66, 0.22, 0.45
PORTS = {"q": -0.22, "k": 0.0, "v": 0.22}
SUBSPACE_SITE = ["hook", "layer", "rows", "head"]
SEARCHES = {"learned": "learned", "random": "random", "untrained": "learned in an untrained model"}
SUBSPACE_SCORES = {
    "explained": "Explained is 1 where swapping the subspace reproduces the stated change exactly, "
    "and 0 where it is no better than no edit.",
    "release": "Release is the average share of the stated change that the swap reproduces.",
}


def strongest_edges(edges: pd.DataFrame, n: int) -> pd.DataFrame:
    """The first `n`, as the curve counts them. Edges that a user listed may have no score."""
    return edges.head(n).fillna({"score": 0.0})


def _depth(node: str) -> float:
    """Heads come before the MLP of their layer."""
    if found := re.fullmatch(r"L(\d+)(H\d+|MLP)", node):
        return int(found[1]) + 0.5 * (found[2] == "MLP")
    if node not in ("embed", "logits"):
        raise EvtypeError(
            f"The edges name an unknown node, {node[:40]!r}; nodes are embed, logits, heads such "
            "as L9H6, and MLPs such as L3MLP."
        )
    return -1 if node == "embed" else np.inf


def _ease(t: np.ndarray) -> np.ndarray:
    return t * t * (3 - 2 * t)


def _arrange(level: np.ndarray, start: np.ndarray, end: np.ndarray, pitch: float) -> np.ndarray:
    """Each node's x. Nodes move in turn to where edges are short, and cross few nodes or edges."""
    n_slots = max(2 * int(np.bincount(level).max()) + 1, min(21, 9 + len(start) // 3))
    slots = (np.arange(n_slots) - (n_slots - 1) / 2) * SLOT
    x = np.zeros(len(level))
    for own in (np.flatnonzero(level == each) for each in np.unique(level)):
        x[own] = (np.arange(len(own)) - (len(own) - 1) / 2) * 2 * SLOT
    along = (np.arange(level.max() + 1) - level[start, None]) / (level[end] - level[start])[:, None]
    passes, eased = (along > 0) & (along < 1), _ease(along)  # edge, level
    spans = ((along >= 0) & (along < 1))[:, :-1]
    together = spans[:, None] & spans

    def cost(x: np.ndarray, care: float) -> float:
        at = x[start, None] + (x[end] - x[start])[:, None] * eased
        hidden = passes[:, level] & (np.abs(at[:, level] - x) < NODE_WIDTH / 2 + 0.22)
        gap = at[:, None] - at
        crossings = (together & (gap[..., :-1] * gap[..., 1:] < 0)).sum() / 2
        slant = np.abs(x[end] - x[start]) / (pitch * (level[end] - level[start]))
        tangle = 8 * hidden.sum() + 0.5 * crossings
        return care * tangle + 0.2 * (slant**2).sum() + 0.05 * np.abs(x).sum()

    # Minding tangles little at first lets neighbours find each other before they settle.
    for care, node in product((0.02, 0.1, 0.3, 1, 1), range(len(x))):
        options = [x]
        for slot in slots:
            near = np.flatnonzero((level == level[node]) & (np.abs(x - slot) < 2 * SLOT - 0.01))
            near, moved = near[near != node], x.copy()
            if not len(near):
                moved[node] = slot
            else:
                moved[node], moved[near[0]] = x[near[0]], x[node]
            options.append(moved)
        x = options[int(np.argmin([cost(option, care) for option in options]))]
    return x


def graph_figure(edges: pd.DataFrame, n: int = MOST_EDGES // 2) -> Figure:
    """The `n` strongest edges, from the embedding at the bottom to the logits at the top."""
    top = strongest_edges(edges, n)
    if top.empty:
        raise EvtypeError("There is no edge, so there is no circuit to draw.")
    receivers = as_text(top["receiver"]).str.extract(r"(?s)^(.*?)(?:\.([qkv]))?$").fillna("")
    places, nodes = pd.factorize(pd.concat([as_text(top["sender"]), receivers[0]]))
    start, end = places.reshape(2, -1)
    depths, level = np.unique([_depth(node) for node in nodes], return_inverse=True)
    if (wrong := level[start] >= level[end]).any():
        sender, receiver = top[wrong].iloc[0][["sender", "receiver"]]
        raise EvtypeError(f"The edge from {sender} to {receiver} runs backwards; leave it out.")
    pitch = float(np.clip(10 / len(depths), 0.55, 1.25))
    x, y = _arrange(level, start, end, pitch), pitch * level

    width, height = max(np.ptp(x) + 1.2, 6.5), y.max() + 0.5
    figure, (axes,) = charts.panel_grid(1, width, height - 0.3)
    centre = (x.max() + x.min()) / 2
    axes.set(xlim=(centre - width / 2, centre + width / 2), ylim=(-0.25, y.max() + 0.25))
    axes.set_axis_off()
    for node, place in zip(nodes, zip(x, y, strict=True), strict=True):
        _draw_node(axes, node, *place)
    wires = top.assign(
        x0=x[start], y0=y[start] + NODE_HEIGHT / 2, y1=y[end] - NODE_HEIGHT / 2,
        x1=x[end] + receivers[1].map(PORTS).fillna(0), port=receivers[1],
    )  # fmt: skip
    # Edges fan out along a node in the order of where they go, so that each can be followed.
    slant = (wires["x1"] - wires["x0"]) / (wires["y1"] - wires["y0"]) ** 2
    wires["x0"] += _fan(slant, wires["sender"])
    wires["x1"] += _fan(-slant, wires["receiver"]) * (wires["port"] == "")
    _draw_edges(axes, wires, np.stack([x, y], 1))
    charts.legend_below(figure)
    text = (
        f"The first {len(top)} of {len(edges):,} edges, which run upwards. The widest has the "
        f"score {number(max(top['score'], key=abs), 3)}. An edge enters a head at its query (q), "
        "key (k) or value (v)."
    )
    charts.caption(
        figure, text + " Its number says which token positions it joins." * ("rows" in top)
    )
    return figure


def _fan(slant: pd.Series, nodes: pd.Series) -> pd.Series:
    own = slant.groupby(nodes)
    count = own.transform("size")
    return (own.rank(method="first") - (count + 1) / 2) * np.minimum(0.08, 0.9 * NODE_WIDTH / count)


def _draw_node(axes: Axes, node: str, x: float, y: float) -> None:
    colour = "#FBE7B8" if "MLP" in node else "#DDEEF8" if "H" in node else "#E8E8E8"
    corner = (x - NODE_WIDTH / 2, y - NODE_HEIGHT / 2)
    shape = "round,pad=0,rounding_size=0.05"
    axes.add_patch(
        FancyBboxPatch(corner, NODE_WIDTH, NODE_HEIGHT, shape, fc=colour, ec=INK, lw=0.7, zorder=4)
    )
    axes.text(x, y, node, ha="center", va="center_baseline", fontsize=9, zorder=5)


def _around(x: np.ndarray, y: np.ndarray, nodes: np.ndarray) -> np.ndarray:
    """Bend an edge past each node in its way, since it would seem to end there."""
    for node_x, node_y in nodes[(nodes[:, 1] > y[0]) & (nodes[:, 1] < y[-1])]:
        offset = np.interp(node_y, y, x) - node_x
        if abs(offset) < SLOT - 0.06:
            push = np.copysign(SLOT - 0.03 + 0.15 * abs(offset), offset) - offset
            reach = min(1.1, node_y - y[0], y[-1] - node_y)
            x = x + push * _ease(np.clip(1 - np.abs(y - node_y) / reach, 0, 1))
    return x


def _draw_edges(axes: Axes, wires: pd.DataFrame, nodes: np.ndarray) -> None:
    t = np.linspace(0, 1, 161)
    widths = 0.6 + 5.4 * wires["score"].abs() / max(wires["score"].abs().max(), 1e-12)
    # Edges that differ only in their positions bow apart.
    twins = wires.groupby(["sender", "receiver"])["score"]
    bows = 0.14 * (twins.cumcount() - (twins.transform("size") - 1) / 2)
    rows = as_text(wires["rows"]) if "rows" in wires else pd.Series("", wires.index)
    numbers = {name: str(n + 1) for n, name in enumerate(rows[rows != ""].unique())}
    badges = np.empty((0, 2))
    for index, wire in wires.iterrows():
        colour = BLUE if wire["score"] >= 0 else VERMILION
        x = wire["x0"] + (wire["x1"] - wire["x0"]) * _ease(t) + bows[index] * np.sin(np.pi * t)
        y = wire["y0"] + (wire["y1"] - wire["y0"]) * t
        x = _around(x, y, nodes)
        axes.plot(x, y, color=colour, linewidth=widths[index], alpha=0.7, solid_capstyle="butt")
        if rows[index]:
            # The place nearest the middle that is clear of other numbers, or else the clearest.
            spots = np.stack([x, y], 1)[32:108:4]
            clear = np.linalg.norm(spots[:, None] - badges, axis=2).min(1, initial=0.2)
            spot = spots[np.argmax(clear - 1e-4 * np.abs(np.arange(len(spots)) - 12))]
            _badge(axes, spot[0], spot[1], numbers[rows[index]], colour, "circle")
            badges = np.vstack([badges, spot])
    for _, wire in wires[wires["port"] != ""].drop_duplicates("receiver").iterrows():
        _badge(axes, wire["x1"], wire["y1"] - 0.06, wire["port"], INK, "square")
    for name, colour in (("positive score", BLUE), ("negative score", VERMILION)):
        axes.plot([], [], color=colour, linewidth=3, alpha=0.7, gid=name)
    for name, mark in numbers.items():
        axes.plot([], [], linestyle="", gid=f"{mark}: {legible(name, 30)}")


def _badge(axes: Axes, x: float, y: float, text: str, colour: str, shape: str) -> None:
    box = {"boxstyle": f"{shape},pad=0.15", "fc": "white", "ec": colour, "lw": 0.5}
    axes.text(x, y, text, ha="center", va="center", fontsize=7, bbox=box, zorder=6)


def faithfulness_figure(curve: pd.DataFrame) -> Figure:
    columns = {
        "faithfulness": "only the top edges are kept",
        "removed": "only the top edges are removed",
        "random": "only random edges are kept",
    }
    table = curve.rename(columns={"random_min": "random_low", "random_max": "random_high"})
    figure, (axes,) = charts.panel_grid(1, 7.6, 3.9)
    charts.draw_lines(axes, stacked(table, columns, ["n_edges"]), "n_edges", "value", (0, 1))
    axes.axhline(FAITHFUL, color="#888888", linewidth=0.7, linestyle=":", zorder=0)
    axes.set_xscale("symlog", linthresh=1, linscale=0.4)
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    axes.set(
        xlabel="edges", ylabel="faithfulness", xlim=(-0.15, 1.2 * max(1, curve["n_edges"].max()))
    )
    charts.legend_below(figure)
    text = (
        "Faithfulness is 0 with every edge from the donor, and 1 for the whole model. Bands are "
        "95% intervals, or the range of the random circuits."
    )
    charts.caption(figure, text)
    return figure


def subspace_figure(scores: pd.DataFrame, column: str = "explained") -> Figure:
    """A panel for each site, with a line for each search."""
    keys = [key for key in SUBSPACE_SITE if key in scores]
    sites = names(scores, [*keys, *telling_apart(scores, [], [*keys, "rank", "search"])])
    scores = charts.with_series(scores, as_text(scores["search"]).replace(SEARCHES))
    groups = list(scores.groupby(sites, sort=False))
    width = 6.4 if len(groups) == 1 else 3.8
    figure, every = charts.panel_grid(len(groups), width, 0.9 + 0.45 * width, sharey=True)
    for axes, (site, rows) in zip(every, groups, strict=True):
        charts.draw_lines(axes, rows, "rank", column, (0, 1))
        ranks = rows["rank"].dropna().drop_duplicates().sort_values()
        axes.set_xscale("symlog", base=2, linthresh=1)
        axes.set_xticks(ranks, as_text(ranks))
        axes.xaxis.set_minor_locator(NullLocator())
        axes.set_xlim(0.85 * ranks.min() - 0.05, 1.2 * ranks.max() + 0.05)
        axes.set(xlabel="dimensions (rank)", ylabel=column)
        axes.set_title(legible(site, int(11 * width)), size=10)
    charts.legend_below(figure)
    charts.caption(figure, SUBSPACE_SCORES[column] + BANDS)
    return figure
