"""Pick the columns of a user's table by their roles, and tell the control from the treated."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from evtype.errors import EvtypeError
from evtype.tables.cells import DATE, typed
from evtype.tables.names import no_column, spelled
from evtype.tables.sheets import read_cells

Table: TypeAlias = str | Path | pd.DataFrame
Label = float | str
ID_NAME = re.compile(r"(.*[ _.-])?id|id[ _.-].*|index|row([ _]?(names?|number))?|unnamed: \d+|#")
OFF = re.compile(
    r"no|n|false|off|none|controls?|ctrl|placebo|sham|baseline|comparison|usual care|passive"
    r"|obs(erved|ervation(al)?)?|survey|un(treated|exposed)"
    r"|(no|not|non|control|placebo)[ _-].*"
)
ON = re.compile(
    r"yes|y|true|on|t|treat(ed|ment)?([ _-].*)?|exposed|active"
    r"|intervention|experiment(al)?|trial|rct|do"
)
NO_WORDS, YES_WORDS = ("no", "n", "false", "0"), ("yes", "y", "true", "1")


@dataclass(frozen=True)
class Columns:
    """Typed columns under the table's own names."""

    named: list[pd.Series]
    covariates: pd.DataFrame
    notes: list[str]


def read_columns(
    table: Table,
    named: Sequence[str],
    covariates: str | Sequence[str],
    sheet: str | None = None,
    decimal: str | None = None,
) -> Columns:
    """`covariates` is a list of names, those names joined by commas, "all" or "none"."""
    cells = table if isinstance(table, pd.DataFrame) else read_cells(table, named, sheet)
    cells = cells.rename(columns=str)
    cells = cells if cells.index.is_unique else cells.reset_index(drop=True)
    if cells.empty:
        raise EvtypeError("The table has a header but no rows; give one with a row for each unit.")
    if not isinstance(covariates, str):
        listed = list(covariates)
    elif spelled(covariates) in ("all", "none"):
        listed = []
    else:
        is_one = spelled(covariates) in map(spelled, cells.columns)
        listed = [covariates] if is_one else covariates.strip(", ").split(",")
    chosen = [_find(cells, name) for name in (*named, *listed)]
    if twice := next((name for name in chosen if chosen.count(name) > 1), None):
        raise EvtypeError(f"Column {twice!r} is given twice; give each column one role.")

    notes = []
    if isinstance(covariates, str) and spelled(covariates) == "all":
        for name in cells.columns.drop(chosen):
            if _is_identifier(name, cells[_find(cells, name)]):
                notes.append(f"Column {name!r} looks like a row identifier, and is left out.")
            else:
                chosen.append(name)
    found = typed(cells[chosen], decimal)
    return Columns(
        [one_spelling(found[name]) for name in chosen[: len(named)]],
        found.iloc[:, len(named) :],
        notes,
    )


def _find(cells: pd.DataFrame, name: str) -> str:
    exact = [column for column in cells.columns.tolist() if column == name.strip()]
    matches = exact or [column for column in cells.columns if spelled(column) == spelled(name)]
    if not matches:
        raise no_column(name.strip(), list(cells.columns))
    if len(matches) > 1:
        raise EvtypeError(f"{len(matches)} columns are called {name!r}; rename all but one.")
    return matches[0]


def _is_identifier(name: str, cells: pd.Series) -> bool:
    present = cells.dropna()
    if present.nunique() <= max(2, len(present) / 2):
        return False
    if ID_NAME.fullmatch(spelled(name)) or re.search("[a-z](ID|Id)$", name):
        return True
    if (pd.to_numeric(present.head(), errors="coerce") % 1 > 0).any():
        return False  # Fractions, known without reading the whole column.
    try:
        column = typed(present.to_frame())[name].dropna()
    except EvtypeError:
        return present.is_unique and not pd.to_numeric(present, errors="coerce").notna().any()
    if not is_numeric_dtype(column):
        return column.nunique() > 0.9 * len(column)
    if (
        present.astype(str).str.lower().str.fullmatch(DATE).all()
    ):  # One row a day is a trend, which can confound.
        return False
    # Whole numbers that nearly fill their range. An income may be unique too, but is spread out.
    is_whole = column.is_unique and (column % 1 == 0).all()
    return bool(is_whole and column.max() - column.min() < 2 * len(column))


def one_spelling(column: pd.Series) -> pd.Series:
    """A column that says yes or no in several ways, such as Y, yes and 1, as yes and no."""
    is_mixed = column.nunique() > 2 and set(column.dropna().unique()) <= {*NO_WORDS, *YES_WORDS}
    plain = dict.fromkeys(NO_WORDS, "no") | dict.fromkeys(YES_WORDS, "yes")
    return column.map(plain).astype(object) if is_mixed else column


def shown(label: Label) -> str:
    return label if isinstance(label, str) else f"{label:.12g}"


def find_label(column: pd.Series, given: object, role: str) -> Label:
    """The label in the column that the user means, however it was typed."""
    labels = sorted(column.dropna().unique())
    text = spelled(given).removesuffix(".")
    number = 0 if text in NO_WORDS else 1 if text in YES_WORDS else pd.to_numeric(text, "coerce")
    synonyms = {0: NO_WORDS, 1: YES_WORDS}.get(number, ())
    for label in labels:
        if label in (text, number) or (label in synonyms and text not in labels):
            return label if isinstance(label, str) else float(label)
    raise EvtypeError(
        f"The {role} label {given!r} is not in {_listing(column)}; choose one of them."
    )


def _listing(column: pd.Series) -> str:
    labels = [shown(label) for label in sorted(column.dropna().unique())]
    more = f" and {len(labels) - 10:,} more" * (len(labels) > 10)
    return f"column {column.name!r}, which has: {', '.join(labels[:10]) or 'nothing'}{more}"


def two_labels(
    column: pd.Series, control: object = None, treated: object = None
) -> tuple[Label, Label]:
    """The control's label and the treated one. Unless words tell, the control sorts first."""
    labels = [x if isinstance(x, str) else float(x) for x in sorted(column.dropna().unique())]
    low = None if control is None else find_label(column, control, "control")
    high = None if treated is None else find_label(column, treated, "treated")
    if len(labels) < 2 or (low is not None and low == high):
        gaps = " An empty cell counts as unknown, so write the other arm's label in it."
        raise EvtypeError(
            f"Two arms are needed in {_listing(column)}; give rows of both." + gaps * column.hasnans
        )
    if len(labels) > 2 and None in (low, high):
        raise EvtypeError(
            f"There are more than two arms in {_listing(column)}. Name two, as control and "
            "treated; for a dose, use the partial-graph method."
        )

    def rank(label: Label) -> tuple[int, int]:
        by_word = bool(ON.fullmatch(str(label))) - bool(OFF.fullmatch(str(label)))
        return (label == high) - (label == low), by_word

    ranked = sorted(labels, key=rank)
    return ranked[0], ranked[-1]


def as_numbers(column: pd.Series, role: str) -> tuple[np.ndarray, str | None]:
    """Numbers as they are; two words such as no and yes as 0 and 1, with a note that says so."""
    if is_numeric_dtype(column):
        return column.to_numpy(float), None
    if column.nunique() != 2:
        raise EvtypeError(f"The {role} must be numbers, or two labels, in {_listing(column)}.")
    low, high = two_labels(column)
    note = f"In column {column.name!r}, {high!r} counts as 1 and {low!r} as 0."
    return column.map({low: 0.0, high: 1.0}).to_numpy(float), note
