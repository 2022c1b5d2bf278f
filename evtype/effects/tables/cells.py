"""Turn columns of cells, as people write them, into numbers or tidy labels."""

from collections.abc import Collection
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from evtype.errors import EvtypeError

TEXT = pd.StringDtype("pyarrow", na_value=np.nan)
MISSING = ["", "na", "n/a", "nan", "null", "<na>", "#n/a", ".", "-", "--", "–", "—", "?"]
# Among numbers and dates these are gaps too. Among words they may be labels.
MISSING_NUMBER = ["none", "missing", "unknown", "#div/0!", "#value!", "#null!", "#num!", "#ref!"]
TRUTH: dict = {"no": 0, "n": 0, "false": 0, "0": 0, "yes": 1, "y": 1, "true": 1, "1": 1}
TRUTH |= {"0.0": 0, "1.0": 1}  # As pandas writes them, once such a column is joined to words.
YES_OR_NO = {word: "yes" if is_yes else "no" for word, is_yes in TRUTH.items()}
# Full-width letters, odd spaces and the minus sign. Unicode's NFKC would also turn 10² into 102.
PLAIN = {wide: chr(wide - 0xFEE0) for wide in range(0xFF01, 0xFF5F)} | {0x2212: "-"}
PLAIN |= dict.fromkeys([0xA0, 0x2009, 0x202F, 0x3000], " ") | dict.fromkeys([0, 0x200B, 0xFEFF], "")
CURRENCY = "(?:[$€£¥]|usd|eur|gbp|chf)"
BAND = r"[<>≤≥]=? ?\d+|\d+ ?\+|\d+ ?(-|–|to) ?\d+|\d+ or (more|over)"
MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
DAY = rf"(?:\d{{1,4}}[-/. ]+(?:\d\d?|{MONTH})|{MONTH} \d\d?)[-/. ,]+\d{{1,4}}"
DATE = rf"({DAY})(?:[ t,]+(.*))?"
ORDERS = ["%Y %m %d", "%Y %b %d"]
ORDERS += [f"{day} %{year}" for day in ("%m %d", "%d %m", "%d %b", "%b %d") for year in "Yy"]


def _number(point: str, thousands: str) -> str:
    grouped = "|".join(rf"[1-9]\d?\d?(?:[{mark}]\d\d\d)+" for mark in (thousands, " ", "'’"))
    lakhs = rf"[1-9]\d?(?:[{thousands}]\d\d)+,\d\d\d|" * (point == ".")
    bare = rf"(?:(?:\d+|{lakhs}{grouped})(?:[{point}]\d*)?|[{point}]\d+)(?:e[-+]?\d+)?"
    amount = rf"(?:{CURRENCY} ?{bare}|{bare}(?: ?{CURRENCY}| ?%)?)"
    return rf"(?:(?:[-+] ?)?{amount}|{amount}-|\({amount}\)|{CURRENCY} ?(?:-{bare}|\({bare}\)))"


# By decimal mark. Other scripts' digits are no numbers to the parser.
NUMBER = {marks[0]: _number(*marks).replace(r"\d", "[0-9]") for marks in (".,", ",.")}


def matches(text: pd.Series, pattern: str, ignore_case: bool = False) -> pd.Series:
    """As `text.str.fullmatch`, which parses a long pattern in Python again at every call."""
    found = pc.match_substring_regex(pa.array(text), f"^(?:{pattern})$", ignore_case=ignore_case)
    return pd.Series(np.array(found.fill_null(False), bool), text.index)


