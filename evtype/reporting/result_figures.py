"""Whole pictures of the tables that scoring, training, sweeps and `effect` give."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from evtype import stats
from evtype.drawing import charts
from evtype.drawing.style import BLUE, GREY, INK, VERMILION
from evtype.drawing.text import legible, names, number, telling_apart
from evtype.errors import EvtypeError
from evtype.reporting.run_page import CURVES, GRAPH_CURVES
from evtype.reporting.score_figures import draw_curve, draw_rates, draw_verdicts
from evtype.reporting.words import CONDITION_NAMES, about_worlds
from evtype.scoring import estimates

LABELS = ["cell", "arm", "passive", "probes", "condition", "knowledge"]
MOST_ROWS = 80
TITLES = {
    "hit": "Right sign",
    "reversed": "Reversed sign",
    "ratio_true": "Slope as a share of the true one",
    "false_effect": "False effects",
}
RATES: tuple[str, ...] = ("hit", "flat", "reversed", "false_effect", "sign_accuracy", "wrong_sign")
RATES += ("reversed_if_negative", "reversed_if_positive")


def _intervals(table: pd.DataFrame) -> str:
    return f"{'Bands' if 'step' in table else 'Error bars'} are 95% intervals."


def _labelled(table: pd.DataFrame, within: Sequence[str] = ()) -> tuple[pd.DataFrame, str]:
    """The rows that a picture has room for, each with a `label`, and a note if some are cut."""
    keys = telling_apart(table, LABELS, [*within, "step"])
    keys = keys or [key for key in LABELS if key in table]
    # Beside a model's name, no edit needs no mention.
    is_beside = len(keys) > 1 and bool({"arm", "cell"} & {*keys})
    words = CONDITION_NAMES | ({"as_trained": ""} if is_beside else {})
    labels = names(table.replace({"condition": words}), keys)
    shown = labels.unique()[:MOST_ROWS]
    table = table.assign(label=labels)[labels.isin(shown)]
    note = f" The first {len(shown)} of {labels.nunique():,} results are shown."
    table["label"] = pd.Categorical(table["label"], shown)
    return table, note * (len(shown) < labels.nunique())


def _dots_or_lines(parts: Mapping[str, pd.DataFrame], column: str) -> Figure:
    """A panel for each part: a dot for each `label`, or a line for each if there are steps."""
    first = next(iter(parts.values()))
    labels = first["label"].cat.categories
    if "step" in first:
        figure, every = charts.panel_grid(len(parts), 4, 3.2)
    else:
        room, height = charts.label_room(labels), 0.9 + 0.24 * len(labels)
        figure, every = charts.panel_grid(len(parts), 2.7, height, room, sharey=True)
    for axes, (name, rows) in zip(every, parts.items(), strict=True):
        if "step" in rows:
            charts.draw_lines(axes, rows.assign(series=rows["label"]), "step", column)
        else:
            charts.draw_dots(axes, rows, column)
        if name in RATES:
            charts.in_percent(axes.yaxis if "step" in rows else axes.xaxis)
        axes.set_title(
            legible(TITLES.get(name, name.replace("_ate", " ATE").replace("_", " ")), 34), size=10
        )
    charts.legend_below(figure)
    return figure


def estimates_figure(table: pd.DataFrame) -> Figure:
    """A panel for each measure of `estimates`, `compare`, `agreement` or `audit`."""
    table, note = _labelled(table, ["measure"])
    figure = _dots_or_lines({str(k): v for k, v in table.groupby("measure", sort=False)}, "value")
    charts.caption(figure, _intervals(table) * ("low" in table) + note)
    return figure


def tasks_figure(scores: pd.DataFrame) -> Figure:
    """The `scores.csv` of a partial-graph run in a sweep, which has a row for each test task."""
    rows = [
        {"knowledge": knowledge, "measure": name, **stats.mean(tasks[name].dropna())._asdict()}
        for knowledge, tasks in scores.groupby("knowledge", sort=False, dropna=False)
        for name in ("nll", "squared_error", "coverage")
    ]
    return estimates_figure(pd.DataFrame(rows))


def scores_figure(scores: pd.DataFrame) -> Figure:
    found = estimates(scores)
    keys = list(found.columns[: found.columns.get_loc("measure")])
    summary = found[keys].drop_duplicates()
    for name in ("flat", *TITLES):
        own = found.loc[found["measure"] == name, [*keys, "value", "low", "high"]]
        columns = [*keys, name, f"{name}_low", f"{name}_high"]
        summary = summary.merge(own.set_axis(columns, axis=1), how="left", on=keys)
    return summary_figure(summary, about_worlds(scores))


def summary_figure(summary: pd.DataFrame, worlds: str = "") -> Figure:
    """The shares of the verdicts, beside the size of the slope."""
    table, note = _labelled(summary)
    measures = [name for name in TITLES if name in table and table[name].notna().any()] or ["hit"]
    if "step" in table:
        ends = ("", "_low", "_high")
        parts = {
            name: table.rename(columns={name + end: f"score{end}" for end in ends})
            for name in measures
        }
        figure = _dots_or_lines(parts, "score")
    else:
        figure = _verdict_bars(table, [name for name in measures if name != "reversed"])
    text = "A hit has the true sign, a reversal has the opposite one, and a flat slope is near 0. "
    if "hit" not in measures:
        text = "A false effect is a slope that is not flat, in a world where the true one is. "
    arms = summary["arm"].dropna().unique() if "arm" in summary else []
    about = [f"of {arms[0]}" if len(arms) == 1 else "", worlds and f"on {worlds}"]
    text = f"Scores {' '.join(filter(None, about))}. " * any(about) + text
    charts.caption(figure, text + _intervals(table) * ("hit_low" in table) + note)
    return figure


def _verdict_bars(table: pd.DataFrame, measures: list[str]) -> Figure:
    room, height = charts.label_room(table["label"]), 1 + 0.3 * len(table)
    figure, every = charts.panel_grid(len(measures), 4, height, room, sharey=True)
    table = table.assign(label=[f"{n} {label}" for n, label in enumerate(table["label"])])
    for axes, name in zip(every, measures, strict=True):
        if name == "hit":
            draw_verdicts(axes, {row["label"]: row for _, row in table.iterrows()}, exact=True)
        else:
            charts.draw_dots(axes, table, name, (0, 1) if name == "ratio_true" else (0,))
        if name == "false_effect":
            charts.in_percent(axes.xaxis)
        axes.set_title("Verdicts" if name == "hit" else TITLES[name])
    every[0].set_yticks(range(len(table)), [legible(x.split(" ", 1)[1]) for x in table["label"]])
    return figure


def sweep_figure(table: pd.DataFrame) -> Figure:
    finished = table[table["status"] == "finished"]
    if finished.empty:
        raise EvtypeError("No run of this sweep finished, so there is nothing to draw.")
    if {"hit", "flat", "reversed"} <= set(table):
        return summary_figure(finished)
    # A partial-graph run has other measures. Settings, which have dots in their names, follow them.
    finished, note = _labelled(finished)
    after = finished.loc[:, "knowledge":] if "knowledge" in finished else finished
    measures = [name for name in after.select_dtypes(float) if "." not in name]
    if not measures:
        raise EvtypeError("This sweep's table has no scores left; run the sweep again.")
    figure = _dots_or_lines({n: finished.assign(value=finished[n]) for n in measures}, "value")
    charts.caption(
        figure, "Means over test tasks, by the knowledge that the model is given." + note
    )
    return figure


def weights_figure(table: pd.DataFrame) -> Figure:
    if "step" in table and (table["disagreement"] == "all").any():
        table = table[table["disagreement"] == "all"]
    keys = telling_apart(table, LABELS, ["worlds", "disagreement", "step"]) or ["arm"]
    table = charts.with_series(table, names(table, keys))
    gaps = names(table, ["disagreement"]).replace("all", "all contexts")
    table["label"] = pd.Categorical(gaps, gaps.unique())
    groups = list(table.groupby("worlds", sort=False))
    if "step" in table:
        figure, every = charts.panel_grid(len(groups), 3.3, 3.2, 0.7, sharey=True)
    else:
        height = 1.1 + gaps.nunique() * min(0.25 + 0.1 * table["series"].nunique(), 1.5)
        figure, every = charts.panel_grid(len(groups), 2.8, height, 2, sharey=True, sharex=True)
    for axes, (worlds, rows) in zip(every, groups, strict=True):
        if "step" in table:
            charts.draw_lines(axes, rows, "step", "weight", (0, 1))
            every[0].set_ylabel("weight of a passive record")
        else:
            charts.draw_dots(axes, rows, "weight", (0, 1))
            axes.set_xlabel("weight of a passive record")
        axes.set_title("all these pooled" if worlds == "all" else legible(f"{worlds} worlds", 30))
    charts.legend_below(figure)
    text = "At 1, a passive record counts as much as an experiment; at 0 it is ignored. "
    if gaps.nunique() > 1:
        text += (
            "The lower rows group the contexts by the slopes that their two kinds of record show. "
            "Each row is fitted alone, so the top one need not lie among them. "
        )
    if not np.isfinite(table["weight"]).all():
        text += "A weight that is infinite, or that could not be fitted, has no dot. "
    charts.caption(figure, text + _intervals(table))
    return figure


def cladder_figure(scores: pd.DataFrame) -> Figure:
    """Each reader's answers against the true effects."""
    keys = telling_apart(scores, LABELS, ["world"]) or ["arm"]
    groups = list(scores.groupby(names(scores, keys), sort=False))
    figure, every = charts.panel_grid(len(groups), 4.2, 4, 0.3, sharex=True, sharey=True)
    for axes, (name, rows) in zip(every, groups, strict=True):
        x, y = rows.dropna(subset="slope")[["slope_true", "slope"]].to_numpy().T
        gain, offset = stats.line(x, y)
        axes.scatter(x, y, 16, np.where(x * y < 0, VERMILION, BLUE), linewidths=0)
        axes.axline((0, 0), slope=1, color="#888888", linestyle="--", lw=1, gid="the right answer")
        if np.isfinite(gain.value):
            axes.axline((0, offset.value), slope=gain.value, color=INK, lw=1, gid="fitted line")
        axes.axhline(0, color=GREY, linewidth=0.7, zorder=0)
        axes.axvline(0, color=GREY, linewidth=0.7, zorder=0)
        title = "{}\ngain {} ({} to {})".format(legible(name, 40), *map(number, gain))
        axes.set(title=title, xlabel="true average effect", ylabel="answered effect")
    charts.legend_below(figure)
    text = "Each dot is a causal model, orange if the answer has the wrong sign. "
    charts.caption(figure, text + "The gain is the fitted line's slope, with its 95% interval.")
    return figure


