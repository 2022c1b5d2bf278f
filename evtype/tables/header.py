"""Find the header in a grid of cells, and drop the rows that are not data."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

import pandas as pd

from evtype.errors import EvtypeError
from evtype.tables.names import no_column, spelled

HEADER_WITHIN = 100  # Lines.
UNIT = re.compile(r"\(\D.*\)|\[.*\]|-|units?")
TOTAL = re.compile(r"(grand )?totals?:?|sum:?")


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


def _is_footer(row: pd.Series, header: pd.Series) -> bool:
    """A total, or a note: no number, in the first cell alone."""
    first = row.dropna().head(1)
    is_alone = row.count() == 1 and first.index[0] == header.first_valid_index()
    text = spelled(first.iloc[0])
    return bool(TOTAL.fullmatch(text) or (is_alone and re.search(r"^\D+$|[^\W\d]{3}", text)))


def under_header(grid: pd.DataFrame, wanted: Sequence[str]) -> pd.DataFrame:
    first = header_row(grid.head(HEADER_WITHIN).to_numpy(), wanted) or 0
    header, body = grid.iloc[first], grid.iloc[first + 1 :].dropna(how="all")
    is_header = (body[header.dropna().index] == header.dropna()).all(axis=1)
    body = body[~is_header]
    start, end = int(len(body) > 0 and _is_units(body.iloc[0])), len(body)
    while end > max(start, len(body) - HEADER_WITHIN) and _is_footer(body.iloc[end - 1], header):
        end -= 1
    body = body.iloc[start:end]
    body = body.loc[:, header.notna() | body.notna().any()]
    names = [f"column {at + 1}" if pd.isna(header[at]) else header[at] for at in body.columns]
    return body.set_axis(names, axis=1).set_axis(body.index + 1)
