"""The three kinds of panel that most pictures are made of: dots, lines and heat maps."""

import math
import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure, SubFigure
from matplotlib.image import AxesImage
from matplotlib.patches import Rectangle
from matplotlib.text import Text
from matplotlib.ticker import FuncFormatter, MaxNLocator

from evtype.drawing.style import BLUE, GREEN, INK, ORANGE, PINK, VERMILION
from evtype.drawing.text import legible, number

COLOURS = (BLUE, VERMILION, GREEN, ORANGE, PINK, INK, "#56B4E9")
MARKERS = "osD^v"
SLIDE_WIDTH = 14  # In inches.


def grid_shape(n: int, width: float, room: float = SLIDE_WIDTH) -> tuple[int, int]:
    """Rows and columns for `n` panels of this width, with as few gaps as may be."""
    rows = math.ceil(n / max(1, int(room / width)))
    return rows, math.ceil(n / rows)


def fill(figure: Figure | SubFigure, n: int, shape: tuple[int, int], **shared: Any) -> list[Axes]:
    every = list(figure.subplots(*shape, squeeze=False, **shared).flat)
    for spare in every[n:]:
        spare.remove()
    return every[:n]


def panel_grid(
    n: int, width: float, height: float, margin: float = 0, **shared: Any
) -> tuple[Figure, list[Axes]]:
    """`n` panels of this size in inches, in rows as wide as a slide. `margin` is for labels."""
    rows, columns = grid_shape(n, width, SLIDE_WIDTH - margin)
    figure = Figure((max(5.6, margin + columns * width), rows * height + 0.4), layout="constrained")
    return figure, fill(figure, n, (rows, columns), **shared)


def label_room(labels: Sequence[str] | pd.Series) -> float:
    """About how many inches the longest label takes."""
    widths = (sum(0.11 if c.isupper() else 0.075 for c in legible(label)) for label in labels)
    return max(widths, default=0)


def caption(figure: Figure, text: str) -> None:
    """A sentence or two above the panels, which says how to read them."""
    lines = textwrap.wrap(legible(text, 2000), int(13 * figure.get_figwidth()))
    figure.suptitle("\n".join(lines), x=0.008, ha="left", fontsize=9.5, color="#555555")
    figure.set_figheight(figure.get_figheight() + 0.17 * len(lines) + 0.1)
    figure.set_layout_engine("constrained", h_pad=0.07, w_pad=0.07)


def add_title(figure: Figure, title: str) -> None:
    """A heading above the caption. The layout makes room for just one, so that gets blank lines."""
    lines = textwrap.wrap(legible(title, 300), int(8.5 * figure.get_figwidth()))
    caption = "\n" * (2 * len(lines)) + figure.get_suptitle()
    figure.suptitle(caption, x=0.008, ha="left", fontsize=9.5, color="#555555")
    figure.set_figheight(figure.get_figheight() + 0.32 * len(lines))
    top = 1 - 0.1 / figure.get_figheight()
    figure.text(0.008, top, "\n".join(lines), va="top", fontsize=14, color=INK)


def resize(figure: Figure, size: tuple[float, float]) -> None:
    """The text and the dots grow or shrink as much as the tighter side does."""
    factor = min(np.divide(size, figure.get_size_inches()))
    for text in set(figure.findobj(Text)):
        text.set_fontsize(float(text.get_fontsize()) * factor)
    for line in (line for axes in figure.axes for line in axes.lines):
        line.set_markersize(line.get_markersize() * factor)
    figure.set_size_inches(size)


def in_percent(axis: Axis) -> None:
    axis.set_major_formatter(
        FuncFormatter(lambda share, _: f"{round(100 * share, 6) + 0:g}%".replace("-", "−"))
    )


def legend_below(figure: Figure) -> None:
    """One legend for all the panels, if there is anything to tell apart."""
    found: dict[str, Any] = {}
    for axes in figure.axes:
        for line in axes.lines:
            if name := line.get_gid():  # A label that starts with _ would be left out.
                found.setdefault(name, line)
    if found:
        columns = max(1, int(figure.get_figwidth() / (label_room([*found]) + 0.7)))
        labels = [f" {name}" for name in found]
        figure.legend(found.values(), labels, loc="outside lower center", ncols=columns)
        figure.set_figheight(figure.get_figheight() + 0.22 * math.ceil(len(found) / columns))


