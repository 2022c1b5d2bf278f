"""Covariates and outcomes as a network's inputs and targets, and back."""

from typing import Self

import numpy as np
import pandas as pd
import torch
from jaxtyping import Float
from pandas.api.types import is_numeric_dtype
from torch import Tensor

from evtype.effects.tables.names import shown
from evtype.errors import EvtypeError
from evtype.settings import Settings

MAX_LEVELS, MAX_INPUTS, MAX_NUMBERS = 200, 2000, 5 * 10**8
RAMPS_EACH, RAMPS_IN_ALL = 12, 360
CLIP = 6.0  # Standard deviations.


class Column(Settings):
    """Labels become indicators. A number is standardised; a gap is filled, and flagged."""

    name: str
    levels: tuple[str, ...] = ()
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
            column = cls(name=name, levels=tuple(levels[len(levels) == 2 :]))
        column = column.replace(has_gaps=bool(values.isna().any()))
        raw = column.raw(values)
        is_flag = ((raw == raw.min(0)) | (raw == raw.max(0))).all(0)
        spread = np.where(is_flag, np.ptp(raw, axis=0) / 2, raw.std(0))
        return column.replace(centre=tuple(raw.mean(0)), spread=tuple(spread + (spread == 0)))

    def raw(self, values: pd.Series) -> Float[np.ndarray, "row input"]:
        if self.levels:
            labels = values.map(shown, na_action="ignore") if is_numeric_dtype(values) else values
            found = pd.Index(self.levels).get_indexer(labels)[:, None] == range(len(self.levels))
        elif is_numeric_dtype(values):
            found = values.fillna(self.fill).to_numpy(float)[:, None]
        else:
            raise EvtypeError(
                f"Column {self.name!r} held numbers in fitting, and now holds words; give numbers."
            )
        return np.column_stack([found, *[values.isna()] * self.has_gaps]).astype(float)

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
    def of(cls, table: pd.DataFrame, ramps: bool = True) -> Self:
        counts = table.nunique(dropna=False)
        varied = table.loc[:, counts > 1]
        n_smooth = (counts[varied.select_dtypes("number").columns] > 2).sum()
        n_ramps = min(RAMPS_EACH, RAMPS_IN_ALL // max(n_smooth, 1)) * ramps
        design = cls(columns=tuple(Column.of(name, varied[name], n_ramps) for name in varied))
        if design.n_plain > MAX_INPUTS or design.n_inputs * len(table) > MAX_NUMBERS:
            raise EvtypeError(
                f"The covariates make {design.n_inputs:,} inputs for {len(table):,} rows. The "
                f"limits are {MAX_INPUTS:,} inputs and {MAX_NUMBERS:,} numbers; use fewer."
            )
        return design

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

    def target(self, y: np.ndarray) -> Float[Tensor, " row"]:
        return torch.from_numpy(((y - self.centre) / self.spread).clip(-1e8, 1e8)).float()

    def location(self, members: Float[Tensor, "member ..."]) -> np.ndarray:
        return (self.centre + self.spread * members.double().numpy()).clip(*self.bounds).mean(0)

    def scale(self, members: Float[Tensor, "member ..."]) -> np.ndarray:
        """Averaging both location and scale averages the members' quantiles."""
        return self.spread * members.double().numpy().mean(0)