def typed(
    cells: pd.DataFrame, decimal: str | None = None, usual: str = ".", labels: Collection[str] = ()
) -> pd.DataFrame:
    """Floats (dates in days) or lower-case labels. `usual` is the decimal mark if none shows.

    The columns in `labels` are labels whatever they hold, and come back as categories.
    """
    found, written = {}, {}
    for name, column in cells.items():
        if name in labels:
            text = tidy(column).str.replace(r"^(-?\d+)\.0*$", r"\1", regex=True)
            found[name] = _labels(text, column.index).astype("category")
            continue
        found[name] = _stored(column)
        if column.dtype.kind in "biuf":
            continue
        text = tidy(column[found[name].isna()])
        known = text[~text.isin(MISSING_NUMBER)]
        marks = "".join(mark for mark in NUMBER if matches(known, NUMBER[mark]).all())
        if len(known) and marks:
            written[name] = known, marks
        elif len(known) or (len(text) and found[name].isna().all()):
            found[name] = _dates_or_labels(found[name], text)
    if decimal and not written:
        raise EvtypeError("These columns hold no numbers written as text; leave --decimal out.")
    # A column that reads both ways, such as 1.250 and 3.500, follows the rest of the table.
    shown = "".join({marks for _, marks in written.values() if len(marks) == 1})
    for name, (text, marks) in written.items():
        if decimal and decimal not in marks:
            _refuse(text[~matches(text, NUMBER[decimal])], f"does not fit --decimal {decimal}")
        if not decimal and len(marks) > 1 and len(doubtful := text[text.str.contains("[.,]")]):
            marks = shown or ("" if doubtful.str.contains(",").any() else usual)
            if len(marks) != 1:
                _refuse(doubtful, "has two readings; choose with --decimal . or --decimal ,")
        found[name] = found[name].fillna(_numbers(text, decimal or marks[0], found[name].any()))
    for column in (column for column in found.values() if column.dtype == float):
        _refuse(column[column.abs() > 1e30], "must hold numbers below 1e30; mend the cell")
    return pd.DataFrame(found, index=cells.index, columns=cells.columns, copy=False)


def coded(cells: pd.DataFrame) -> list[str]:
    """The columns that are declared categories, or are digits padded with zeros."""
    padded = (n for n, c in cells.items() if c.dtype.kind == "O" and _is_padded(c))
    return [*cells.select_dtypes("category"), *padded]


def _is_padded(column: pd.Series) -> bool:
    if not matches(tidy(column.head(20)), r"\d+|" + "|".join(MISSING_NUMBER)).all():
        return False
    text = (text := tidy(column))[~text.isin(MISSING_NUMBER)]
    return bool(matches(text, r"0\d+").any() and matches(text, r"\d+").all())


def tidy(column: pd.Series) -> pd.Series:
    """The cells that are not gaps, as lower-case text."""
    if (text := column.dropna()).dtype != TEXT:  # Python's strings may hold half a character.
        cells = [str(cell).encode(errors="backslashreplace").decode() for cell in text]
        text = pd.Series(cells, text.index, TEXT, text.name)
    if text.str.contains("[^ -~]").any():
        text = text.str.normalize("NFC").str.translate(PLAIN)
    text = text.str.strip().str.lower()
    return text[~text.isin(MISSING)]


def one_spelling(column: pd.Series) -> pd.Series:
    """A column that says yes or no in several ways, such as Y, yes and 1, as yes and no."""
    if column.dtype == float:
        return column
    labels = set(column.dropna().unique()) - set(MISSING_NUMBER)  # Such as unknown, which stays.
    if not labels <= set(TRUTH) or len(labels) == len(set(map(TRUTH.get, labels))):
        return column
    merged = column.astype(object).replace(YES_OR_NO)
    return merged.astype(object if column.dtype == object else "category")


def _refuse(odd: pd.Series, fault: str) -> None:
    if len(odd):
        cell = f"row {odd.index[0]} has {str(odd.iloc[0])[:40]!r}"
        raise EvtypeError(f"In column {odd.name!r}, {cell}. The column {fault}.")


