"""The outcome, treatment and covariates that an estimator is given, checked and typed."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import scipy
from jaxtyping import Bool, Float, Int

from evtype.effects.tables.cells import coded, one_spelling, typed
from evtype.effects.tables.names import Label, all_labels, as_numbers, no_column, shown, two_labels
from evtype.effects.tables.trials import experiment_marks
from evtype.errors import EvtypeError
from evtype.settings import Settings

MIN_PER_ARM, MIN_WHOLE, MIN_CLUSTERS = 10, 20, 5
MAX_ARMS = 10  # With more values, a number is a dose.
FARTHEST_DOSE = 20  # Beyond the middle 95% of the doses, in widths of that range.
# An outcome is piled if one value has this share of all rows, or of one arm's.
PILED, PILED_IN_ARM = 0.15, 0.4


class Dose(Settings):
    """The response to a dose is a cubic spline between the knots, and a parabola beyond them."""

    knots: tuple[float, ...]
    quartiles: tuple[float, float]
    span: tuple[float, float]

    @classmethod
    def of(cls, t: np.ndarray) -> Dose:
        at = np.linspace(0.025, 0.975, 6 + (len(t) >= 1000) + (len(t) >= 10_000))
        # Many rows may share one dose, such as none.
        if not (np.diff(np.quantile(t, at)).all() and np.ptp(np.quantile(t, [0.25, 0.75]))):
            t = np.unique(t)
        low, first, third, high = np.quantile(t, [0, 0.25, 0.75, 1])
        knots = np.quantile(t, at)
        if max(knots[0] - low, high - knots[-1]) > FARTHEST_DOSE * np.ptp(knots):
            raise EvtypeError(
                f"Most doses lie from {knots[0]:.4g} to {knots[-1]:.4g}, but all run from "
                f"{low:.4g} to {high:.4g}, and one so far out would distort the whole curve; mend "
                "or remove such rows, or use the dose's logarithm."
            )
        return cls(knots=tuple(knots), quartiles=(first, third), span=(low, high))

    def __call__(self, t: Any) -> Float[np.ndarray, "... knot"]:
        spline = scipy.interpolate.CubicSpline(self.knots, np.eye(len(self.knots)))
        inside = np.clip(t, self.knots[0], self.knots[-1])
        beyond = np.expand_dims(t - inside, -1)
        return spline(inside) + spline(inside, 1) * beyond + spline(inside, 2) * beyond**2 / 2

    @property
    def per_unit(self) -> Float[np.ndarray, " knot"]:
        return (self(self.quartiles[1]) - self(self.quartiles[0])) / np.ptp(self.quartiles)


@dataclass(frozen=True)
class Sample:
    """The rows that have both an outcome and a treatment."""

    y: Float[np.ndarray, " row"]
    t: Float[np.ndarray, " row"]  # The arm's number, with 0 for the control, or the dose.
    x: pd.DataFrame
    arms: tuple[Label, ...] | None
    used: Bool[np.ndarray, " given"]
    names: tuple[str, str]  # Of the outcome and the treatment.
    notes: tuple[str, ...]
    weight: Float[np.ndarray, " row"]
    cluster: Int[np.ndarray, " row"]  # Without clusters, each row is one.
    covariates: tuple[str, ...]  # The names of X.
    modifiers: tuple[str, ...] | None = None  # The same, if x has W's columns too.
    is_experiment: Any = None
    target: str = "all"
    warnings: tuple[str, ...] = ()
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

    @cached_property
    def dose(self) -> Dose | None:
        return None if self.arms else Dose.of(self.t)

    @cached_property
    def q(self) -> Float[np.ndarray, "row level"]:
        """Each row's share in each level: an indicator of its arm, or the weights of the knots."""
        return self.dose(self.t) if self.dose else 1.0 * (self.t[:, None] == np.unique(self.t))

    @property
    def contrasts(self) -> list[Float[np.ndarray, " level"]]:
        """Each arm against the control, or a dose's effect per unit."""
        levels = np.eye(self.q.shape[1])
        return [self.dose.per_unit] if self.dose else list(levels[1:] - levels[0])

    @property
    def scored(self) -> Any:
        """The rows that averages are taken over."""
        return slice(None) if self.is_experiment is None else self.is_experiment

    @property
    def averaged(self) -> Int[np.ndarray, " row"]:
        """The same rows, by their places in the table that was given."""
        return np.flatnonzero(self.used)[self.scored]

    @property
    def kept_apart(self) -> Int[np.ndarray, " row"]:
        """What folds keep whole: clusters, unless a covariate names them and must be learned."""
        n_clusters = len(np.unique(self.cluster))
        for _, column in self.x.select_dtypes(exclude="number").items():
            if column.nunique() == n_clusters == column.groupby(self.cluster).nunique().sum():
                return np.arange(len(self.y))
        return self.cluster

    def __getitem__(self, rows: np.ndarray) -> Sample:
        parts = {name: getattr(self, name)[rows] for name in ("y", "t", "x", "weight")}
        part = replace(
            self, **parts, cluster=pd.factorize(self.cluster[rows])[0], is_experiment=None
        )
        vars(part)["dose"] = self.dose  # The same knots.
        return part


