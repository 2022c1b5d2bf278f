"""The outcome, treatment and covariates that an estimator is given, checked and typed."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float

from evtype.effects.tables.cells import one_spelling, typed
from evtype.effects.tables.names import Label, as_numbers, no_column, shown, two_labels
from evtype.errors import EvtypeError

MIN_PER_ARM, MIN_WHOLE = 10, 20  # Rows.
# An outcome is piled if one value has this share of all rows, or of one arm's.
PILED, PILED_IN_ARM = 0.15, 0.4


@dataclass(frozen=True)
class Sample:
    """The rows that have both an outcome and a treatment."""

    y: Float[np.ndarray, " row"]
    t: Float[np.ndarray, " row"]  # 0 for the control and 1 for the treated, or the dose.
    x: pd.DataFrame
    arms: tuple[Label, Label] | None
    used: Bool[np.ndarray, " given"]
    names: tuple[str, str]  # Of the outcome and the treatment.
    notes: tuple[str, ...]
    # Of ancestry among the treatment, the outcome and the covariates, and whether it leaves room
    # for an effect that adjusting could find.
    knowledge: np.ndarray | None = None
    is_adjustable: bool = True
    scores: Any = None  # The doubly robust ones, where learning itself needs them.

    @property
    def is_piled(self) -> bool:
        """Then the medians of both arms may sit on that value, and their contrast is zero."""
        groups = (self.y[self.t == 0], self.y[self.t == 1], self.y)
        shares = [pd.Series(y).value_counts(normalize=True).max() for y in groups]
        return bool(max(shares[:2]) >= PILED_IN_ARM or shares[2] >= PILED)

    def __getitem__(self, rows: np.ndarray) -> "Sample":
        y, t, x = self.y[rows], self.t[rows], self.x.iloc[rows]
        return Sample(y, t, x, self.arms, np.ones(len(y), bool), self.names, ())


def as_frame(given: Any, name: str) -> pd.DataFrame:
    """Columns without names are called X0, X1 and so on, or just `name` if there is one."""
    if isinstance(given, pd.Series):
        given = given.to_frame(name if given.name is None else given.name)
    if not isinstance(given, pd.DataFrame):
        array = np.asarray(given, dtype=None if isinstance(given, np.ndarray) else object)
        if array.ndim not in (1, 2):
            raise EvtypeError(f"{name} has {array.ndim} axes; give it a row for each unit.")
        given = pd.DataFrame(array, dtype=object if array.dtype.kind in "OU" else None)
        given.columns = [f"X{n}" if name == "X" else name + str(n or "") for n in given.columns]
    frame = given.rename(columns=str).reset_index(drop=True)
    if frame.columns.has_duplicates:
        twice = frame.columns[frame.columns.duplicated()][0]
        raise EvtypeError(f"Several columns are called {twice!r}; rename all but one.")
    return frame


def as_column(given: Any, name: str) -> pd.Series:
    frame = as_frame(given, name)
    if frame.shape[1] != 1:
        raise EvtypeError(f"{name} has {frame.shape[1]} columns; give one.")
    return one_spelling(typed(frame).iloc[:, 0])


def as_covariates(given: Any, names: Sequence[str]) -> pd.DataFrame:
    """The columns of fitting: from a DataFrame by name, and from an array by position."""
    if given is None and not names:
        return pd.DataFrame(index=[0])
    if given is None:
        raise EvtypeError("This estimator was fitted with covariates; give X.")
    frame = as_frame(given, "X")
    was_array = list(names) == [f"X{n}" for n in range(len(names))]
    if names and (was_array or not isinstance(given, pd.DataFrame)):
        if frame.shape[1] != len(names):
            raise EvtypeError(f"X has {frame.shape[1]} columns; give the {len(names)} of fitting.")
        frame.columns = list(names)
    if absent := [name for name in names if name not in frame]:
        raise no_column(absent[0], list(frame.columns))
    return typed(frame[list(names)])


def require_aligned(*parts: Any) -> None:
    """Rows are matched by position, so the same index in another order is a slip."""
    if len(lengths := {len(part) for part in parts if part is not None}) > 1:
        raise EvtypeError(f"The inputs have {sorted(lengths)} rows; give each the same rows.")
    indexes = [p.index for p in parts if isinstance(p, pd.Series | pd.DataFrame)]
    if any(not i.equals(indexes[0]) and set(i) == set(indexes[0]) for i in indexes):
        raise EvtypeError("The inputs have the same index in different orders; sort them alike.")


def as_sample(
    Y: Any, T: Any, X: Any, control: object = None, treated: object = None, doses: bool = False
) -> Sample:
    """With `doses`, a treatment with more than two numeric values is kept as it is."""
    outcome, treatment = as_column(Y, "Y"), as_column(T, "T")
    require_aligned(Y, T, X)
    x = pd.DataFrame(index=outcome.index) if X is None else typed(as_frame(X, "X"))
    y, coding = as_numbers(outcome, "outcome")
    is_dose = doses and treatment.dtype == float and treatment.nunique() > 2
    if is_dose and control is None and treated is None:
        arms, t = None, treatment.to_numpy()
    else:
        arms = two_labels(treatment, control, treated)
        t = treatment.map({arms[0]: 0.0, arms[1]: 1.0}).to_numpy(float)

    used = ~np.isnan(y) & ~np.isnan(t)
    for arm, label in enumerate(arms or ()):
        if (count := (t[used] == arm).sum()) < MIN_PER_ARM:
            raise EvtypeError(
                f"Only {count} rows have {treatment.name} = {shown(label)} and an outcome, and "
                f"each arm needs {MIN_PER_ARM}; give more, with one row for each unit."
            )
    if used.sum() < MIN_WHOLE:
        raise EvtypeError(f"Only {used.sum()} rows are whole; give {MIN_WHOLE} or more.")
    if np.ptp(y[used]) == 0:
        raise EvtypeError(f"Column {outcome.name!r} never varies; choose another outcome.")
    gaps = {
        f"have no {outcome.name}": np.isnan(y),
        f"have no {treatment.name}": ~np.isnan(y) & treatment.isna(),
        "are in other arms": ~np.isnan(y) & np.isnan(t) & treatment.notna(),
    }
    counts = {why: rows.sum() for why, rows in gaps.items() if rows.any()}
    notes = [f"{n:,} rows {why}, and are left out of the fit." for why, n in counts.items()]
    for name, column in x[used].items():
        if column.nunique(dropna=False) == 1:
            notes.append(f"Column {name!r} never varies, and is left out.")
        elif count := column.isna().sum():
            kept = "they are kept, with the gap marked"
            notes.append(f"Column {name!r} is missing in {count:,} rows; {kept}.")
    names = (str(outcome.name), str(treatment.name))
    return Sample(
        y[used], t[used], x[used], arms, used, names, tuple(filter(None, [coding, *notes]))
    )
