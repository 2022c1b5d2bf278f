"""The report of one run, finished or not: its curves and its settings."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from evtype.errors import EvtypeError
from evtype.reporting.saving import render_page
from evtype.reporting.score_figures import draw_curve, draw_rates
from evtype.reporting.style import single
from evtype.settings import flatten
from evtype.tables import read_table

CURVES = {
    "loss": "Training loss, nats per digit",
    "ratio_true": "Slope as a share of the true one",
    "delta": "Δ: above 0 is nearer the causal answer",
    "tokens_per_second": "Tokens per second",
}
GRAPH_CURVES = {
    "loss": "Training loss, nats",
    **{f"nll_{k}": f"Validation loss, {k} knowledge" for k in ("right", "unknown", "wrong")},
    "coverage_right": "Coverage of 90% intervals, right knowledge",
    "tokens_per_second": "Cells per second",
}


def render(name: str, settings: Mapping[str, Any], finished_at: int | None, path: Path) -> str:
    if not path.is_file():
        raise EvtypeError(f"{path} is not there yet; let the run reach its first measurement.")
    is_graph = "prior" in settings
    titles = GRAPH_CURVES if is_graph else CURVES
    metrics = read_table(
        path, numbers=["step", "seconds", *titles, *["hit", "reversed"] * (not is_graph)]
    )
    if metrics.empty:
        raise EvtypeError(f"{path} has no rows; restore it from a copy.")
    curves = {
        title: single(draw_curve, metrics, column, title, size=(4.4, 2.8))
        for column, title in titles.items()
    }
    return render_page(
        "run.html",
        name=name,
        finished=finished_at is not None,
        last=metrics.iloc[-1],
        rates=None if is_graph else single(draw_rates, metrics, size=(5.6, 3.4)),
        curves=curves,
        settings=flatten(settings),
    )
