"""The do-curves that `evtype ask` found."""

from matplotlib.figure import Figure

from evtype.drawing.style import BLUE, GREEN, INK, VERMILION, panels, styled
from evtype.reporting.asked import Asked

LINES = {
    "passive": ("model, passive rows", VERMILION, "o-"),
    "experiments": ("model, experiments", BLUE, "o-"),
    "both": ("model, both", GREEN, "o-"),
    "least_squares": ("least squares, all rows", INK, "--"),
}


@styled
def draw_asked(asked: Asked) -> Figure:
    figure, (axes,) = panels(1, 5.6, 4)
    for name, curve in asked.curves.groupby("evidence", sort=False):
        label, colour, line = LINES[name]
        axes.plot(curve["treatment"], curve["outcome"], line, color=colour, label=label, ms=4)
    axes.set(xlabel=f"{asked.treatment[:40]}, when set", ylabel=f"expected {asked.outcome[:40]}")
    axes.legend(ncols=2, loc="upper center", bbox_to_anchor=(0.5, -0.16))
    return figure
