"""Turn columns of cells, as people write them, into numbers or tidy labels."""

import re
import warnings
from typing import Literal

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype, is_numeric_dtype
from pandas.tseries.api import guess_datetime_format

from evtype.errors import EvtypeError, require_one_of

Decimal = Literal[".", ","]
MISSING = ["", "na", "n/a", "nan", "null", "<na>", "#n/a", ".", "-", "--", "–", "—", "?"]
# Among numbers these are gaps too. Among words they may be labels.
MISSING_NUMBER = ["none", "missing", "unknown", "#div/0!", "#value!", "#null!"]
BAND = r"[<>≤≥]=? ?\d+|\d+ ?\+|\d+ ?[-–] ?\d+|\d+ or (more|over)"
DATE = r"\d{1,4}[-/. ]+\w{1,9}[-/. ,]+\d{1,4}([ t].*)?|[a-z]{3,9}\.? \d{1,2},? \d{2,4}.*"


def typed(cells: pd.DataFrame, decimal: str | None = None) -> pd.DataFrame:
    """Each column as floats (dates in days) or as lower-case labels, with NaN where missing."""
    require_one_of("decimal mark", decimal, [None, ".", ","])
    found: dict[str, pd.Series] = {}
    readings: dict[str, dict[str, pd.Series]] = {}
    for name, column in cells.items():
        kind = infer_dtype(column)
        if kind in ("datetime", "datetime64", "date"):
            found[name] = _days(pd.to_datetime(column, utc=True))
        elif is_numeric_dtype(column) or kind in (
            "integer",
            "floating",
            "mixed-integer-float",
            "boolean",
        ):
            found[name] = pd.to_numeric(column).astype("Float64").astype(float)
        else:
            text = _tidy(column)
            readings[name] = _numbers(text)
            found[name] = text if readings[name] else _words_or_dates(name, text)

    # A column that reads both ways, such as 1.250 and 3.500, follows the rest of the table.
    shown = {next(iter(each)) for each in readings.values() if len(each) == 1}
    for name, each in readings.items():
        if each:
            found[name] = each[_decimal_mark(name, found[name], each, decimal, shown)]
    table = pd.DataFrame(found, index=cells.index, columns=cells.columns)
    for name, column in table.select_dtypes("number").items():
        if (huge := column.abs() > 1e30).any():
            raise EvtypeError(
                f"Column {name!r} is {column[huge].iloc[0]:g} in row {huge.idxmax()}; mend that "
                "cell, or leave it empty."
            )
    return table


def _tidy(column: pd.Series) -> pd.Series:
    text = column.astype(object).astype("string[pyarrow]") if column.dtype != "str" else column
    if text.str.contains("[^ -~]").any():
        text = text.str.normalize("NFKC").str.replace("[\x00\u200b\ufeff]", "", regex=True)
    text = text.str.strip().str.lower()
    return text.where(~text.isin(MISSING)).astype("string[pyarrow]")


def _floats(text: pd.Series) -> pd.Series:
    return text.astype("float64[pyarrow]").astype(float)


def _pattern(point: str, thousands: str) -> str:
    whole = rf"\d+|[1-9]\d{{0,2}}(?:[{thousands}]\d{{2,3}})*[{thousands}]\d{{3}}"
    return rf"[-+]?(?:(?:(?:{whole})(?:[{point}]\d*)?|[{point}]\d+)(?:e[-+]?\d+)?|inf(?:inity)?)"


def _bare(text: pd.Series) -> pd.Series:
    """Without currency signs, spaces between thousands, and other ways to write a minus."""
    text = text.where(~text.isin(MISSING_NUMBER))
    if not text.str.contains(r"[^-+.,0-9e]|-$").any():
        return text
    text = text.str.replace("[$€£¥% '’\u00a0\u202f]", "", regex=True).str.replace("−", "-")
    return text.str.replace(r"^\((.*)\)$", r"-\1", regex=True).str.replace(
        r"^(.+)-$", r"-\1", regex=True
    )


