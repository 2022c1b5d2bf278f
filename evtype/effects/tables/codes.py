"""Numbers such as -999 that stand for a missing value."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from evtype.effects.tables.names import find_column, shown, spelled
from evtype.errors import EvtypeError
from evtype.settings import as_list

CODES = [sign * (10**n - less) for n in range(2, 10) for less in (1, 2, 3) for sign in (1, -1)]
CODES += [-1, -9, 9, -77, -88, 777, -777, 888, -888, 8888, -8888, -99.9, 999.9, -999.9, -999.25]


def suspects(column: pd.Series) -> list[float]:
    """Codes that lie far outside the other values, below zero alone, or in a spike of their own."""
    if column.dtype == object:  # Among words.
        return [code for code in (-99, -999, -9999) if (column == shown(code)).any()]
    if column.dtype != float or not (is_code := column.isin(CODES)).any():
        return []
    rest, found = column[~is_code].value_counts(), []
    low, high = rest.index.min(), rest.index.max()
    for code, count in column[is_code].value_counts().items() if len(rest) > 1 else ():
        apart = max(low - code, code - high) / (high - low)
        if code == -1:  # It and 9 are often ordinary numbers.
            is_odd = low >= 0 and len(rest) > 10 and count > 3 * rest.median()
        elif code == 9:
            is_odd = apart >= 1 and count > 2
        else:
            is_spike = count >= 5 * rest[rest.index != 0].max() and code <= -99
            is_odd = apart > 0.5 or code < 0 <= low or is_spike
        found += [code] if is_odd else []
    return found


def _entries(missing: Any) -> list[tuple[str, float | None]]:
    """Each is a column, or "" for all of them, and a code, or None if its numbers are real."""
    if isinstance(missing, Mapping):
        missing = [f"{name}={code}" for name, codes in missing.items() for code in as_list(codes)]
    found = []
    for entry in missing.split(",") if isinstance(missing, str) else as_list(missing):
        name, _, code = str(entry).replace("−", "-").rpartition("=")
        number = None if spelled(code) == "none" else pd.to_numeric(code.strip(), "coerce")
        if number is not None and not np.isfinite(number):
            raise EvtypeError(
                f"--missing {str(entry)[:40]!r} is not understood; give a number (-999), a column "
                "and a number (age=99), or none. Join several with commas."
            )
        found.append((name.strip(), number and float(number)))
    return found


def without_codes(table: pd.DataFrame, missing: Any) -> tuple[pd.DataFrame, dict, list[str]]:
    """The table with gaps for the `missing` codes, each column's codes, and notes on them."""
    entries = [(name and find_column(name, list(table)), code) for name, code in _entries(missing)]
    table, unused, codes, notes = table.copy(deep=False), set(entries), {}, []
    for name, column in list(table.items()):
        # A column that is said to be real is spared the codes of the whole table.
        own = [(n, x) for n, x in entries if n == name or not (n or (name, None) in entries)]
        codes[name] = [code for _, code in own if code is not None]
        for code in codes[name]:
            if count := (is_gap := column.isin([code, shown(code)])).sum():
                column, unused = column.mask(is_gap), unused - {(name, code), ("", code)}
                notes.append(f"In column {name!r}, {shown(code)} means missing: {count:,} rows.")
        table[name], odd = column, [*map(shown, suspects(column))]
        if odd and all(code is not None for _, code in own):
            raise EvtypeError(
                f"Column {name!r} holds {odd[0]}, which looks like a code for a missing value. If "
                f"so, give --missing={odd[0]}; if it is real, give --missing '{name}=none'."
            )
        unused -= {(name, None), ("", None)} if odd else {(name, None)}
    for name, idle in (entry for entry in entries if entry in unused):
        said = f"{name}=" * bool(name) + shown("none" if idle is None else idle)
        raise EvtypeError(f"--missing {said} changes nothing in the columns read; leave it out.")
    return table, {name: own for name, own in codes.items() if own}, notes
