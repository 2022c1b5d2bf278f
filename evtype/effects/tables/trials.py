"""A table in which some rows are experiments, as numbers."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from evtype.effects.tables.names import OFF, ON, as_numbers, find_label, labels_of
from evtype.errors import EvtypeError

MIN_ROWS = 3  # Of a kind, to fit a line with an interval.


def experiment_marks(marks: pd.Series, marked: Any = None) -> pd.Series:
    """1 for an experiment, 0 for a passive record, and NaN where the column does not say."""
    # Where only the experiments are marked, an empty cell means a passive record.
    return (1.0 * _is_marked(marks, marked)).mask(marks.isna() & (marks.nunique() > 1))


def _is_marked(marks: pd.Series, marked: Any) -> pd.Series:
    if marked is not None:
        return marks == find_label(marks, marked, "--marked")
    labels, where = labels_of(marks)
    on = [label for label in labels if label == 1 or ON.fullmatch(str(label))]
    off = [label for label in labels if label == 0 or OFF.fullmatch(str(label))]
    if len(on + off) < len(labels):
        mend = "name their label with --marked, or write 1 for them and 0 for the rest"
        raise EvtypeError(f"It is unclear which rows are experiments in {where}; {mend}.")
    return marks.isin(on)


def experiment_rows(
    named: Sequence[pd.Series], others: pd.DataFrame, marked: Any, room: int
) -> tuple[np.ndarray, np.ndarray, list[str]]:
    """The complete rows as numbers, which of them are experiments, and notes on the rest.

    `named` is the treatment, the outcome and the marks. `room` is the most variables allowed.
    """
    *pair, marks = named
    given, others = others.columns, others.loc[:, others.nunique() > 1]
    if 2 + others.shape[1] > room:
        raise EvtypeError(
            f"The table has too many columns: {2 + others.shape[1]} variables, where this run was "
            f"trained on at most {room}. Choose up to {room - 2} with --covariates, or give none."
        )
    roles = ["treatment", "outcome", *["covariate"] * others.shape[1]]
    coded = list(map(as_numbers, [*pair, *(others[name] for name in others)], roles, strict=True))
    values, marks = np.column_stack([v for v, _ in coded]), experiment_marks(marks, marked)
    notes = [note for _, note in coded if note]
    whole = ~np.isnan(values).any(1) & marks.notna().to_numpy()
    if not whole.all():
        notes.append(f"{(~whole).sum():,} rows have a missing value, and are left out.")
    values, is_experiment = values[whole], marks.to_numpy()[whole] == 1
    if is_experiment.sum() < MIN_ROWS:
        raise EvtypeError(
            f"The table has {is_experiment.sum() or 'no'} experimental rows, and needs {MIN_ROWS} "
            f"complete ones. In column {marks.name!r}, write 1 where {pair[0].name} was set; if it "
            "never was, use `evtype effect`."
        )
    for column, own in [(pair[0], values[is_experiment, 0]), (pair[1], values[:, 1])]:
        if np.ptp(own) == 0:
            raise EvtypeError(f"{column.name!r} has one value in the experiments; give several.")
    if (~is_experiment).sum() < MIN_ROWS:
        notes.append(f"There are under {MIN_ROWS} passive rows, so only the experiments are read.")
    varies = np.ptp(values, axis=0) > 0
    constant = given.drop(others.columns[varies[2:]])
    notes += [f"Column {name!r} never varies, and is left out." for name in constant]
    return values[:, varies], is_experiment, notes