def _numbers(text: pd.Series) -> dict[str, pd.Series]:
    """The column's values under each decimal mark with which all of it can be read."""
    bare, readings = _bare(text), {}
    if bare.isna().all() and text.notna().any():
        return {}
    scale = np.where(text.str.endswith("%").fillna(False), 100, 1)
    for point, thousands in (".,", ",."):
        if bare.dropna().str.fullmatch(_pattern(point, thousands)).all():
            plain = bare.str.replace(thousands, "").str.replace(point, ".").str.removeprefix("+")
            readings[point] = _floats(plain) / scale
    return readings


def _decimal_mark(
    name: str, text: pd.Series, readings: dict[str, pd.Series], asked: str | None, shown: set[str]
) -> str:
    if asked and asked not in readings:
        raise EvtypeError(
            f"Column {name!r} does not use {asked!r} as its decimal mark; do not set one."
        )
    if asked or len(readings) == 1 or readings["."].equals(readings[","]):
        return asked or next(iter(readings))
    if len(shown) == 1:
        return next(iter(shown))
    if not shown and not text.str.contains(",").any():
        return "."
    row = (readings["."].fillna(0) != readings[","].fillna(0)).idxmax()
    raise EvtypeError(
        f"In column {name!r}, row {row}, {text[row]!r} could be {readings['.'][row]:g} or "
        f"{readings[','][row]:g}; say which is the decimal mark, with --decimal . or --decimal ,"
    )


def _words_or_dates(name: str, text: pd.Series) -> pd.Series:
    present = text.dropna()
    if present.str.fullmatch(DATE).all():
        return _dates(name, text)
    bare = _bare(present).fillna("0")
    is_number = bare.str.fullmatch(_pattern(".", ",")) | bare.str.fullmatch(_pattern(",", "."))
    # Bands such as 1, 2 and 3+ are labels. Numbers with a few words among them are a slip.
    n_numbers, others = present[is_number].nunique(), present[~is_number]
    are_bands = others.str.fullmatch(BAND).all() and n_numbers <= 10
    if (
        is_number.all()
        or (n_numbers > 10)
        or (n_numbers > 1 and is_number.mean() > 0.5 and not are_bands)
    ):
        odd = others if len(others) else present[present.str.contains(",")]
        raise EvtypeError(
            f"Column {name!r} holds numbers, but row {odd.index[0]} has {odd.iloc[0][:40]!r}; "
            "write it like the others, or leave the cell empty."
        )
    text = text.str.replace(r"\s+", " ", regex=True).str.removesuffix(".")
    return text.astype(object).where(text.notna(), np.nan)


def _dates(name: str, text: pd.Series) -> pd.Series:
    text = text.str.title().astype(object).where(text.notna())
    first = text.dropna().iloc[0]
    with warnings.catch_warnings(action="ignore"):  # About dayfirst, which is tried both ways.
        formats = [guess_datetime_format(first, dayfirst=order) for order in (False, True)]
    if re.match(r"\d{4}", first):
        formats = ["ISO8601" if "-" in first else formats[0]]
    elif not any(formats):  # A year of two digits.
        formats = [f"%{a}{mark}%{b}{mark}%y" for mark in "/.-" for a, b in ("md", "dm", "db")]
    tries = [pd.to_datetime(text, format=f, errors="coerce", utc=True) for f in formats if f]
    whole = [each for each in tries if each.count() == text.count()]
    if not whole or not whole[0].equals(whole[-1]):
        fault = "could have the day or the month first" if whole else "cannot all be read one way"
        raise EvtypeError(
            f"The dates in column {name!r}, such as {first!r}, {fault}; write them as 2024-03-31."
        )
    return _days(whole[0])


def _days(dates: pd.Series) -> pd.Series:
    return (dates - pd.Timestamp(0, tz="UTC")) / pd.Timedelta(days=1)
