"""Find the header in a grid of cells, and drop the rows that are not data."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

import pandas as pd

from evtype.errors import EvtypeError
from evtype.tables.names import no_column, spelled

HEADER_WITHIN = 100  # Lines.
UNIT = re.compile(r"\(\D.*\)|\[.*\]|-|units?")
TOTAL = re.compile(r"((grand )?totals?|sum):?")
AVERAGE = re.compile(r"(mean|average|avg\.?|median):?")
# These could be a unit's own label, so they count only below a total or an average.
STATISTIC = re.compile(
    r"(s\.?[de]\.?|st(d|andard)?\.? ?(dev(iation)?)?\.?|(min|max)(imum)?|n|count):?"
)


def header_row(rows: Iterable[Sequence[Any]], wanted: Sequence[str]) -> int | None:
    names = set(map(spelled, wanted))
    return next((n for n, row in enumerate(rows) if names <= set(map(spelled, row))), None)


def no_header(tops: Iterable[Sequence[Sequence[Any]]], wanted: Sequence[str]) -> EvtypeError:
    """The likeliest header has most of the wanted names, and then most cells."""
    names = set(map(spelled, wanted))
    rows = [[str(c).strip() for c in row if pd.notna(c) and c != ""] for top in tops for row in top]
    likeliest = max(rows, key=lambda r: (len(names & set(map(spelled, r))), len(r)), default=[])
    if not likeliest:
        return EvtypeError("The table is empty; give one with a header and a row for each unit.")
    absent = next(name for name in wanted if spelled(name) not in map(spelled, likeliest))
    return no_column(absent, likeliest)


def _is_units(row: pd.Series) -> bool:
    return all(UNIT.fullmatch(str(cell)) for cell in row.dropna())


def _footer_start(body: pd.DataFrame, header: pd.Series) -> int:
    """Where the totals, averages and notes at the end begin."""
    start = len(body)
    for at in reversed(range(max(0, len(body) - HEADER_WITHIN), len(body))):
        cells = body.iloc[at].dropna()
        column, text = cells.index[0], spelled(cells.iloc[0])
        # A note has words, in the first cell alone.
        is_alone = len(cells) == 1 and column == header.first_valid_index()
        is_note = is_alone and re.search(r"^\D+$|[^\W\d]{3}", text)
        is_average = AVERAGE.fullmatch(text) and (body[column] == cells.iloc[0]).sum() == 1
        if TOTAL.fullmatch(text) or is_average or is_note:
            start = at
        elif not STATISTIC.fullmatch(text):
            break
    return start


def under_header(grid: pd.DataFrame, wanted: Sequence[str]) -> pd.DataFrame:
    first = header_row(grid.head(HEADER_WITHIN).to_numpy(), wanted) or 0
    header, body = grid.iloc[first], grid.iloc[first + 1 :].dropna(how="all")
    is_header = (body[header.dropna().index] == header.dropna()).all(axis=1)
    body = body[~is_header]
    body = body.iloc[int(len(body) > 0 and _is_units(body.iloc[0])) : _footer_start(body, header)]
    body = body.loc[:, header.notna() | body.notna().any()]
    names = [f"column {at + 1}" if pd.isna(header[at]) else header[at] for at in body.columns]
    return body.set_axis(names, axis=1).set_axis(body.index + 1)
