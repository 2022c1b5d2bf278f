"""Turn columns of cells, as people write them, into numbers or tidy labels."""

import re
import warnings
from decimal import Decimal

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype
from pandas.tseries.api import guess_datetime_format

from evtype.errors import EvtypeError

TEXT = pd.StringDtype("pyarrow", na_value=np.nan)
STORED = (int, float, Decimal, np.integer, np.floating, np.bool_)
MISSING = ["", "na", "n/a", "nan", "null", "<na>", "#n/a", ".", "-", "--", "–", "—", "?"]
# Among numbers and dates these are gaps too. Among words they may be labels.
MISSING_NUMBER = ["none", "missing", "unknown", "#div/0!", "#value!", "#null!", "#num!", "#ref!"]
NO_WORDS, YES_WORDS = ("no", "n", "false", "0"), ("yes", "y", "true", "1")
# Full-width letters, odd spaces and the minus sign. Unicode's NFKC would also turn 10² into 102.
PLAIN = {wide: chr(wide - 0xFEE0) for wide in range(0xFF01, 0xFF5F)} | {0x2212: "-"}
PLAIN |= dict.fromkeys([0xA0, 0x2009, 0x202F, 0x3000], " ") | dict.fromkeys([0, 0x200B, 0xFEFF], "")
CURRENCY = "(?:[$€£¥]|usd|eur|gbp|chf)"
BAND = r"[<>≤≥]=? ?\d+|\d+ ?\+|\d+ ?(-|–|to) ?\d+|\d+ or (more|over)"
MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
DATE = rf"(\d{{1,4}}[-/. ]+(\d\d?|{MONTH})|{MONTH} \d\d?)[-/. ,]+\d{{1,4}}([ t,].*)?"


def _number(point: str, thousands: str) -> str:
    grouped = "|".join(rf"[1-9]\d?\d?(?:[{mark}]\d\d\d)+" for mark in (thousands, " ", "'’"))
    lakhs = rf"[1-9]\d?(?:[{thousands}]\d\d)+,\d\d\d|" * (point == ".")
    bare = rf"(?:(?:\d+|{lakhs}{grouped})(?:[{point}]\d*)?|[{point}]\d+)(?:e[-+]?\d+)?"
    amount = rf"(?:{CURRENCY} ?{bare}|{bare}(?: ?{CURRENCY}| ?%)?)"
    return rf"(?:(?:[-+] ?)?{amount}|{amount}-|\({amount}\)|{CURRENCY} ?(?:-{bare}|\({bare}\)))"


# By decimal mark. Other scripts' digits are no numbers to the parser.
NUMBER = {marks[0]: _number(*marks).replace(r"\d", "[0-9]") for marks in (".,", ",.")}


def typed(cells: pd.DataFrame, decimal: str | None = None, usual: str = ".") -> pd.DataFrame:
    """Each column as floats (dates in days) or as lower-case labels, with NaN where missing.

    `usual` is the decimal mark, if any, to assume where no column shows one.
    """
    found, written, marks = {}, {}, {}
    for name, column in cells.items():
        found[name], text = _stored_and_written(column)
        known = text[~text.isin(MISSING_NUMBER)]
        fitting = "".join(mark for mark in NUMBER if known.str.fullmatch(NUMBER[mark]).all())
        if len(known) and fitting:
            written[name], marks[name] = known, fitting
        elif len(known) or (len(text) and found[name].isna().all()):
            found[name] = _dates_or_labels(found[name], text)
    if decimal and not written:
        raise EvtypeError("These columns hold no numbers written as text; leave --decimal out.")
    # A column that reads both ways, such as 1.250 and 3.500, follows the rest of the table.
    shown = "".join({mark for mark in marks.values() if len(mark) == 1})
    for name, mark in marks.items():
        text = written.pop(name)
        if decimal:
            mark = decimal
            _refuse(text[~text.str.fullmatch(NUMBER[mark])], f"does not fit --decimal {mark}")
        elif len(mark) > 1 and len(doubtful := text[text.str.contains("[.,]")]):
            mark = shown or ("" if doubtful.str.contains(",").any() else usual)
            if len(mark) != 1:
                _refuse(doubtful, "has two readings; choose with --decimal . or --decimal ,")
        found[name] = found[name].fillna(_numbers(text, mark[0], found[name].any()))
    for column in (column for column in found.values() if column.dtype == float):
        _refuse(column[column.abs() > 1e30], "must hold numbers below 1e30; mend the cell")
    return pd.DataFrame(found, index=cells.index, columns=cells.columns, copy=False)


