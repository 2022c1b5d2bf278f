"""Any scan of sites: a map for each hook, beside the strongest sites with their intervals."""

import re
import textwrap
from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.image import AxesImage

from evtype.drawing import charts
from evtype.drawing.style import INK, ROW_NAMES
from evtype.drawing.text import as_text, legible, names, number, telling_apart
from evtype.errors import EvtypeError

SITE = ["hook", "layer", "head", "neuron", "rows", "sender"]
SETTING = ["arm", "edit", "donor", "recipient"]
AXIS_NAMES = {"rows": "", "sender_layer": "the sender's layer", "sender_head": "the sender's head"}
MOST_PANELS, MOST_NUMBERS, STRONGEST = 24, 60, 10
MEANINGS = {
    "release": "Release is the share of the donor's change in the slope that an edit reproduces.",
    "pairs": "Release is 0 at the corrupt prompt's metric and 1 at the clean prompt's.",
    "shift": "Shift is the change in the slope when a site comes from a run with swapped tags.",
    "mass": "Mass is the share of a head's attention that goes from the answer to some positions.",
}


class Panel(NamedTuple):
    """One map: its sites, and the columns whose values lie along its two axes."""

    title: str
    sites: pd.DataFrame
    x: str
    y: str


def scan_figure(summary: pd.DataFrame, column: str = "release") -> Figure:
    """`column` of a table with one row for each site, and for each step if it has steps."""
    sites, settings = _tidy(summary, column)
    is_pairs = sites["recipient"].isin(["clean", "corrupt"]).all()
    text = MEANINGS["pairs" if is_pairs else column]
    if is_pairs and sites["recipient"].nunique() == 1:
        text += f" The {sites['recipient'].iloc[0]} prompt is edited."
    if "pairs" in sites and sites["pairs"].nunique() > 1:
        text += " The prompts differ in length, so the late positions have fewer pairs."
    if "step" in sites:
        figure, more = _over_training(sites, settings, column)
    elif (sites["neuron"] != "").any() or not sites.duplicated(["hook", *settings]).any():
        # Neurons are too many for a map, and a map of one site shows nothing.
        top = _strongest(sites, [*SITE, *settings], 25)
        room = charts.label_room(top["label"])
        figure, (axes,) = charts.panel_grid(1, 5, 0.8 + 0.24 * len(top), room)
        _draw_strongest(axes, top, column, len(sites))
        more = ""
    else:
        figure, more = _maps(sites, settings, column)
    charts.caption(figure, f"{text} {more}")
    return figure


def _tidy(summary: pd.DataFrame, column: str) -> tuple[pd.DataFrame, list[str]]:
    """Labels as text, each site's `strength`, and the columns beside the site's that vary."""
    sites = summary.reindex(columns=list(dict.fromkeys([*summary, *SITE, *SETTING, "token"])))
    sites = sites.assign(**{key: as_text(sites[key]) for key in (*SITE, *SETTING, "token")})
    if "sender_layer" in sites:
        layer, head = (as_text(sites.pop(f"sender_{part}")) for part in ("layer", "head"))
        sites["sender"] = "L" + layer + "H" + head
    sites["rows"] = sites["rows"].str.replace(
        r"(?<![^.+])(obs|probe)(?![^.+])", lambda found: ROW_NAMES[found[0]], regex=True
    )
    settings = telling_apart(sites, SETTING, [*SITE, "step"])
    # An edit of the clean prompt that does nothing leaves the clean metric, which counts as 1.
    sites["centre"] = (sites["recipient"] == "clean").astype(float)
    settings += ["recipient"] * (sites["centre"].nunique() > 1 and "recipient" not in settings)
    if sites.duplicated([key for key in (*SITE, *settings, "step") if key in sites]).any():
        raise EvtypeError(
            "The table has a site twice, so one result would hide the other. Give each its own "
            'name first, as in table.assign(arm="seed 1").'
        )
    sites["recipient_name"] = "into " + sites["recipient"]
    sites["donor_name"] = "from " + sites["donor"]
    sites["fixed"] = sites.get("fixed", pd.Series(False, sites.index)).isin([True, "True"])
    sites["strength"] = (sites[column] - sites["centre"]).abs()
    worded = {"recipient": "recipient_name", "donor": "donor_name"}
    return sites, [worded.get(key, key) for key in settings]


