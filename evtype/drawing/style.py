"""The one plot style. Its colours are Okabe and Ito's, safe for colour-blind readers."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import matplotlib as mpl
import numpy as np
import pandas as pd
from cycler import cycler
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from evtype.drawing.text import font_families

BLUE, ORANGE, GREEN, VERMILION, PINK = "#0072B2", "#E69F00", "#009E73", "#D55E00", "#CC79A7"
GREY, INK = "#C8C8C8", "#222222"
VERDICT_COLOURS = {"hit": BLUE, "flat": GREY, "reversed": VERMILION}
ROW_NAMES = {"obs": "passive", "probe": "probes"}

STYLE: dict[Any, Any] = {
    "font.size": 10,
    "axes.titlesize": 11,
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.prop_cycle": cycler(color=[BLUE, VERMILION, GREEN, ORANGE, PINK]),
    "legend.frameon": False,
    "legend.fontsize": 9,
    "hatch.linewidth": 0.6,
    "text.parse_math": False,  # Users' variable names stay text.
}


def styled[**P, T](draw: Callable[P, T]) -> Callable[P, T]:
    """Draw in the house style, without changing the caller's own."""

    @wraps(draw)
    def in_style(*args: P.args, **kwargs: P.kwargs) -> T:
        with mpl.rc_context(STYLE | {"font.family": font_families()}):
            return draw(*args, **kwargs)

    return in_style


def panels(
    n: int, width: float, height: float, ratios: list[float] | None = None
) -> tuple[Figure, list[Axes]]:
    figure = Figure(figsize=(width, height), layout="constrained")
    return figure, list(figure.subplots(1, n, squeeze=False, width_ratios=ratios)[0])


@styled
def single(
    draw: Callable[..., object], *data: Any, size: tuple[float, float], **options: Any
) -> Figure:
    """A figure of one panel, filled by `draw(axes, *data, **options)`."""
    figure, (axes,) = panels(1, *size)
    draw(axes, *data, **options)
    return figure


def draw_estimates(
    axes: Axes, x: ArrayLike, rows: pd.DataFrame, column: str = "value", **style: Any
) -> None:
    """Points with their intervals, from `value, low, high` or from `NAME, NAME_low, NAME_high`."""
    prefix = "" if column == "value" else f"{column}_"
    arms = np.abs(rows[[f"{prefix}low", f"{prefix}high"]].to_numpy().T - rows[column].to_numpy())
    axes.errorbar(x, rows[column], arms, **{"marker": "o", "markersize": 5, "capsize": 2, **style})