def metrics_figure(metrics: pd.DataFrame) -> Figure:
    titles = GRAPH_CURVES if "nll_right" in metrics else CURVES
    drawn = {column: title for column, title in titles.items() if column in metrics}
    has_rates = "hit" in metrics
    figure, every = charts.panel_grid(len(drawn) + has_rates, 4.4, 3.2)
    if has_rates:
        draw_rates(every.pop(0), metrics)
    for axes, (column, title) in zip(every, drawn.items(), strict=True):
        draw_curve(axes, metrics, column, title)
    return figure


def effects_figure(rows: pd.DataFrame) -> Figure:
    """The rows' effects in order of size, with intervals if they have any, and as a histogram."""
    ordered = rows[np.isfinite(rows["effect"])].sort_values("effect")
    figure, (left, right) = charts.panel_grid(2, 4.6, 3.4)
    left.hist(ordered["effect"].round(8), 30, color=BLUE)
    left.set(title="Each row's effect", xlabel="effect", ylabel="rows")
    share = (np.arange(len(ordered)) + 0.5) / max(len(ordered), 1)
    for ends in (["effect_low", "effect_high"], ["low", "high"]):
        if set(ends) <= set(rows):
            # More than a picture can show would only swell the file.
            step = len(ordered) // 1000 + 1
            right.vlines(share[::step], *ordered[ends].to_numpy()[::step].T, color=BLUE, alpha=0.2)
    right.plot(share, ordered["effect"], color=BLUE, linewidth=2)
    right.axhline(0, color=INK, linewidth=0.6)
    right.set(title="The same, in order of size", xlabel="share of rows", ylabel="effect")
    charts.in_percent(right.xaxis)
    return figure