def as_frame(given: Any, name: str) -> pd.DataFrame:
    """Columns without names are called X0, X1 and so on, or just `name` if there is one."""
    if isinstance(given, pd.Series):
        given = given.to_frame(name if given.name is None else given.name)
    if not isinstance(given, pd.DataFrame):
        array = np.asarray(given, dtype=None if isinstance(given, np.ndarray) else object)
        if array.ndim not in (1, 2):
            raise EvtypeError(f"{name} has {array.ndim} axes; give it a row for each unit.")
        given = pd.DataFrame(array, dtype=object if array.dtype.kind in "OU" else None)
        given.columns = [
            f"{name}{n}" if name in ("X", "W") else name + str(n or "") for n in given.columns
        ]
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


def as_table(given: Any, name: str) -> pd.DataFrame:
    table = typed(frame := as_frame(given, name), labels=coded(frame))
    for label, column in table.select_dtypes(exclude="number").items():
        table[label] = one_spelling(column)
    return table


def as_covariates(given: Any, names: Sequence[str], labels: Collection[str]) -> pd.DataFrame:
    """The columns of fitting: from a DataFrame by name, and from an array by position."""
    if given is None and not names:
        return pd.DataFrame(index=[0])
    if given is None:
        raise EvtypeError("This estimator was fitted with covariates; give X.")
    frame = as_frame(given, "X")
    was_array = list(names) == [f"X{n}" for n in range(len(names))]
    if names and (was_array or not isinstance(given, pd.DataFrame)):
        if frame.shape[1] != len(names):
            raise EvtypeError(
                f"X has {frame.shape[1]} columns, and the fit had {len(names)}. Give those."
            )
        frame.columns = list(names)
    if absent := [name for name in names if name not in frame]:
        raise no_column(absent[0], list(frame.columns))
    return typed(frame[list(names)], labels=labels)


def require_aligned(*parts: Any) -> None:
    """Rows are matched by position, so the same index in another order is a slip."""
    if len(lengths := {len(part) for part in parts if part is not None}) > 1:
        raise EvtypeError(f"The inputs have {sorted(lengths)} rows; give each the same rows.")
    indexes = [p.index for p in parts if isinstance(p, pd.Series | pd.DataFrame)]
    if any(not i.equals(indexes[0]) and set(i) == set(indexes[0]) for i in indexes):
        raise EvtypeError(
            "The inputs have the same index in different orders; put them in one order."
        )


def _arms(treatment: pd.Series, control: Any, treated: Any, doses: bool, several: bool) -> Any:
    """The labels, with the control first; or None for a dose."""
    count = treatment.nunique()
    has_many_numbers = treatment.dtype == float and count > (MAX_ARMS if several else 2)
    if doses and has_many_numbers and control is None and treated is None:
        return None
    if several and treated is None and 2 < count <= 2 * MAX_ARMS:
        return all_labels(treatment, control)
    return two_labels(treatment, control, treated)


def _require_enough(rows: np.ndarray, cluster: np.ndarray, which: str) -> None:
    if (count := rows.sum()) < MIN_PER_ARM:
        raise EvtypeError(
            f"Only {count} rows have {which} and an outcome, and each arm needs {MIN_PER_ARM}; "
            "give more rows, with one for each unit."
        )
    if (count := len(np.unique(cluster[rows]))) < MIN_CLUSTERS:
        raise EvtypeError(
            f"Only {count} clusters have {which}, and an interval needs {MIN_CLUSTERS}. If they "
            "are sites that each have every arm, give the column as a covariate instead."
        )