def _site_names(sites: pd.DataFrame, keys: list[str]) -> pd.Series:
    position = ("position " + sites["rows"] + " " + sites["token"]).str.strip()
    sender = ("from " + sites["sender"]).where(sites["sender"] != "", "")
    rows = sites["rows"].mask(sites["rows"].str.fullmatch(r"-?\d+"), position)
    return names(sites.assign(rows=rows.mask(rows == "all", ""), sender=sender), keys)


def _varying(sites: pd.DataFrame) -> list[str]:
    return [key for key in SITE if sites[key].nunique() > 1]


def _strongest(sites: pd.DataFrame, keys: list[str], n: int) -> pd.DataFrame:
    """Sites that the wiring alone decides say nothing about the model, so they come last."""
    top = sites.sort_values(["fixed", "strength"], ascending=[True, False], kind="stable").head(n)
    top = top if top["fixed"].all() else top[~top["fixed"]]
    is_ragged = "pairs" in sites and sites["pairs"].nunique() > 1
    counts = " (" + as_text(top["pairs"]) + " pairs)" if is_ragged else ""
    return top.assign(label=_site_names(top, keys) + counts)


def _draw_strongest(axes: Axes, top: pd.DataFrame, column: str, total: int) -> None:
    charts.draw_dots(axes, top, column, top["centre"].unique())
    axes.tick_params(axis="y", labelsize=9)
    has_intervals = bool(top.filter([f"{column}_low"]).notna().any(axis=None))
    axes.set_xlabel(column + ", with its 95% interval" * has_intervals)
    axes.set_title(f"The strongest {len(top)} of {total:,}" if len(top) < total else "Each site")


def _over_training(sites: pd.DataFrame, settings: list[str], column: str) -> tuple[Figure, str]:
    sites = sites.assign(series=_site_names(sites, SITE[1:]))
    peaks = sites["strength"].mask(sites["fixed"], 0).groupby(sites["series"], sort=False).max()
    shown = sites[sites["series"].isin(peaks.nlargest(len(charts.COLOURS)).index)]
    shown = charts.with_series(shown, shown["series"])
    groups = list(shown.groupby(names(shown, ["hook", *settings]), sort=False))
    figure, every = charts.panel_grid(len(groups), 4.4, 3.3, 0.6, sharey=True)
    for axes, (title, rows) in zip(every, groups, strict=True):
        charts.draw_lines(axes, rows, "step", column, rows["centre"].unique())
        axes.set(title=legible(title), ylabel=column)
    charts.legend_below(figure)
    cut = f"The strongest {shown['series'].nunique()} of {len(peaks):,} sites are shown. "
    return figure, cut * (len(shown) < len(sites)) + "Bands are 95% intervals."


def _panels(sites: pd.DataFrame, settings: list[str]) -> list[Panel]:
    found = []
    is_path = sites["sender"] != ""
    for _, own in sites.groupby([*settings, is_path, "hook"], sort=False, dropna=False):
        receiver = ("L" + own["layer"] + "H" + own["head"]).str.removesuffix("H")
        if own["sender"].iloc[0] == "":
            by_head = (own["head"] != "").any() and own["head"].nunique() >= own["rows"].nunique()
            x, y, rest = ("layer", "head", ["rows"]) if by_head else ("layer", "rows", ["head"])
            if own[y].nunique() > 40:  # A long prompt reads best from left to right.
                x, y = y, x
        elif receiver.nunique() > 4:
            own, x, y, rest = own.assign(receiver=receiver), "receiver", "sender", ["rows"]
        else:
            parts = own["sender"].str.extract(r"^L(\d+)H?(\d+|MLP)$")
            own = own.assign(
                sender_layer=parts[0].fillna(own["sender"]),
                sender_head=parts[1].fillna(own["sender"]),
            )
            x, y, rest = "sender_layer", "sender_head", ["layer", "head", "rows"]
        titles = _site_names(own, ["hook", *rest, *settings])
        titles = "into " + titles if "sender" in y else titles
        found += [Panel(title, rows, x, y) for title, rows in own.groupby(titles, sort=False)]
    return found


