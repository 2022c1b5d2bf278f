"""Covariates and outcomes as a network's inputs and targets, and back."""

from collections.abc import Collection
from typing import Self

import numpy as np
import pandas as pd
import torch
from jaxtyping import Float, Int
from pandas.api.types import is_numeric_dtype
from torch import Tensor

from evtype.effects.tables.cells import YES_OR_NO
from evtype.effects.tables.names import listing
from evtype.errors import EvtypeError
from evtype.settings import Settings

MAX_LEVELS, MAX_INPUTS, MAX_NUMBERS = 200, 2000, 5 * 10**8
RAMPS_EACH, RAMPS_IN_ALL = 12, 360
NUMBER, FEW_LABELS, MANY_LABELS, RAMP, TERM = range(5)  # The kinds of input.
CLIP = 6.0  # Standard deviations.


class Column(Settings):
    """Labels become indicators. A number is standardised; a gap is filled, and flagged."""

    name: str
    levels: tuple[str, ...] = ()
    reference: str | None = None  # Of two labels, the one without an indicator.
    fill: float = 0.0
    has_gaps: bool = False
    centre: tuple[float, ...] = ()
    spread: tuple[float, ...] = ()
    # A ramp from each knot to the next lets a small network form steps and bends.
    knots: tuple[float, ...] = ()

    @classmethod
    def of(cls, name: str, values: pd.Series, n_ramps: int) -> Self:
        if is_numeric_dtype(values):
            knots = np.unique(values.quantile(np.linspace(0, 1, n_ramps + 1), "nearest"))
            column = cls(name=name, fill=values.median(), knots=tuple(knots) * (len(knots) > 2))
        elif values.nunique() > MAX_LEVELS:
            raise EvtypeError(
                f"Column {name!r} has {values.nunique():,} different labels, and the limit is "
                f"{MAX_LEVELS}; group them, or leave the column out."
            )
        else:
            levels = sorted(values.dropna().unique())
            # Two labels need one indicator, as if they had been written 0 and 1.
            reference = levels.pop(0) if len(levels) == 2 else None
            column = cls(name=name, levels=tuple(levels), reference=reference)
        column = column.replace(has_gaps=bool(values.isna().any()))
        raw = column.raw(values)
        is_flag = ((raw == raw.min(0)) | (raw == raw.max(0))).all(0)
        spread = np.where(is_flag, np.ptp(raw, axis=0) / 2, raw.std(0))
        return column.replace(centre=tuple(raw.mean(0)), spread=tuple(spread + (spread == 0)))

    def raw(self, values: pd.Series) -> Float[np.ndarray, "row input"]:
        if self.levels:
            found = pd.Index(self.levels).get_indexer(values)[:, None] == range(len(self.levels))
        elif is_numeric_dtype(values):
            found = values.fillna(self.fill).to_numpy(float)[:, None]
        else:
            raise EvtypeError(
                f"Column {self.name!r} held numbers in fitting, and now holds words; give numbers."
            )
        return np.column_stack([found, *[values.isna()] * self.has_gaps]).astype(float)

    def unseen(self, values: pd.Series) -> pd.Series:
        """Version 0.1.0 did not save the reference, so any label may be that one."""
        is_known = values.isna() | values.isin([*self.levels, self.reference])
        return values[~is_known & (len(self.levels) + bool(self.reference) > 1)]

    def plain(self, values: pd.Series) -> Float[np.ndarray, "row input"]:
        return (self.raw(values) - self.centre) / self.spread

    def ramps(self, values: pd.Series) -> Float[np.ndarray, "row ramp"]:
        knots = np.array(self.knots)
        risen = ((self.raw(values)[:, :1] - knots[:-1]) / np.diff(knots)).clip(0, 1)
        return 2 * (risen - 1 + (np.arange(len(knots) - 1) + 0.5) / (len(knots) - 1))


