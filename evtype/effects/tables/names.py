"""Names of columns and labels of arms, however they are typed."""

import difflib
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from evtype.effects.tables.cells import TRUTH
from evtype.errors import EvtypeError

Label = float | str
OFF = re.compile(
    r"no|n|false|off|none|controls?|ctrl|placebo|sham|baseline|comparison|usual care|passive"
    r"|obs(erved|ervation(al)?)?|survey|un(treated|exposed)|(no|not|non|control|placebo)[ _-].*"
)
ON = re.compile(
    r"yes|y|true|on|t|treat(ed|ment)?([ _-].*)?|exposed|active"
    r"|intervention|experiment(al)?|trial|rct|do"
)


def spelled(name: object) -> str:
    """A name or label without its letter case and stray spaces."""
    return " ".join(str(name).split()).casefold()


def shown(label: object) -> str:
    return f"{label:.15g}" if isinstance(label, float) else str(label)


def listing(items: Sequence[object], most: int = 10) -> str:
    more = f" and {len(items) - most:,} more" * (len(items) > most)
    return (", ".join(" ".join(shown(x).split())[:40] for x in items[:most]) or "nothing") + more


def find_column(name: str, present: Sequence[str]) -> str:
    exact = [column for column in present if column in (name, name.strip())]
    matches = exact or [column for column in present if spelled(column) == spelled(name)]
    if len(matches) > 1:
        raise EvtypeError(f"{len(matches)} columns are called {name!r}; rename all but one.")
    if not matches:
        raise no_column(name.strip(), present)
    return matches[0]


def no_column(name: str, present: Sequence[str]) -> EvtypeError:
    known = {spelled(column): " ".join(column.split()) for column in present}
    longer = [each for each in known if each.startswith(spelled(name))]
    close = longer or difflib.get_close_matches(spelled(name), known, n=1)
    hint = f" Did you mean {known[close[0]]!r}?" if close else ""
    listed = listing(present, 30)
    return EvtypeError(f"The table has no column {name!r}.{hint} Choose from: {listed}.")


def labels_of(column: pd.Series) -> tuple[list[Label], str]:
    """The labels in order, and words that tell the user of them."""
    labels = sorted(column.dropna().unique().tolist())
    return labels, f"column {column.name!r}, which has: {listing(labels)}"


def find_label(column: pd.Series, given: object, role: str) -> Label:
    (labels, where), text = labels_of(column), spelled(given).removesuffix(".")
    number = TRUTH.get(text, pd.to_numeric(text, "coerce"))
    for label in labels:
        if label == text or (text not in labels and TRUTH.get(label, label) == number):
            return label
    raise EvtypeError(f"The {role} label {given!r} is not in {where}; choose one of them.")


def two_labels(column: pd.Series, control: Any = None, treated: Any = None) -> tuple[Label, Label]:
    """The control's label and the treated one. Unless words tell, the control sorts first."""
    labels, where = labels_of(column)
    low = None if control is None else find_label(column, control, "control")
    high = None if treated is None else find_label(column, treated, "treated")
    if len(labels) < 2 or (low is not None and low == high):
        gaps = " An empty cell counts as unknown, so write the other arm's label in it."
        raise EvtypeError(
            f"Two arms are needed in {where}; give rows of both." + gaps * column.hasnans
        )
    if len(labels) > 2 and None in (low, high):
        mend = "Name two with --control and --treated, or use the default method, which takes 20."
        raise EvtypeError(f"There are more than two arms in {where}. {mend}")
    labels.sort(key=lambda x: bool(ON.fullmatch(str(x))) - bool(OFF.fullmatch(str(x))))
    labels.sort(key=lambda x: (x == high) - (x == low))
    return labels[0], labels[-1]


def all_labels(column: pd.Series, control: Any = None) -> tuple[Label, ...]:
    """Several arms, with the control first. Unless named, that is 0 or a word such as placebo."""
    labels, where = labels_of(column)
    controls = [label for label in labels if label == 0 or OFF.fullmatch(str(label))]
    controls = controls if control is None else [find_label(column, control, "control")]
    if len(controls) != 1:
        raise EvtypeError(
            f"It is unclear which arm is the control in {where}; name it with --control."
        )
    return tuple(sorted(labels, key=lambda label: label != controls[0]))


def as_numbers(column: pd.Series, role: str) -> tuple[np.ndarray, str | None]:
    """Numbers as they are; two words such as no and yes as 0 and 1, with a note that says so."""
    if column.dtype == float:
        return column.to_numpy(), None
    if column.nunique() != 2:
        raise EvtypeError(f"The {role} must be numbers, or two labels, in {labels_of(column)[1]}.")
    low, high = two_labels(column)
    note = f"In column {column.name!r}, {high!r} counts as 1 and {low!r} as 0."
    return column.map({low: 0.0, high: 1.0}).to_numpy(float), note
