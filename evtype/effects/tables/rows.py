"""Tell a table's header and its units from the titles, totals and notes around them."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from evtype.effects.tables.cells import TEXT, TRUTH, matches, tidy
from evtype.effects.tables.names import find_column, listing, no_column, spelled
from evtype.errors import EvtypeError

UNIT = r"(?:\(\D.*\)|\[.*\]|-|[Uu]nits?|)"
TOTAL = r"((grand |sub-?)?totals?|sum|overall|mean|median)( ?\(.*\))?:?"
HINT = "total|sum|overall|mean|median|average|avg|all"  # These may be a unit's own label.
MEANS = ("mean", "median", "average", "avg")
ASIDE = r"(s\.?[de]\.?|st[a-z. ]*dev[a-z.]*|std|(min|max)(imum)?|n|count):?|(source|notes?):.*"


def headers(tops: Mapping[str, Sequence[Sequence]], wanted: Sequence[str]) -> dict[str, int]:
    """In each sheet, or under each separator, the first row that has every wanted name."""
    names = set(map(spelled, wanted))
    hits = {key: [len(names & set(map(spelled, row))) for row in top] for key, top in tops.items()}
    found = {key: counts.index(len(names)) for key, counts in hits.items() if len(names) in counts}
    if not found:  # The likeliest header has most of the wanted names, and then most cells.
        rows = ([*filter(spelled, map(str, r))] for key in tops if key != " " for r in tops[key])
        best = max(rows, key=lambda r: (len(names & set(map(spelled, r))), len(r)), default=[])
        if not best:
            raise EvtypeError("The table is empty; give one with a header and a row for each unit.")
        raise no_column(next(n for n in wanted if spelled(n) not in map(spelled, best)), best)
    return found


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
    totals = _footers(body, [find_column(name, names) for name in wanted[:2]])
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


def _labels(cells: pd.DataFrame) -> pd.Series:
    """Each row's first cell that reads like the label of a summary."""
    pattern = rf"(?:(.* )?(sub)?({HINT})s?\b.*|{TOTAL}|{ASIDE})"
    texts = (c if c.dtype == TEXT else tidy(c) for _, c in cells.items() if c.dtype.kind == "O")
    # Regular expressions are slow, and plain numbers need none.
    words = (text[(text >= "A") | text.str.contains(" ", regex=False)] for text in texts)
    found = [text[matches(text, pattern, ignore_case=True)] for text in words]
    return tidy(pd.concat([tidy(cells.iloc[:0, 0]), *found])).groupby(level=0, sort=False).head(1)


def _footers(cells: pd.DataFrame, pair: list[str]) -> pd.Index:
    """The totals and notes that are no units. `pair` names the treatment and the outcome."""
    rows, lone = cells.index, _labels(cells).drop_duplicates(keep=False)  # N beside Y is data.
    is_labelled, is_unit = rows.isin(lone.index), np.ones(len(rows), bool)
    for text in (tidy(cells[name]).reindex(rows) for name in pair):
        arms = text[~is_labelled].dropna().unique()  # A sum of 0s and 1s is not one of two arms.
        is_two = len(arms) == 2 or (len(arms) > 2 and set(arms) <= set(TRUTH))
        is_unit &= np.array(text.isin(arms) if is_two else text.notna() & ~text.isin(lone))
    is_below = rows > rows[is_unit & ~is_labelled].max()
    is_total = ~is_unit & rows.isin(lone.index[lone.str.fullmatch(TOTAL)])
    # Min and Max may look like units, but not below a Mean that ends the table.
    is_statistic = is_labelled & is_below & (~is_unit | ((is_total & is_below).cumsum() > 0))
    first, rest = cells.iloc[is_below, 0], cells.iloc[is_below, 1:].fillna("")
    is_note = first.astype(TEXT).str.contains(r"^\D+$|[a-z].* ") & rest.eq("").all(axis=1)
    notes = first[is_note & ~first.isin((above := cells.iloc[~is_below, 0])[above.isin(first)])]
    return rows[is_total | is_statistic].union(notes.index)


def refuse_totals(cells: pd.DataFrame, pair: pd.DataFrame) -> None:
    """Refuse a row that has a treatment and an outcome, and yet may sum up other rows."""
    units, first = pair.dropna(), cells.iloc[:, 0]
    labels = _labels(cells).reindex(units.index).dropna()
    odd = [*labels[labels.str.fullmatch(TOTAL)].drop_duplicates(keep=False).index]
    # Rows with one word, such as "north total" and "south total", are judged together. So are
    # the last rows, if they alone leave the first cell empty.
    suspects = dict(labels.groupby(labels.str.extract(f"({HINT})")[0]).groups)
    if (is_blank := first.isna() | first.isin([""])).is_monotonic_increasing and is_blank.any():
        suspects[""] = units.index.intersection(first.index[is_blank])
    for name in (
        n for n, column in units.items() if column.dtype == float and column.nunique() > 2
    ):
        for word, rows in suspects.items():
            fits = _sum_up(units, name, rows, word in MEANS)
            odd += [*fits] if 2 * len(fits) >= len(rows) else []
        odd += [*units.index[_is_exact_total(units[name])]]
    if odd:
        mend = "Delete it and any like it or, if it is a unit, reword its label or move it"
        raise EvtypeError(f"The numbers in row {odd[0]} may sum up other rows. {mend}.")


def _sum_up(units: pd.DataFrame, name: str, rows: pd.Index, is_mean: bool) -> pd.Index:
    """The `rows` that hold the sum or the mean of those above: all, their block, or their arm."""
    is_own = units.index.isin(rows)
    y, others, fits = units[name][is_own], units[name].mask(is_own), np.zeros(len(rows), bool)
    for blocks in (is_own * 0, is_own.cumsum() - is_own, units.drop(columns=name).iloc[:, 0]):
        sums, n = (x.groupby(blocks).cumsum()[is_own] for x in (others.fillna(0), others.notna()))
        for exact in [sums / n.where(n > 1), sums.where(n > 1)][: 1 if is_mean else 2]:
            is_rounded = np.any([np.isclose(exact.round(k), y, 1e-7, 0) for k in range(9)], axis=0)
            fits |= is_rounded & (abs(exact - y) < 0.02 * others.std()).to_numpy()
    return y.index[fits & ~y.isin(others.mode()[:1])]  # The commonest value fits by chance.


def _is_exact_total(y: pd.Series) -> pd.Series:
    """Without a label, a match must be exact, and where chance would seldom put one."""
    above, at = y.cumsum() - y, np.arange(len(y))
    is_sum = np.isclose(y, above, 1e-6, 0) & ((y != 0).cumsum() > 5)
    is_sum |= np.isclose(y, y.sum() - y, 1e-6, 0) & (at == 0) & ((y != 0).sum() > 5)
    is_rare_last = (at == len(y) - 1) & (at >= 5) & (y % 1 > 0) & ~y.duplicated()
    is_mean = np.isclose(y, y.mean(), 1e-6, 0)
    return (is_sum & (at == y.abs().argmax())) | ((is_sum | is_mean) & is_rare_last)