def _series(table: pd.DataFrame) -> list[tuple[dict[str, Any], pd.DataFrame]]:
    """The look and the rows of each `series`. A categorical keeps its looks from panel to panel."""
    series = table.get("series", pd.Series("", table.index))
    order = series.cat.categories if series.dtype == "category" else series.unique()
    looks = (
        {"color": COLOURS[n % 7], "marker": MARKERS[n // 7 % 5], "gid": legible(name) or None}
        for n, name in enumerate(order)
    )
    return [(look, table[series == name]) for look, name in zip(looks, order, strict=True)]


def with_series(table: pd.DataFrame, names: pd.Series) -> pd.DataFrame:
    return table.assign(series=pd.Categorical(names, names.unique()))


def _interval(rows: pd.DataFrame, column: str, span: tuple[float, float]) -> np.ndarray:
    ends = ["low", "high"] if column == "value" else [f"{column}_low", f"{column}_high"]
    found = rows.reindex(columns=ends).to_numpy(float).T.clip(*span)
    return np.where(np.isfinite(rows[column].to_numpy(float)), found, np.nan)


def _span(values: pd.Series) -> tuple[float, float]:
    """How far intervals are drawn. One that is nearly endless would squash all the points."""
    finite = values[np.isfinite(values)]
    reach = 3 * max(1.0, finite.abs().max() if len(finite) else 1.0)
    return -reach, reach


def draw_dots(axes: Axes, table: pd.DataFrame, column: str, marks: Sequence[float] = (0,)) -> None:
    """A line for each `label`, on which each `series` has a dot and its interval."""
    given = table["label"]
    labels = list(given.cat.categories if given.dtype == "category" else given.unique())
    every = _series(table)
    for n, (look, rows) in enumerate(every):
        y = np.array([labels.index(label) for label in rows["label"]], float)
        y += 0.7 * ((n + 0.5) / len(every) - 0.5)
        axes.hlines(y, *_interval(rows, column, _span(table[column])), color=look["color"])
        axes.plot(rows[column].to_numpy(float), y, linestyle="", markersize=5, **look)
    for mark in marks:
        axes.axvline(mark, color="#888888", linewidth=0.7, zorder=0)
    axes.set_yticks(range(len(labels)), [legible(label) for label in labels])
    axes.set_ylim(len(labels) - 0.5, -0.5)
    axes.tick_params(left=False)
    axes.locator_params("x", nbins=4)
    axes.grid(axis="y", color="#EEEEEE")
    axes.set_axisbelow(True)
    _say_if_empty(axes, table[column])


def draw_lines(
    axes: Axes, table: pd.DataFrame, x: str, column: str, marks: Sequence[float] = (0,)
) -> None:
    """A line for each `series`, with its interval as a band. One with no `x` is drawn level."""
    for look, rows in _series(table):
        placed = rows.dropna(subset=x).sort_values(x)
        if len(placed):
            at, ends = placed[x].to_numpy(float), _interval(placed, column, _span(table[column]))
            if len(placed) > 1:
                axes.fill_between(at, *ends, color=look["color"], alpha=0.18, linewidth=0)
            else:
                axes.vlines(at, *ends, color=look["color"])
            axes.plot(at, placed[column].to_numpy(float), markersize=4, **look)
        for level in rows.loc[rows[x].isna(), column].dropna():
            axes.axhline(level, linestyle="--", color=look["color"], gid=look["gid"])
    for mark in marks:
        axes.axhline(mark, color="#888888", linewidth=0.7, zorder=0)
    if (table[x].dropna() % 1 == 0).all():
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
    axes.set_xlabel(x)
    _say_if_empty(axes, table[column])


def _say_if_empty(axes: Axes, values: pd.Series) -> None:
    if values.isna().all():
        axes.text(0.5, 0.5, "no estimate", transform=axes.transAxes, ha="center", color="#888888")


def set_labels(axis: Axis, labels: Sequence[str], most: int = 1000, **style: Any) -> None:
    """Tick labels, of which only every second, third or so is shown if there are over `most`."""
    every = math.ceil(len(labels) / most)
    shown = [legible(label, 28) for label in labels[::every]]
    axis.set_ticks(np.arange(0, len(labels), every), shown, **style)


def draw_heat(
    axes: Axes,
    cells: np.ndarray,
    limit: float,
    centre: float = 0,
    written: np.ndarray | None = None,
    hatched: np.ndarray | None = None,
    fontsize: float = 9,
) -> AxesImage:
    """Blue above `centre` and red below it, with numbers in the cells that are `written`."""
    image = axes.imshow(cells, cmap="RdBu", vmin=centre - limit, vmax=centre + limit, aspect="auto")
    hatched = np.zeros(cells.shape, bool) if hatched is None else hatched
    digits = 2 if limit >= 0.1 else 3
    for y, x in np.argwhere(np.isfinite(cells) & (True if written is None else written)).tolist():
        ink = "white" if abs(cells[y, x] - centre) / limit > 0.65 / 1.15 else INK
        text = number(cells[y, x], digits) + "*" * bool(hatched[y, x])
        axes.text(x, y, text, ha="center", va="center", color=ink, fontsize=fontsize)
    for y, x in np.argwhere(hatched).tolist():
        hatch = Rectangle((x - 0.5, y - 0.5), 1, 1, fill=False, hatch="//", linewidth=0)
        hatch.set(edgecolor="#888888", alpha=0.6)
        axes.add_artist(hatch)
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    return image
