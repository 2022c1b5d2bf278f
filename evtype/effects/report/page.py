"""The report of `evtype effect`, as a page and as one picture."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from evtype.drawing.saving import render_page
from evtype.drawing.style import BLUE, GREY, VERMILION, styled
from evtype.effects.report.summary import CONTRASTS, Effects
from evtype.effects.tables.names import shown

SIZE, MAX_LINES = (4.6, 3.3), 14
BALANCED = 0.1  # The usual aim for a covariate's difference between the arms.


def _legend(axes: Axes) -> None:
    axes.legend(ncols=4, loc="upper center", bbox_to_anchor=(0.5, -0.22), columnspacing=1)


def _label_lines(axes: Axes, table: pd.DataFrame, name: str) -> None:
    arms = ", arm " + table["arm"].str[:12] if table["arm"].nunique() > 1 else ""
    axes.set_yticks(range(len(table)), table[name].str[:44] + arms)
    axes.set_ylim(len(table) - 0.5, -0.5)
    axes.axvline(0, color=GREY, zorder=0)


def _draw_intervals(axes: Axes, found: Effects, table: pd.DataFrame) -> None:
    if len(table) > MAX_LINES:
        axes.set_title(f"{axes.get_title('left')}: {MAX_LINES} of {len(table)}")
    table = table[:MAX_LINES]
    axes.hlines(range(len(table)), *table[["low", "high"]].to_numpy(float).T, color=BLUE)
    axes.plot(table["effect"], range(len(table)), "o")
    _label_lines(axes, table, "group")
    axes.set_xlabel(f"change in mean {found.estimator.sample_.names[0][:20]}\nwith 95% interval")


def draw_averages(axes: Axes, found: Effects) -> None:
    names = found.averages["source"].astype(object).fillna("all")
    _draw_intervals(axes, found, found.averages.assign(group=names))


def draw_subgroups(axes: Axes, found: Effects) -> None:
    table = found.subgroups.dropna(subset="effect")
    names = table["group"].str[:28] + "\n(" + table["rows"].map("{:,}".format) + " rows)"
    names = names.str.replace("\n", " ") if len(table) > MAX_LINES // 2 else names
    _draw_intervals(axes, found, table.assign(group=names))
    axes.set_ylabel(table["by"].iloc[0][:30])


def draw_curve(axes: Axes, found: Effects) -> None:
    curve, (outcome, dose) = found.curve, found.estimator.sample_.names
    axes.fill_between(
        curve["dose"], curve["low"], curve["high"], alpha=0.2, lw=0, label="95% interval"
    )
    axes.plot(curve["dose"], curve["outcome"], label="if every row had this dose")
    axes.set(xlabel=dose[:40], ylabel=f"mean {outcome[:30]}")
    _legend(axes)


def draw_effects(axes: Axes, found: Effects) -> None:
    effects = found.rows[found.column]
    effects = effects.clip(*effects.quantile([0.005, 0.995]))
    margin = 0.05 * abs(effects.mean()) + 1e-9  # All rows may have one effect.
    edges = np.linspace(effects.min() - margin, effects.max() + margin, 32).tolist()
    for arm, own in effects.groupby(found.rows.get("arm", np.zeros(len(effects)))):
        axes.hist(own, edges, alpha=0.6, label=f"arm {arm}"[:16])
    if "arm" in found.rows:
        _legend(axes)
    outcome = found.estimator.sample_.names[0][:30]
    axes.set(xlabel=f"change in {CONTRASTS[found.column]} {outcome}", ylabel="rows")


def draw_overlap(axes: Axes, found: Effects) -> None:
    scores = found.estimator.scores_
    for level, arm in enumerate(arms := found.estimator.sample_.arms):
        # Two arms each show their own rows. Of more, each shows its chance in all rows.
        own = scores.q[:, level] if len(arms) == 2 else np.ones(len(scores.y))
        chance, share = scores.chance[:, 1 if len(arms) == 2 else level], own / own.sum()
        axes.hist(
            chance, 40, range=(0, 1), weights=share, alpha=0.55, label=f"arm {shown(arm)[:12]}"
        )
    axes.set(xlabel="chance of treatment", ylabel="share of rows")
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    _legend(axes)


def draw_balance(axes: Axes, found: Effects) -> None:
    table = found.balance.sort_values("before", key=abs, ascending=False)[:MAX_LINES]
    for when, colour in [("before", VERMILION), ("after", BLUE)]:
        axes.plot(table[when], range(len(table)), "o", color=colour, label=f"{when} adjusting")
    _label_lines(axes, table.assign(covariate=table["covariate"].str[:30]), "covariate")
    for edge in (-BALANCED, BALANCED):
        axes.axvline(edge, color=GREY, linestyle=":", zorder=0)
    axes.set_xlabel(
        "correlation with the dose" if len(found.curve) else "difference in standard deviations"
    )
    _legend(axes)


def _panels(found: Effects) -> dict[str, Callable[[Axes, Effects], None]]:
    where, has_chances = found.where, found.estimator.scores_ and found.curve.empty
    wanted = [
        ("Response to the dose", draw_curve, len(found.curve)),
        ("Average effect", draw_averages, len(found.averages)),
        ("Subgroups" + where, draw_subgroups, found.subgroups["effect"].notna().any()),
        ("Each row's effect" + ", records too" * bool(where), draw_effects, True),
        ("Overlap" + (where or " between the arms"), draw_overlap, has_chances),
        ("Balance" + (where or " of the covariates"), draw_balance, len(found.balance)),
    ]
    return {title: draw for title, draw, is_wanted in wanted if is_wanted}


@styled
def _figure(found: Effects, panels: dict[str, Callable[[Axes, Effects], None]]) -> Figure:
    n_rows, n_columns = (len(panels) + 1) // 2, min(2, len(panels))
    figure = Figure(figsize=(SIZE[0] * n_columns, SIZE[1] * n_rows), layout="constrained")
    for number, (title, draw) in enumerate(panels.items(), 1):
        draw(figure.add_subplot(n_rows, n_columns, number, title=title), found)
    return figure


def picture(found: Effects) -> Figure:
    return _figure(found, _panels(found))


def render(found: Effects) -> str:
    figures = {title: _figure(found, {title: draw}) for title, draw in _panels(found).items()}
    return render_page(__package__, "effect.html", found=found, figures=figures)
