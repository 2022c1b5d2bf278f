"""Which picture a table gets, going by its columns."""

import re
from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from evtype.drawing.style import styled
from evtype.errors import EvtypeError
from evtype.reporting import circuit_figures, dissection_figures, result_figures
from evtype.reporting.asked_figure import curves_figure
from evtype.reporting.attention_figure import attention_figure
from evtype.reporting.scan_figures import scan_figure
from evtype.results import blamed_on
from evtype.scoring import summarise_release


def _patches_figure(table: pd.DataFrame) -> Figure:
    return scan_figure(summarise_release(table))


# A kind is the columns that its picture needs, with # before those that hold numbers.
EDGES, CURVE = "sender receiver #score", "#n_edges #faithfulness"
SUBSPACE = "#rank search #explained"
# The first kind that matches wins.
KINDS: dict[str, Callable[..., Figure]] = {
    "cell status": result_figures.sweep_figure,
    "arm world #slope #slope_true association": result_figures.cladder_figure,
    "arm condition world verdict #slope #slope_true #ratio_true #delta #well_formed": (
        result_figures.scores_figure
    ),
    "#step #loss": result_figures.metrics_figure,
    "#hit #flat #reversed": result_figures.summary_figure,
    "task knowledge #nll #squared_error #coverage": result_figures.tasks_figure,
    "measure #value": result_figures.estimates_figure,
    "arm worlds disagreement #weight": result_figures.weights_figure,
    "evidence #treatment #outcome": curves_figure,
    "row #effect": result_figures.effects_figure,
    EDGES: circuit_figures.graph_figure,
    CURVE: circuit_figures.faithfulness_figure,
    SUBSPACE: circuit_figures.subspace_figure,
    "#layer #head #reader #source reader_token source_token #weight": attention_figure,
    "world hook layer rows #release #slope_recipient #slope_donor #slope_patched": _patches_figure,
    "pair hook layer rows #release #metric_clean #metric_corrupt #metric_patched": _patches_figure,
    "#size components #release #necessity #random_mean": dissection_figures.components_figure,
    "#layer #kl_at_zero #kl_at_ends": dissection_figures.controls_figure,
    "hook #release #estimate": dissection_figures.attribution_figure,
    "kind #layer #accuracy": dissection_figures.classifiers_figure,
    "layer direction #dose #release": dissection_figures.steering_figure,
    "layer head rows #mass": partial(scan_figure, column="mass"),
    "hook layer rows #shift": partial(scan_figure, column="shift"),
    "hook layer rows #release #release_low #release_high": scan_figure,
}
# Columns that a picture can do without, and that must hold numbers if they are there.
OTHER_NUMBERS = (
    r"(\w+_)?(low|high)|random(_min|_max)?|step|removed|release|draw_error|hits?(_.+)?|flat|reversed"
    r"|corr|false_effect|erased_hit|ratio_true|delta|tokens_per_second|(nll|coverage)_.+"
)

AXES = ("n_edges", "rank", "size")


@styled
def figure_of(table: pd.DataFrame, name: str = "The table") -> Figure:
    """The picture of any result table. `name` is what an error calls the table."""
    kind = next((k for k in KINDS if set(k.replace("#", "").split()) <= set(table)), None)
    if kind is None:
        raise EvtypeError(
            f"{name} is not a result that evtype can draw: its columns are "
            f"{', '.join(map(str, table))[:200] or 'none'}. Give a table from a command such as "
            "score or patch, or its summary, with all of its columns."
        )
    with blamed_on(name):
        return KINDS[kind](checked(table, kind, name))


def _goes_with(column: str, table: pd.DataFrame) -> list[str]:
    if f"{column}_low" in table or f"{column}_high" in table:
        return [f"{column}_low", f"{column}_high"]
    return ["hits_unpatched", "hit_worlds"] if column == "hits_patched" else []


def checked(table: pd.DataFrame, kind: str, name: str) -> pd.DataFrame:
    """A copy of the table, which has the columns of this `kind` and numbers where it should."""
    table = table.reset_index(drop=True).rename(columns=str)
    needed = kind.replace("#", "").split()
    needed += [other for column in table for other in _goes_with(column, table)]
    if missing := [column for column in needed if column not in table]:
        raise EvtypeError(f"{name} has no column {missing[0]!r}; give it as evtype wrote it.")
    if table.empty:
        raise EvtypeError(f"{name} has no rows, so there is nothing to draw.")
    if not table.columns.is_unique:
        twice = table.columns[table.columns.duplicated()][0]
        raise EvtypeError(f"{name} has the column {twice!r} twice; keep one of them.")
    for column in table:
        if f"#{column}" in kind.split() or re.fullmatch(OTHER_NUMBERS, column):
            numbers = pd.to_numeric(table[column], errors="coerce").astype(float)
            if len(wrong := table[column][numbers.isna() & table[column].notna()]):
                raise EvtypeError(
                    f"{name} has {wrong.iloc[0]!r:.40} in the column {column!r}, which must hold "
                    "numbers. Mend it, or run the command that made it again."
                )
            if column in AXES and not np.isfinite(numbers).all():
                raise EvtypeError(f"{name} needs a finite number in each row of {column!r}.")
            table[column] = numbers
    return table
