"""Tell the control's label from the treated one."""

import re

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from evtype.effects.tables.cells import NO_WORDS, YES_WORDS
from evtype.effects.tables.names import listing, spelled
from evtype.errors import EvtypeError

Label = float | str
OFF = re.compile(
    r"no|n|false|off|none|controls?|ctrl|placebo|sham|baseline|comparison|usual care|passive"
    r"|obs(erved|ervation(al)?)?|survey|un(treated|exposed)"
    r"|(no|not|non|control|placebo)[ _-].*"
)
ON = re.compile(
    r"yes|y|true|on|t|treat(ed|ment)?([ _-].*)?|exposed|active"
    r"|intervention|experiment(al)?|trial|rct|do"
)


def one_spelling(column: pd.Series) -> pd.Series:
    """A column that says yes or no in several ways, such as Y, yes and 1, as yes and no."""
    plain = dict.fromkeys(NO_WORDS, "no") | dict.fromkeys(YES_WORDS, "yes")
    labels = set(column.dropna().unique())
    is_mixed = labels <= set(plain) and len(labels) > len(set(map(plain.get, labels)))
    return column.map(plain).astype(object) if is_mixed else column


def shown(label: Label) -> str:
    return label if isinstance(label, str) else f"{label:.15g}"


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
    return f"column {column.name!r}, which has: {listing(labels) or 'nothing'}"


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
