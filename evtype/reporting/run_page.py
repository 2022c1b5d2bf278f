"""The report of one run, finished or not: its curves and its settings."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from evtype.drawing.saving import render_page
from evtype.drawing.style import single
from evtype.formats.templates import examples
from evtype.reporting.score_figures import draw_curve, draw_rates
from evtype.settings import flatten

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


def columns_drawn(settings: Mapping[str, Any]) -> list[str]:
    return [*GRAPH_CURVES] if "prior" in settings else [*CURVES, "hit", "reversed"]


def _as_shown(settings: Mapping[str, Any]) -> dict[str, Any]:
    """A user's own format is shown by example, in place of the order that it replaces."""
    flat = flatten(settings)
    if templates := flat.pop("prompt.templates", None):
        flat["prompt.order"] = f"None. The run has its own format: {' '.join(examples(templates))}"
    return flat


def render(
    name: str, settings: Mapping[str, Any], saved_at: int | None, metrics: pd.DataFrame
) -> str:
    """`saved_at` is the step of a finished run or of a snapshot."""
    is_graph, is_measured = "prior" in settings, not metrics.empty
    curves = {
        title: single(draw_curve, metrics, column, title, size=(4.4, 2.8))
        for column, title in (GRAPH_CURVES if is_graph else CURVES).items()
        if is_measured
    }
    has_rates = is_measured and not is_graph
    return render_page(
        __package__,
        "run.html",
        name=name,
        saved_at=saved_at,
        last=metrics.iloc[-1].to_dict() if is_measured else {},
        rates=single(draw_rates, metrics, size=(5.6, 3.4)) if has_rates else None,
        curves=curves,
        settings=_as_shown(settings),
    )