def _order(labels: pd.Series) -> list[str]:
    """Numbers by size, with those that count from the end last. Words stay as they came."""

    def place(label: str) -> tuple[int, list[int]]:
        if re.fullmatch(r"-?\d+(\+\d+)*|L\d+(H\d+)?(\+\d+)*", label):
            return 1 + label.startswith("-"), [int(n) for n in re.findall(r"-?\d+", label)]
        if re.fullmatch(r"L\d+MLP", label):
            return 1, [int(label[1:-3]), 10**6]
        return (0 if label in ("embed", "") else 3), []

    return sorted(labels.unique(), key=place)


def _tick_names(panel: Panel, key: str, labels: list[str]) -> list[str]:
    tokens = dict(zip(panel.sites[key], panel.sites["token"], strict=True)) if key == "rows" else {}
    return [f"{tokens[label]} {label}" if tokens.get(label) else label or "all" for label in labels]


def _panel_size(panel: Panel) -> tuple[float, float]:
    """Of the cells alone, in inches."""
    nx, ny = panel.sites[panel.x].nunique(), panel.sites[panel.y].nunique()
    return min(11, max(0.33 * nx, min(0.6 * nx, 2.8), 1.6)), min(
        8, max(0.21 * ny, min(0.36 * ny, 2.4))
    )


def _maps(sites: pd.DataFrame, settings: list[str], column: str) -> tuple[Figure, str]:
    every = _panels(sites, settings)
    peaks = pd.Series([panel.sites["strength"].max() for panel in every]).fillna(0)
    panels = [every[n] for n in sorted(peaks.nlargest(MOST_PANELS).index)]
    top = _strongest(sites, [*(_varying(sites) or SITE), *settings], STRONGEST)
    cells = np.max([_panel_size(panel) for panel in panels], 0)
    rooms = [_label_rooms(panel) for panel in panels]
    width, height = cells + np.max(rooms, 0) + [0.4, 0.95]
    shape = charts.grid_shape(len(panels), width, max(12.5, min(3 * width + 0.1, 18)))
    maps = np.array([shape[1] * width + 0.8 * sites["centre"].nunique(), shape[0] * height])
    dots = np.array([3 + charts.label_room(top["label"]), 0.9 + 0.2 * len(top)])
    # The strongest sites go beside the maps if a slide has room, and otherwise below them.
    if shape[0] == 1 and maps[0] + dots[0] <= charts.SLIDE_WIDTH:
        figure = Figure((maps[0] + dots[0], max(maps[1], dots[1])), layout="constrained")
        first, second = figure.subfigures(1, 2, False, 0.04, width_ratios=[maps[0], dots[0]]).flat
    else:
        figure = Figure((max(maps[0], dots[0]), maps[1] + dots[1]), layout="constrained")
        first, second = figure.subfigures(2, 1, False, height_ratios=[maps[1], dots[1]]).flat
    limit = 1.15 * np.nan_to_num(sites["strength"], posinf=0).max(initial=1e-3)
    axes_list, images = charts.fill(first, len(panels), shape), {}
    for axes, panel in zip(axes_list, panels, strict=True):
        images[panel.sites["centre"].iloc[0]] = _draw_panel(axes, panel, column, limit, cells)
        title = textwrap.fill(legible(panel.title, 90), int(12 * (cells[0] + 0.5)))
        axes.set_title(
            title, size=10, y=1
        )  # Without `y`, every pass of the layout searches for one.
    for centre, image in images.items():
        name = column + (" into clean" if centre else " into corrupt") * (len(images) > 1)
        aspect, shrink = 7 * min(maps[1], 4), min(1, 4 / maps[1])
        first.colorbar(image, ax=axes_list, label=name, aspect=aspect, shrink=shrink, pad=0.015)
        if column == "mass":
            image.colorbar.ax.set_ylim(0, limit)  # type: ignore[union-attr]
    _draw_strongest(second.subplots(), top, column, len(sites))
    notes = {
        "White is no effect.": column != "mass",
        "Grey cells were not measured.": any(
            np.ma.is_masked(a.images[0].get_array()) for a in axes_list
        ),
        "Hatched cells would be the same with any weights.": sites["fixed"].any(),
        f"The strongest {len(panels)} of {len(every)} maps are shown.": len(panels) < len(every),
    }
    return figure, " ".join(note for note, applies in notes.items() if applies)


