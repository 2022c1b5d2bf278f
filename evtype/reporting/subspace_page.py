"""The report of `evtype subspace`."""

import pandas as pd

from evtype.drawing.saving import render_page
from evtype.drawing.style import styled
from evtype.drawing.text import names, number
from evtype.reporting.circuit_figures import SUBSPACE_SCORES, SUBSPACE_SITE, subspace_figure
from evtype.reporting.kinds import SUBSPACE, checked

ENOUGH = 0.8
CONTROLS = {"random": "A random subspace", "untrained": "The same search in an untrained model"}


def render(name: str, scores: pd.DataFrame, notes: list[str]) -> str:
    """A page that shows held-out scores by rank, beside those of the two controls."""
    scores = checked(scores, SUBSPACE, "The table of scores")
    sites = names(scores, [key for key in SUBSPACE_SITE if key in scores])
    findings = [_finding(str(site), rows) for site, rows in scores.groupby(sites, sort=False)]
    return render_page(
        __package__,
        "subspace.html",
        name=name,
        notes=notes,
        scores=scores,
        findings=list(filter(None, findings)),
        figures={c: styled(subspace_figure)(scores, c) for c in SUBSPACE_SCORES if c in scores},
    )


def _finding(site: str, rows: pd.DataFrame) -> str:
    """The least rank that explains enough at one site, or else the best, with its controls."""
    rows = rows.dropna(subset="explained").sort_values("rank")
    learned = rows[rows["search"] == "learned"]
    if learned.empty:
        return ""
    reaching = learned[learned["explained"] >= ENOUGH]
    best = reaching.iloc[0] if len(reaching) else learned.loc[learned["explained"].idxmax()]
    which = f"the least rank that reaches {ENOUGH}" if len(reaching) else "the best rank"
    text = f"At {site}, {which} is {best['rank']:.0f}, and it explains {number(best['explained'])}."
    for _, row in rows[(rows["rank"] == best["rank"]) & rows["search"].isin(CONTROLS)].iterrows():
        text += f" {CONTROLS[row['search']]} explains {number(row['explained'])}."
    return text
