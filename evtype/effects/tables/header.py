"""Find the header in a grid of cells, and say which rows around it hold no data."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from evtype.effects.tables.names import find_column, listing, no_column, spelled
from evtype.effects.tables.totals import footers
from evtype.errors import EvtypeError

HEADER_WITHIN = 100  # Lines.
UNIT = r"(?:\(\D.*\)|\[.*\]|-|[Uu]nits?|)"


def headers(tops: Mapping[str, Sequence[Sequence[Any]]], wanted: Sequence[str]) -> dict[str, int]:
    """In each sheet, or under each separator, the first row that has every wanted name."""
    names, found = set(map(spelled, wanted)), dict[str, int]()
    rows = [(key, n, row) for key, top in tops.items() for n, row in enumerate(top)]
    for key, n, row in rows:
        if names <= set(map(spelled, row)):
            found.setdefault(key, n)
    if found:
        return found
    # The likeliest header has most of the wanted names, and then most cells.
    filled = [[str(cell) for cell in row if spelled(cell)] for key, _, row in rows if key != " "]
    best = max(filled, key=lambda r: (len(names & set(map(spelled, r))), len(r)), default=[])
    if not best:
        raise EvtypeError("The table is empty; give one with a header and a row for each unit.")
    raise no_column(next(name for name in wanted if spelled(name) not in map(spelled, best)), best)


def under_header(grid: pd.DataFrame, wanted: Sequence[str]) -> tuple[pd.DataFrame, list[str]]:
    """`grid` starts at the header, and is indexed by the file's row numbers, which start at 1."""
    header, is_filled = grid.iloc[0].fillna(""), grid.notna() & grid.ne("")
    grid = grid.loc[:, is_filled.any()]
    names = [" ".join(str(header[at]).split()) or f"column {at + 1}" for at in grid]
    body = repeats = grid[is_filled.any(axis=1)].iloc[1:]
    for at in grid:
        repeats = repeats[repeats[at].fillna("").astype(str).str.lower() == str(header[at]).lower()]
    units = [n for n in body.index[:1] if body.loc[n].dropna().map(str).str.fullmatch(UNIT).all()]
    # Unlike `drop`, a mask that keeps every row makes no copy.
    body = body[~body.index.isin([*units, *repeats.index])].set_axis(names, axis=1)
    totals = footers(body, [find_column(name, names) for name in wanted[:2]])
    left_out = {
        "above the header": range(1, grid.index[0]),
        "with nothing in any cell": grid.index[~is_filled.any(axis=1)],
        "of units of measure": units,
        "repeating the header": repeats.index,
        "of totals or notes": totals,
    }
    return body[~body.index.isin(totals)], [
        f"Left out {len(rows):,} row{'s' * (len(rows) > 1)} {why}: {listing(rows, 5)}."
        for why, rows in left_out.items()
        if len(rows)
    ]
