"""The outcome against the treatment, as `evtype ask` found it."""

import pandas as pd
from matplotlib.figure import Figure

from evtype.drawing.style import BLUE, GREEN, INK, ORANGE, VERMILION, panels, styled
from evtype.drawing.text import legible
from evtype.reporting.asked import Asked

LINES = {
    "passive": ("model, passive rows", VERMILION, "o-"),
    "experiments": ("model, experiments", BLUE, "o-"),
    "both": ("model, both", GREEN, "o-"),
    "least_squares": ("least squares, all rows", INK, "--"),
}


def draw_asked(asked: Asked) -> Figure:
    curves = asked.curves.drop(columns="draw_error")
    return curves_figure(curves, asked.treatment, asked.outcome)


@styled
def curves_figure(
    curves: pd.DataFrame, treatment: str = "treatment", outcome: str = "outcome"
) -> Figure:
    """With the column `draw_error`, a band shows the 95% interval over the drawn contexts."""
    figure, (axes,) = panels(1, 5.6, 4)
    for name, curve in curves.groupby("evidence", sort=False):
        label, colour, line = LINES.get(name, (legible(str(name)), ORANGE, "o-"))
        x, y = curve["treatment"], curve["outcome"]
        axes.plot(x, y, line, color=colour, label=label, ms=4)
        if "draw_error" in curve:
            half = 1.96 * curve["draw_error"]
            axes.fill_between(x, y - half, y + half, color=colour, alpha=0.2, linewidth=0)
    axes.set_xlabel(f"{legible(treatment[:40])}, when set")
    axes.set_ylabel(f"expected {legible(outcome[:40])}")
    axes.legend(ncols=2, loc="upper center", bbox_to_anchor=(0.5, -0.16))
    return figure
