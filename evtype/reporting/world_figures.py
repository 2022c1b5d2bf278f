"""A world drawn: its graph, what passive records suggest, and what experiments find."""

import textwrap

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import FancyArrowPatch

from evtype.drawing.style import BLUE, GREY, INK, ORANGE, VERMILION, styled
from evtype.reporting.tour import Tour

NODE_COLOURS = {"cause": "#BFE0F5", "outcome": "#BFE0F5", "hidden": "white", "other": "#EEEEEE"}


def draw_graph(axes: Axes, tour: Tour) -> None:
    angle = np.pi / 2 + 2 * np.pi * np.arange(len(tour.nodes)) / len(tour.nodes)
    places = np.stack([np.cos(angle), np.sin(angle)], 1)
    radius = min(15, 150 / len(tour.nodes))  # In points.
    for edge in tour.edges:
        roles = tour.nodes[edge.parent].role, tour.nodes[edge.child].role
        colour = BLUE if roles == ("cause", "outcome") else ORANGE if roles[0] == "hidden" else GREY
        start, end = places[edge.parent], places[edge.child]
        arrow = FancyArrowPatch(
            tuple(start), tuple(end), arrowstyle="-|>", mutation_scale=14, color=colour,
            linewidth=1.1 if colour == GREY else 2, shrinkA=radius + 1, shrinkB=radius + 1,
            zorder=1 if colour == GREY else 2,
        )  # fmt: skip
        axes.add_patch(arrow)
        if colour != GREY:
            box = {"boxstyle": "round,pad=0.15", "facecolor": "white", "edgecolor": "none"}
            label = f"{edge.weight:+.1f}".replace("-", "−")
            x, y = 0.55 * start + 0.45 * end
            axes.text(x, y, label, ha="center", va="center", fontsize=8, bbox=box)
    for node, (x, y) in zip(tour.nodes, places, strict=True):
        outline = "--" if node.role == "hidden" else "-"
        axes.scatter(
            x, y, (2 * radius) ** 2, NODE_COLOURS[node.role], edgecolors=INK, linestyle=outline
        )
        axes.text(x, y, node.letter, ha="center", va="center", fontsize=11)
        notes = [
            textwrap.fill(node.name, 14, max_lines=2),
            "" if node.role == "other" else node.role,
        ]
        axes.annotate(
            "\n".join(filter(None, notes)), (x, y), (0, (radius + 3) * (1 if y > 0 else -1)),
            textcoords="offset points", ha="center", va="bottom" if y > 0 else "top", fontsize=8,
        )  # fmt: skip
    axes.set(xlim=(-1.4, 1.4), ylim=(-1.55, 1.55), title="What causes what")
    axes.set_axis_off()


def draw_passive(axes: Axes, tour: Tour) -> None:
    x, y = np.array(tour.passive).T
    axes.scatter(x, y, s=9, color=ORANGE, alpha=0.6, linewidths=0)
    title = f"Watching: correlation {tour.correlation:+.2f}".replace("-", "−")
    axes.set(xlabel=f"{tour.letter('cause')}, as seen", ylabel=tour.letter("outcome"), title=title)


def draw_do_curve(axes: Axes, tour: Tour) -> None:
    axes.plot(*np.array(tour.do_curve).T, color=BLUE, linewidth=2, label="truth")
    if tour.answers:
        axes.plot(*np.array(tour.answers).T, "o--", color=VERMILION, label="the model's answers")
        axes.legend()
    title = f"Experimenting: effect {round(tour.effect, 9) + 0:+.2f}".replace("-", "−")
    axes.set(
        xlabel=f"{tour.letter('cause')}, as set",
        ylabel=f"mean of {tour.letter('outcome')}",
        title=title,
    )


@styled
def world_figure(tour: Tour) -> Figure:
    caption = 0.2 * len(tour.prompt) + 0.35
    figure = Figure(figsize=(11, 3.4 + caption), layout="constrained")
    top, bottom = figure.subfigures(2, 1, squeeze=False, height_ratios=[3.4, caption])[:, 0]
    for axes, draw in zip(
        top.subplots(1, 3), (draw_graph, draw_passive, draw_do_curve), strict=True
    ):
        draw(axes, tour)
    width = max(len(tokens) for tokens, _ in tour.prompt)
    lines = [f"{tokens:{width}}   {meaning}" for tokens, meaning in tour.prompt]
    size = min(9, 1280 / max(map(len, lines)))
    bottom.text(
        0.01, 0.92, "\n".join(lines), family="monospace", va="top", fontsize=size, linespacing=1.4
    )
    return figure
