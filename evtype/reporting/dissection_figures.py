"""Pictures of those tables of `dissect` that are not maps of sites."""

from collections.abc import Mapping, Sequence

import pandas as pd
from matplotlib.figure import Figure

from evtype import stats
from evtype.drawing import charts
from evtype.drawing.style import BLUE
from evtype.drawing.text import as_text, legible, names, number, telling_apart

BANDS = " Bands are 95% intervals."


def stacked(table: pd.DataFrame, columns: Mapping[str, str], keys: Sequence[str]) -> pd.DataFrame:
    """Several columns as one, `value`, with a `series` for each that is named by `columns`."""
    own = names(table, telling_apart(table, [], keys))
    parts = [
        table.reindex(columns=[*keys, column, f"{column}_low", f"{column}_high"])
        .set_axis([*keys, "value", "low", "high"], axis=1)
        .assign(series=(name + ", " + own).str.removesuffix(", "))
        for column, name in columns.items()
        if column in table
    ]
    return pd.concat(parts, ignore_index=True)


def components_figure(table: pd.DataFrame) -> Figure:
    columns = {"release": "the best", "necessity": "the best, in reverse", "random_mean": "random"}
    figure, (axes,) = charts.panel_grid(1, 6.4, 3.6)
    charts.draw_lines(axes, stacked(table, columns, ["size"]), "size", "value", (0, 1))
    axes.set(xlabel="heads and MLPs patched together", ylabel="release on held-out worlds")
    charts.legend_below(figure)
    charts.caption(figure, "How much of the donor's change a few components reproduce." + BANDS)
    return figure


def controls_figure(table: pd.DataFrame) -> Figure:
    has_hits = "hits_patched" in table
    figure, every = charts.panel_grid(1 + has_hits, 4.6, 3.4)
    columns = {"kl_at_zero": "at x = 0", "kl_at_ends": "at x = ±1"}
    charts.draw_lines(every[0], stacked(table, columns, ["layer"]), "layer", "value")
    every[0].set(title="How far the answer moves", ylabel="KL divergence, nats")
    if has_hits:
        shares = [
            stats.proportion(int(row["hits_patched"]), int(row["hit_worlds"])).columns("patched")
            | stats.proportion(int(row["hits_unpatched"]), int(row["hit_worlds"])).columns("own")
            for _, row in table.fillna(0).iterrows()
        ]
        columns = {"patched": "patched", "own": "unpatched"}
        hits = stacked(table.join(pd.DataFrame(shares)), columns, ["layer"])
        charts.draw_lines(every[1], hits, "layer", "value")
        every[1].set(title="Right answers that stay right on new contexts", ylim=(0, 1.02))
        charts.in_percent(every[1].yaxis)
    for axes in every:
        drawn = [line for line in axes.lines if line.get_gid()]
        axes.legend(drawn, [str(line.get_gid()) for line in drawn])
    charts.caption(figure, "The passive positions are patched at each layer's input." + BANDS)
    return figure


def attribution_figure(table: pd.DataFrame) -> Figure:
    figure, (axes,) = charts.panel_grid(1, 5.6, 4.2)
    ends = table.reindex(columns=["release_low", "release_high"]).to_numpy(float).T
    axes.hlines(table["estimate"], *ends, color=BLUE, alpha=0.4, linewidth=1)
    axes.scatter(table["release"], table["estimate"], 16, BLUE, linewidths=0)
    axes.axline((0, 0), slope=1, color="#888888", linestyle="--", linewidth=1)
    r, _ = stats.pearson(*table[["release", "estimate"]].dropna().to_numpy().T)
    axes.set_title(f"Correlation over sites: {number(r.value)}")
    axes.set(xlabel="exact release, with its 95% interval", ylabel="gradient estimate")
    charts.caption(figure, "Each dot is a site. Right estimates lie on the dashed line.")
    return figure


def classifiers_figure(table: pd.DataFrame) -> Figure:
    figure, (axes,) = charts.panel_grid(1, 6, 3.6)
    series = names(table, telling_apart(table, ["kind"], ["layer"]))
    charts.draw_lines(axes, table.assign(series=series), "layer", "accuracy", (0.5,))
    axes.set(ylabel="accuracy", xlabel="after layer")
    charts.in_percent(axes.yaxis)
    charts.legend_below(figure)
    charts.caption(figure, "A linear classifier for the true sign; 50% is chance." + BANDS)
    return figure


def steering_figure(table: pd.DataFrame) -> Figure:
    keys = telling_apart(table, ["layer"], ["direction", "dose"]) or ["layer"]
    table = charts.with_series(table, names(table, keys))
    groups = list(table.groupby(as_text(table["direction"]), sort=False))
    figure, every = charts.panel_grid(len(groups), 4.6, 3.4, sharey=True)
    for axes, (direction, rows) in zip(every, groups, strict=True):
        charts.draw_lines(axes, rows, "dose", "release", (0, 1))
        axes.set(title=legible(f"{direction} direction".replace("_", " ")), ylabel="release")
    charts.legend_below(figure)
    charts.caption(figure, "A direction is added at the passive positions." + BANDS)
    return figure