def as_sample(
    Y: Any,
    T: Any,
    X: Any,
    control: object = None,
    treated: object = None,
    doses: bool = False,
    several: bool = False,
    *,
    W: Any = None,
    sample_weight: Any = None,
    groups: Any = None,
    experimental: Any = None,
) -> Sample:
    """With `doses`, the treatment may be a dose. With `several`, it may also have more arms."""
    outcome, treatment = as_column(Y, "Y"), as_column(T, "T")
    require_aligned(Y, T, X, W, sample_weight, groups, experimental)
    x = pd.DataFrame(index=outcome.index) if X is None else as_table(X, "X")
    covariates = tuple(x)
    if W is not None:
        x = as_frame(pd.concat([x, as_table(W, "W")], axis=1), "X")
    y, coding = as_numbers(outcome, "outcome")
    may_be_dose = not coded(as_frame(T, "T")) if several else doses
    arms = _arms(treatment, control, treated, may_be_dose, several)
    t = treatment.map({label: n for n, label in enumerate(arms)}) if arms else treatment
    t, weight, cluster = t.to_numpy(float), np.ones(len(y)), np.arange(len(y))
    left_out = {
        f"have no value of {outcome.name!r}": np.isnan(y),
        f"have no value of {treatment.name!r}": treatment.isna(),
        "are in other arms": np.isnan(t),
    }
    if sample_weight is not None:
        column = as_column(sample_weight, "sample_weight")
        if column.dtype != float or (column < 0).any():
            raise EvtypeError(f"The weights in {column.name!r} must be numbers of 0 or more.")
        left_out[f"have no weight above 0 in {column.name!r}"] = ~(
            (weight := column.to_numpy()) > 0
        )
    if groups is not None:
        frame = as_frame(groups, "groups")
        cluster = typed(frame, labels=frame.columns).iloc[:, 0].cat.codes.to_numpy()
        left_out[f"have no value of {frame.columns[0]!r}"] = cluster < 0
    if experimental is not None:
        marks = experiment_marks(as_column(experimental, "experimental"))
        left_out[f"have no value of {marks.name!r}"], experimental = (
            marks.isna(),
            marks.to_numpy() == 1,
        )
    used, notes = np.ones(len(y), bool), [coding] if coding else []
    for why, rows in left_out.items():
        if count := (used & np.asarray(rows)).sum():
            notes.append(f"{count:,} rows {why}, and are left out of the fit.")
            used &= ~np.asarray(rows)

    for arm, label in enumerate(arms or ()):
        rows, which = used & (t == arm), f"{treatment.name} = {shown(label)}"
        if experimental is None:
            _require_enough(rows, cluster, which)
            continue
        _require_enough(rows & experimental, cluster, f"{which} in the experiments")
        if (rows & ~experimental).any() or not (used & ~experimental).any():
            _require_enough(rows & ~experimental, cluster, f"{which} in the records")
    if used.sum() < MIN_WHOLE:
        raise EvtypeError(f"Only {used.sum()} rows can be fitted; give {MIN_WHOLE} or more.")
    _require_enough(used, cluster, f"a {treatment.name}")
    for column, values in [(outcome, y), (treatment, t)]:
        if np.ptp(values[used]) == 0:
            raise EvtypeError(f"Column {column.name!r} never varies; choose another.")
    x = x if used.all() else x[used]
    for name, column in x.items():
        if column.isna().all() or (column == column.iloc[0]).all():
            notes.append(f"Column {name!r} never varies, and is left out.")
        elif count := column.isna().sum():
            kept = "they are kept, with an indicator that it is missing"
            notes.append(f"Column {name!r} is missing in {count:,} of the fitted rows; {kept}.")
    names, weight = (str(outcome.name), str(treatment.name)), weight[used] / weight[used].mean()
    return Sample(
        *(y[used], t[used], x, arms, used, names, tuple(notes)),
        weight=weight,
        cluster=pd.factorize(cluster[used])[0],
        covariates=covariates,
        modifiers=None if W is None else covariates,
        is_experiment=None if experimental is None else experimental[used],
    )
