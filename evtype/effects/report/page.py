"""The report of `evtype effect`."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from evtype.drawing.saving import render_page
from evtype.drawing.style import BLUE, GREY, VERMILION, single
from evtype.effects.report.summary import EffectSummary

SIZE = (4.4, 3.1)


def draw_effects(axes: Axes, summary: EffectSummary) -> None:
    middle = np.quantile(summary.effects, [0.005, 0.995])
    axes.hist(summary.effects.clip(*middle).round(8), 30, color=GREY, label="rows")
    if summary.average:
        axes.axvspan(*summary.average.interval(), color=BLUE, alpha=0.2, lw=0, label="95% interval")
        axes.axvline(summary.average.value, color=BLUE, label="average")
    axes.set(title="Each row's effect", xlabel=f"change in {summary.outcome[:40]}", ylabel="rows")
    axes.legend(ncols=3, loc="upper center", bbox_to_anchor=(0.5, -0.22))


def draw_overlap(axes: Axes, summary: EffectSummary) -> None:
    t, chance = summary.scores.t, summary.scores.propensity
    for arm, (name, colour) in enumerate([("control", BLUE), ("treated", VERMILION)]):
        own = chance[t == arm]
        share = np.full(len(own), 1 / len(own))
        axes.hist(own, 40, range=(0, 1), weights=share, color=colour, alpha=0.55, label=name)
    axes.set(title="Overlap between the arms", xlabel="chance of treatment", ylabel="share of arm")
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.legend(ncols=2, loc="upper center", bbox_to_anchor=(0.5, -0.22))


def render(summary: EffectSummary) -> str:
    figures = {"Each row's effect": single(draw_effects, summary, size=SIZE)}
    if summary.scores:
        figures["Overlap between the arms"] = single(draw_overlap, summary, size=SIZE)
    return render_page(__package__, "effect.html", summary=summary, figures=figures)