def _label_rooms(panel: Panel) -> tuple[float, float]:
    """The inches that the labels take to the left of a map, and below it if they stand upright."""
    left, below = (
        charts.label_room(_tick_names(panel, key, list(panel.sites[key].unique())))
        for key in (panel.y, panel.x)
    )
    return min(left, 2.2) + 0.2 * (panel.y != "rows"), min(below, 2.2) * ("layer" not in panel.x)


def _draw_panel(axes: Axes, panel: Panel, column: str, limit: float, size: np.ndarray) -> AxesImage:
    sites, centre = panel.sites, panel.sites["centre"].iloc[0]
    xs, ys = _order(sites[panel.x]), _order(sites[panel.y])
    cells, fixed = (
        sites.pivot(index=panel.y, columns=panel.x, values=name).loc[ys, xs].to_numpy(float)
        for name in (column, "fixed")
    )
    strength = np.nan_to_num(np.abs(cells - centre)) * (fixed != 1)
    ranked = [np.unravel_index(n, cells.shape) for n in np.argsort(-strength, None)[:STRONGEST]]
    strongest = [(int(y), int(x)) for y, x in ranked if strength[y, x] > limit / 10]
    wide, high = size / [len(xs), len(ys)]
    has_room = wide >= 0.3 and high >= 0.13
    written = np.full(cells.shape, has_room and cells.size <= MOST_NUMBERS)
    for place in strongest:
        written[place] = has_room
    fontsize = min(9, (22 if limit >= 0.1 else 17) * wide)  # Small values get a third decimal.
    image = charts.draw_heat(axes, cells, limit, centre, written, fixed == 1, fontsize)
    x_names, y_names = _tick_names(panel, panel.x, xs), _tick_names(panel, panel.y, ys)
    if not has_room:
        _point_out(axes, cells, strongest, (wide, high), x_names if panel.x == "rows" else None)
    is_upright = "layer" not in panel.x or (wide < 0.45 and "+" in "".join(x_names))
    charts.set_labels(axes.xaxis, x_names, int(size[0] / 0.2), rotation=90 * is_upright, size=9)
    charts.set_labels(axes.yaxis, y_names, int(size[1] / 0.15), size=9)
    axes.set(xlabel=AXIS_NAMES.get(panel.x, panel.x), ylabel=AXIS_NAMES.get(panel.y, panel.y))
    # A site that was not patched must not look like one of no effect.
    axes.set_facecolor("#DDDDDD")
    return image


def _point_out(
    axes: Axes,
    cells: np.ndarray,
    places: list[tuple[int, int]],
    size: tuple[float, float],
    x_names: list[str] | None,
) -> None:
    """Labels beside cells too small to hold them, leaving out any that would cover another."""
    done: list[tuple[int, int]] = []
    for y, x in places:
        if all(abs(x - b) * size[0] > 1.8 or abs(y - a) * size[1] > 0.25 for a, b in done):
            side = 1 if x < cells.shape[1] / 2 else -1
            text = (f"{legible(x_names[x], 20)}: " if x_names else "") + number(cells[y, x])
            axes.annotate(
                text, (x, y), (16 * side, 0), textcoords="offset points", fontsize=8, va="center",
                ha="left" if side > 0 else "right", in_layout=False,
                bbox={"facecolor": "white", "edgecolor": "none", "alpha": 0.8, "pad": 1},
                arrowprops={"arrowstyle": "-", "color": INK, "linewidth": 0.6},
            )  # fmt: skip
            done.append((y, x))