class Design(Settings):
    """The plain inputs come first, then the ramps. Constant columns are left out."""

    columns: tuple[Column, ...]

    @classmethod
    def of(cls, table: pd.DataFrame, ramps: int = RAMPS_EACH) -> Self:
        counts = table.nunique(dropna=False)
        varied = table.loc[:, counts > 1]
        n_smooth = (counts[varied.select_dtypes("number").columns] > 2).sum()
        n_ramps = min(ramps, RAMPS_IN_ALL * ramps // RAMPS_EACH // max(n_smooth, 1))
        design = cls(columns=tuple(Column.of(name, varied[name], n_ramps) for name in varied))
        if design.n_plain > MAX_INPUTS or design.n_inputs * len(table) > MAX_NUMBERS:
            raise EvtypeError(
                f"Once encoded, the covariates are {design.n_inputs:,} inputs for {len(table):,} "
                f"rows. The limits are {MAX_INPUTS:,} inputs and {MAX_NUMBERS:,} numbers in all; "
                "use fewer covariates, labels or rows."
            )
        return design

    def only(self, names: Collection[str]) -> Self:
        return self.replace(columns=tuple(c for c in self.columns if c.name in names))

    @property
    def names(self) -> list[str]:
        """The column that each input comes from."""
        plain = [c.name for c in self.columns for _ in c.centre]
        return plain + [c.name for c in self.columns for _ in c.knots[1:]]

    @property
    def groups(self) -> Int[np.ndarray, "2 input"]:
        """Each input's kind, and a number for its block: a column's plain inputs, or its ramps."""
        kinds = [(len(c.levels) > 1) + (len(c.levels) > 10) for c in self.columns]
        sizes = [len(c.centre) for c in self.columns] + [len(c.knots[1:]) for c in self.columns]
        return np.repeat(
            [kinds + [RAMP] * len(kinds), range(len(sizes))], np.array(sizes, int), 1
        ).astype(int)

    def respelled(self, table: pd.DataFrame) -> pd.DataFrame:
        """Where the fit had yes and no, new rows may say so in other ways, such as Y or 1."""
        table = table.copy(deep=False)
        for column in self.columns:
            if {"yes", "no"} <= (known := {*column.levels, column.reference}):
                others = {word: usual for word, usual in YES_OR_NO.items() if word not in known}
                table[column.name] = table[column.name].astype(object).replace(others)
        return table

    def require_seen(self, table: pd.DataFrame) -> None:
        for column in (column for column in self.columns if column.levels):
            if len(new := column.unseen(table[column.name])):
                known = listing([*filter(None, [column.reference]), *column.levels])
                raise EvtypeError(
                    f"Column {column.name!r} has the label {new.iloc[0]!r}, which no fitted row "
                    f"had. Use one of: {known}; or leave the cell empty."
                )

    def without_unseen(self, table: pd.DataFrame) -> pd.DataFrame:
        """With a gap in place of each label that no fitted row had."""
        new = {c.name: c.unseen(table[c.name]) for c in self.columns if c.levels}
        return table.assign(
            **{n: table[n].mask(table[n].isin(x)) for n, x in new.items() if len(x)}
        )

    @property
    def n_plain(self) -> int:
        return sum(len(column.centre) for column in self.columns)

    @property
    def n_inputs(self) -> int:
        return self.n_plain + sum(len(column.knots[1:]) for column in self.columns)

    def __call__(self, table: pd.DataFrame, clip: float = CLIP) -> Float[Tensor, "row input"]:
        inputs, start = np.empty((len(table), self.n_inputs), np.float32), 0
        makers = [(c.name, c.plain) for c in self.columns]
        for name, make in makers + [(c.name, c.ramps) for c in self.columns if c.knots]:
            block = make(table[name]).clip(-clip, clip)
            inputs[:, start : (start := start + block.shape[1])] = block
        return torch.from_numpy(inputs)


class Units(Settings):
    """The outcome's centre and spread, and the range that predictions are kept in."""

    centre: float
    spread: float
    bounds: tuple[float, float]

    @classmethod
    def of(cls, y: np.ndarray, robust: bool) -> Self:
        lowest, low, middle, high, highest = np.quantile(y, [0, 0.25, 0.5, 0.75, 1])
        centre, spread = (
            (middle, (high - low) / 1.349) if robust and high > low else (y.mean(), y.std())
        )
        # Gated layers are polynomials, which can run far away where there were no rows.
        margin = (highest - lowest) / 2 * (len(np.unique(y)) > 2)
        return cls(centre=centre, spread=spread or 1, bounds=(lowest - margin, highest + margin))

    @classmethod
    def for_means(cls, y: np.ndarray) -> Self:
        """Two values become 0 and 1, and an amount that comes near zero keeps its zero."""
        units = cls.of(y, robust=False)
        if units.bounds == (y.min(), y.max()):
            return units.replace(centre=y.min(), spread=np.ptp(y) or 1)
        if y.min() < 0:
            return units
        centre = units.centre * (units.centre > 3 * units.spread)
        return units.replace(centre=centre, bounds=(max(units.bounds[0], 0), units.bounds[1]))

    def target(self, y: np.ndarray) -> Float[Tensor, " row"]:
        return torch.from_numpy(((y - self.centre) / self.spread).clip(-1e8, 1e8)).float()

    def location(self, members: Float[Tensor, "member ..."]) -> np.ndarray:
        return (self.centre + self.spread * members.double().numpy()).clip(*self.bounds).mean(0)

    def scale(self, members: Float[Tensor, "member ..."]) -> np.ndarray:
        """Averaging both location and scale averages the members' quantiles."""
        return self.spread * members.double().numpy().mean(0)