def _stored(column: pd.Series) -> pd.Series:
    """The numbers and times that are stored as such, with NaN elsewhere."""
    if column.dtype.kind in "mM":
        unit = f"{column.dtype.kind}8[us]"  # Any year fits.
        days = (column.dropna().to_numpy(unit) - np.zeros(1, unit)) / np.timedelta64(1, "D")
        return pd.Series(days, column.dropna().index, name=column.name).reindex(column.index)
    if column.dtype == TEXT:
        return pd.Series(np.nan, column.index, name=column.name)
    if column.dtype.kind in "biuf":
        return column.astype(float)
    # As a Decimal, a whole number that is too large becomes infinite.
    cells = (Decimal(cell) if isinstance(cell, int) else cell for cell in column)
    kinds = (float, Decimal, np.integer, np.floating, np.bool_)
    numbers = [float(cell) if isinstance(cell, kinds) else np.nan for cell in cells]
    return pd.Series(numbers, column.index, float, column.name)


def _numbers(text: pd.Series, mark: str, has_stored: bool) -> pd.Series:
    if mark == "." and not text.str.contains(r"[^-.\de]|-$").any():
        return text.astype("float64[pyarrow]").astype(float)
    digits = text.str.replace(rf"^[^\d{mark}]+|\D+$|[^-\de{mark}]", "", regex=True)
    sizes = digits.str.replace(",", ".").astype("float64[pyarrow]").astype(float)
    signs = text.str.replace(r"[-+.,()'’ \d]+(e[-+]?\d+)?", "", regex=True)
    # A bare 15 among dollars is $15, but beside 12% it could be 15% or 1500%.
    is_bare = has_stored or sizes[signs == ""].any()
    if signs[signs != ""].nunique() > 1 or (is_bare and signs.eq("%").any()):
        _refuse(text[signs != ""], "has other units too; write every cell in the same one")
    return sizes.mask(text.str.contains(r"^\D*[-(]|-$"), -sizes) / np.where(signs == "%", 100, 1)


def _dates_or_labels(stored: pd.Series, text: pd.Series) -> pd.Series:
    text = pd.concat([text, stored.dropna().map("{:.15g}".format).astype(TEXT)])
    known, mend = text[~text.isin(MISSING_NUMBER)], "; write one there, or leave the cell empty"
    if len(known) and (is_date := matches(known, DATE)).mean() > 0.5:
        _refuse(known[~is_date], "holds dates" + mend)
        return _stored(_dates(known)).reindex(stored.index)
    is_number = matches(known, NUMBER["."]) | matches(known, NUMBER[","])
    if is_number.all():
        _refuse(known[~matches(known, NUMBER["."])], "has both decimal marks; use one")
    # Bands such as 1, 2 and 3+ are labels. Numbers with a few words among them are a slip.
    n_numbers, words = known[is_number].nunique(), known[~is_number]
    are_labels = matches(words, BAND).all() or known.isin(TRUTH).all()
    if n_numbers > 10 or (n_numbers > 1 and is_number.mean() > 0.5 and not are_labels):
        _refuse(words, "holds numbers" + mend)
    return _labels(text, stored.index)


def _labels(text: pd.Series, index: pd.Index) -> pd.Series:
    labels = text.str.replace(r"\s\s+|[\t\n]", " ", regex=True).str.removesuffix(".")
    return labels.reindex(index).astype(object)


def _dates(text: pd.Series) -> pd.Series:
    day, clock = (text.str.replace(DATE, part, regex=True) for part in (r"\1", r"\2"))
    day = day.str.replace(r"([a-z]{3})[a-z]*", r"\1", regex=True).replace(r"\W+", " ", regex=True)
    tries = (pd.to_datetime(day, format=order, errors="coerce", utc=True) for order in ORDERS)
    whole = [each for each in tries if each.notna().all()]
    if not whole or not whole[0].equals(whole[-1]):
        fault = "could have the day or the month first" if whole else "cannot all be read one way"
        _refuse(text, f"has dates that {fault}; write them as 2024-03-31")
    time = pd.to_datetime("1970-01-01 " + clock.str.upper(), "coerce", utc=True, format="mixed")
    is_time = time.notna() & matches(clock, r"(\d\d?(:| ?[ap]m).*)?")
    _refuse(text[~is_time], "holds dates; write a time after one as 13:05")
    return whole[0] + (time - pd.Timestamp("1970", tz="utc"))
