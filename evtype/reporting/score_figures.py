"""Verdicts as bars, and scores over training."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from evtype.drawing.style import GREEN, INK, VERDICT_COLOURS

CURVE_NAMES = {"erased_hit": "hit, passive records erased", "false_effect": "false effect"}


def draw_verdicts(
    axes: Axes,
    bars: Mapping[str, Mapping[str, float]],
    faded: Sequence[str] = (),
    exact: bool = False,
) -> None:
    """A bar for each label, split by its shares of hit, flat and reversed worlds.

    With `exact`, shares get a decimal, and those too narrow for their number get it beside the bar.
    """
    narrowest, margin = (0.14, 0.15) if exact else (0.075, 0)
    left = np.zeros(len(bars))
    for verdict, colour in VERDICT_COLOURS.items():
        shares = np.nan_to_num([bar[verdict] for bar in bars.values()])
        drawn = axes.barh(range(len(bars)), shares, 0.72, left, color=colour, label=verdict)
        for row, (label, patch, share) in enumerate(zip(bars, drawn, shares, strict=True)):
            patch.set_alpha(0.45 if label in faded else 1)
            text = f"{round(100 * share, 1):g}%" if exact else f"{share:.0%}"
            if share >= narrowest:
                ink = INK if verdict == "flat" or label in faded else "white"
                centre = left[row] + share / 2
                axes.text(centre, row, text, ha="center", va="center", color=ink, fontsize=8.5)
            elif exact and verdict != "flat":
                x, side = (-0.015, "right") if verdict == "hit" else (1.015, "left")
                axes.text(x, row, text, ha=side, va="center", color=colour, fontsize=8.5)
        left += shares
    axes.set_yticks(range(len(bars)), list(bars))
    axes.set(xlim=(-margin, 1 + margin), xticks=[], ylim=(len(bars) - 0.5, -0.5))
    axes.tick_params(left=False)
    axes.spines[:].set_visible(False)
    axes.legend(
        ncols=3, loc="upper center", bbox_to_anchor=(0.5, 0), columnspacing=1, handlelength=1
    )


def draw_rates(axes: Axes, metrics: pd.DataFrame) -> None:
    colours = {**VERDICT_COLOURS, "erased_hit": GREEN, "false_effect": INK}
    for name, colour in colours.items():
        if name in metrics and metrics[name].notna().any():
            axes.plot(
                metrics["step"],
                metrics[name],
                "o-",
                ms=3,
                color=colour,
                label=CURVE_NAMES.get(name, name),
            )
    axes.set(ylim=(-0.03, 1.03), xlabel="step", title="Verdicts on validation worlds")
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.legend(ncols=2, loc="upper center", bbox_to_anchor=(0.5, -0.2))


def draw_curve(axes: Axes, metrics: pd.DataFrame, column: str, title: str) -> None:
    axes.plot(metrics["step"], metrics[column], "o-", ms=3)
    axes.set(xlabel="step", title=title)
    if not column.startswith(("loss", "nll", "coverage")):
        axes.axhline(0, color=INK, linewidth=0.6)