def tidy(column: pd.Series) -> pd.Series:
    """The cells that are not gaps, as lower-case text."""
    text = column.dropna()
    text = text if text.dtype == TEXT else text.astype(object).map(str).astype(TEXT)
    if text.str.contains("[^ -~]").any():
        text = text.str.normalize("NFC").str.translate(PLAIN)
    text = text.str.strip().str.lower()
    return text[~text.isin(MISSING)]


def _refuse(odd: pd.Series, fault: str) -> None:
    if len(odd):
        cell = f"row {odd.index[0]} has {str(odd.iloc[0])[:40]!r}"
        raise EvtypeError(f"In column {odd.name!r}, {cell}. The column {fault}.")


def _stored_and_written(column: pd.Series) -> tuple[pd.Series, pd.Series]:
    """The numbers that are stored as such, with NaN elsewhere, and the other cells as text."""
    if column.dtype.kind in "biufmM":
        numbers = _days(column) if column.dtype.kind in "mM" else column.astype(float)
        return numbers, tidy(column.iloc[:0])
    if infer_dtype(column) == "string":
        return pd.Series(np.nan, column.index, name=column.name), tidy(column)
    is_number = column.astype(object).map(lambda cell: isinstance(cell, STORED)).astype(bool)
    return column.astype(object).where(is_number).astype(float), tidy(column[~is_number])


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
    if len(known) and (is_date := known.str.fullmatch(DATE)).mean() > 0.5:
        _refuse(known[~is_date], "holds dates" + mend)
        return _dates(known.str.title()).reindex(stored.index)
    is_number = known.str.fullmatch(NUMBER["."]) | known.str.fullmatch(NUMBER[","])
    if is_number.all():
        _refuse(known[~known.str.fullmatch(NUMBER["."])], "has both decimal marks; use one")
    # Bands such as 1, 2 and 3+ are labels. Numbers with a few words among them are a slip.
    n_numbers, words = known[is_number].nunique(), known[~is_number]
    are_labels = words.str.fullmatch(BAND).all() or known.isin(NO_WORDS + YES_WORDS).all()
    if n_numbers > 10 or (n_numbers > 1 and is_number.mean() > 0.5 and not are_labels):
        _refuse(words, "holds numbers" + mend)
    labels = text.str.replace(r"\s\s+|[\t\n]", " ", regex=True).str.removesuffix(".")
    return labels.reindex(stored.index).astype(object)


def _dates(text: pd.Series) -> pd.Series:
    first = text.iloc[0]
    with warnings.catch_warnings(action="ignore"):  # About dayfirst, which is tried both ways.
        formats = [guess_datetime_format(first, dayfirst=order) for order in (False, True)]
    if re.match(r"\d{4}", first):
        formats = ["ISO8601" if "-" in first else formats[0]]
    elif not any(formats):  # A year of two digits.
        formats = [f"%{a}{mark}%{b}{mark}%y" for mark in "/.-" for a, b in ("md", "dm", "db")]
    tries = [pd.to_datetime(text, format=f, errors="coerce", utc=True) for f in formats if f]
    whole = [each for each in tries if each.notna().all()]
    if not whole or not whole[0].equals(whole[-1]):
        fault = "could have the day or the month first" if whole else "cannot all be read one way"
        _refuse(text, f"has dates that {fault}; write them as 2024-03-31")
    return _days(whole[0])


def _days(times: pd.Series) -> pd.Series:
    unit = "datetime64[us]" if times.dtype.kind == "M" else "timedelta64[us]"  # Any year fits.
    days = (times.dropna().to_numpy(unit) - np.zeros(1, unit)) / np.timedelta64(1, "D")
    return pd.Series(days, times.dropna().index, name=times.name).reindex(times.index)
