"""Covariates that give away the outcome or the treatment, or that tell a trial from records."""

import numpy as np
import pandas as pd

from evtype.effects.tables.names import listing
from evtype.errors import EvtypeError

MAX_ROWS = 5000  # Of a longer table, evenly spaced rows are looked at first.
MOST_UNMATCHED = 0.2  # Of a trial's rows. Chance alone puts a few outside the records' range.


def _ranks(column: pd.Series, other: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of the rows without gaps, as places among the distinct values."""
    own = pd.factorize(column, sort=True)[0]
    return own[own >= 0], np.unique(other[own >= 0], return_inverse=True)[1]


def _mirrors(own: np.ndarray, other: np.ndarray) -> tuple[float, bool]:
    """The size of the correlation, and whether the two never move against it."""
    if len(own) < 20 or not np.ptp(own) or not np.ptp(other):
        return 0.0, False
    signed = np.corrcoef(own, other)[0, 1]
    own = own * np.sign(signed)
    return abs(signed), bool((np.diff(own[np.lexsort([own, other])]) >= 0).all())


def _determines(own: np.ndarray, t: np.ndarray, is_number: bool) -> bool:
    """Each value has one treatment, and not just because each row has a value of its own."""
    if len(own) < 20 or not t.any():
        return False
    is_change, is_new = np.diff(t[np.lexsort([t, own])]) != 0, np.diff(np.sort(own)) != 0
    is_rule = _mirrors(own, t)[1] or is_change.sum() <= 2
    is_simple = len(own) >= 3 * (1 + is_new.sum()) or (is_number and is_rule)
    return is_simple and not (is_change & ~is_new).any()


def giveaways(x: pd.DataFrame, t: np.ndarray, y: np.ndarray, names: tuple[str, str]) -> list[str]:
    """Refuse the outcome under another name, and warn of the rest."""
    some, warnings = slice(None, None, 1 + len(y) // MAX_ROWS), []
    for name, column in x.items():
        is_number, mend = column.dtype == float, f"leave it out, as in --covariates 'all,-{name}'."
        own, other = _ranks(column.iloc[some], y[some])
        closeness = _mirrors(own, other)[0] if is_number or own.max(initial=0) == 1 else 0
        # Rounding or a logarithm keeps the order. With few values, so may a true earlier measure.
        least = 0.9 if other.max(initial=0) > 10 else 0.9999
        if closeness > least and _mirrors(*_ranks(column, y))[1]:
            fault = f"is {names[0]} in other units, so adjusting for it would hide any effect"
            raise EvtypeError(f"Column {name!r} {fault}; {mend}")
        if closeness > 0.995:
            fault = f"is nearly the same as {names[0]}. If it was computed from that outcome"
            warnings.append(f"Column {name!r} {fault}, {mend}")
        if all(_determines(*_ranks(column.iloc[r], t[r]), is_number) for r in (some, slice(None))):
            warnings.append(
                f"Column {name!r} determines {names[1]}, so there are no similar rows to compare "
                f"between the arms, and no effect can be trusted. If it is not a confounder, {mend}"
            )
    return warnings


def unmatched(x: pd.DataFrame, is_trial: np.ndarray) -> list[str]:
    """Refuse a covariate in which no record is like any trial row, and warn if many have none.

    The records' average would be an extrapolation, whose error its interval does not count.
    """
    warnings = []
    for name, column in x.items():
        trial, records = column[is_trial].dropna(), column[~is_trial].dropna()
        mend = "give it one name, one unit and one set of labels in both, or leave it out."
        if trial.empty != records.empty:
            which = "row of the trial" if trial.empty else "record"
            raise EvtypeError(
                f"Column {name!r} is missing in every {which}, so the trial and the records "
                f"cannot be compared; {mend}"
            )
        if column.dtype == float:
            is_outside = ~trial.between(records.min(), records.max())
            own, other = (f"{each.min():g} to {each.max():g}" for each in (trial, records))
        else:
            is_outside = ~trial.isin(records)
            own, other = (listing(sorted(each.unique())) for each in (trial, records))
        fault = f"Column {name!r} has {own} in the trial, and {other} in the records"
        if len(trial) and is_outside.all():
            raise EvtypeError(f"{fault}, so the two cannot be compared; {mend}")
        if is_outside.mean() > MOST_UNMATCHED:
            warnings.append(
                f"{fault}, so {is_outside.mean():.0%} of the trial's rows have no record like "
                f"them, and the records' interval is too narrow. If that is a slip, {mend}"
            )
    return warnings
