"""Totals and notes among a table's rows: leave out the certain ones, and refuse the doubtful."""

import numpy as np
import pandas as pd

from evtype.effects.tables.cells import TEXT, tidy
from evtype.errors import EvtypeError

TOTAL = r"((grand |sub-?)?totals?|sum|overall|mean|median)( ?\(.*\))?:?"
HINT = "total|sum|overall|mean|median|average|avg|all"  # These may be a unit's own label.
MEANS = ("mean", "median", "average", "avg")
ASIDE = r"(s\.?[de]\.?|st[a-z. ]*dev[a-z.]*|std|(min|max)(imum)?|n|count):?|(source|notes?):.*"


def _labels(cells: pd.DataFrame) -> pd.Series:
    """Each row's first cell that reads like the label of a summary."""
    pattern = rf"(?:(.* )?(sub)?({HINT})s?\b.*|{TOTAL}|{ASIDE})"
    texts = (c if c.dtype == TEXT else tidy(c) for _, c in cells.items() if c.dtype.kind == "O")
    # Regular expressions are slow, and plain numbers need none.
    words = (text[(text >= "A") | text.str.contains(" ", regex=False)] for text in texts)
    found = [text[text.str.fullmatch(pattern, case=False)] for text in words]
    return tidy(pd.concat([tidy(cells.iloc[:0, 0]), *found])).groupby(level=0, sort=False).head(1)


def footers(cells: pd.DataFrame, pair: list[str]) -> pd.Index:
    """The totals and notes that are no units. `pair` names the treatment and the outcome."""
    rows, lone = cells.index, _labels(cells).drop_duplicates(keep=False)  # N beside Y is data.
    is_labelled, is_unit = rows.isin(lone.index), np.ones(len(rows), bool)
    for text in (tidy(cells[name]).reindex(rows) for name in pair):
        arms = text[~is_labelled].dropna().unique()  # A sum of 0s and 1s is not one of two arms.
        is_unit &= np.array(text.isin(arms) if len(arms) == 2 else text.notna() & ~text.isin(lone))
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
    units = pair.dropna()
    labels = (labels := _labels(cells))[labels.index.isin(units.index)]
    numeric = [n for n, column in units.items() if column.dtype == float and column.nunique() > 2]
    # Rows with one word, such as "north total" and "south total", are judged together.
    for word, own in labels.groupby(labels.str.extract(f"({HINT})")[0]):
        odd = own[own.str.fullmatch(TOTAL)].drop_duplicates(keep=False)
        for name in numeric:
            fits = _sum_up(units, name, own.index, word in MEANS)
            odd = own.loc[fits] if 2 * len(fits) >= len(own) else odd
        if len(odd):
            raise EvtypeError(
                f"Row {odd.index[0]} is labelled {odd.iloc[0][:40]!r}, and may sum up other rows. "
                "Delete it and any like it or, if it is a unit, reword that label."
            )
    for name in numeric:
        if (is_total := _is_unlabelled_total(units[name])).any():
            raise EvtypeError(
                f"In row {is_total.idxmax()}, {name!r} is the sum or the mean of other rows. "
                "Delete that row or, if it is a unit, move it to the middle of the table."
            )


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


def _is_unlabelled_total(y: pd.Series) -> pd.Series:
    """Without a label, a match must be exact, and where chance would seldom put one."""
    above, at = y.cumsum() - y, np.arange(len(y))
    is_sum = np.isclose(y, above, 1e-6, 0) & ((y != 0).cumsum() > 5)
    is_sum |= np.isclose(y, y.sum() - y, 1e-6, 0) & (at == 0) & ((y != 0).sum() > 5)
    is_rare_last = (at == len(y) - 1) & (at >= 5) & (y % 1 > 0) & ~y.duplicated()
    is_mean = np.isclose(y, y.mean(), 1e-6, 0)
    return (is_sum & (at == y.abs().argmax())) | ((is_sum | is_mean) & is_rare_last)
