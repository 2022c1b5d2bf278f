"""Intervals and tests. Every interval is a 95% one over worlds."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import stats

N_RESAMPLES = 2000


class Estimate(NamedTuple):
    value: float
    low: float
    high: float

    @property
    def sign(self) -> int:
        """+1 or -1 if the interval lies on that side of zero, else 0."""
        return int(self.low > 0) - int(self.high < 0)

    def columns(self, name: str) -> dict[str, float]:
        return {name: self.value, f"{name}_low": self.low, f"{name}_high": self.high}


def proportion(count: int, total: int) -> Estimate:
    """With Wilson's interval."""
    interval = stats.binomtest(count, total).proportion_ci(method="wilson")
    return Estimate(count / total, float(interval.low), float(interval.high))


def above_floor(count: int, total: int, floor: float) -> float:
    """The one-sided binomial p-value of `count` or more at the rate `floor`."""
    return float(stats.binomtest(count, total, floor, alternative="greater").pvalue)


def ratio_of_means(top: ArrayLike, bottom: ArrayLike) -> Estimate:
    """With a paired percentile bootstrap. One world gives no interval."""
    above, below = np.broadcast_arrays(np.asarray(top, float), np.asarray(bottom, float))
    value = float(above.mean() / below.mean())
    if len(above) < 2:
        return Estimate(value, np.nan, np.nan)
    interval = stats.bootstrap(
        (above, below),
        lambda a, b, axis: a.mean(axis) / b.mean(axis),
        paired=True,
        n_resamples=N_RESAMPLES,
        batch=100,
        method="percentile",
        rng=np.random.default_rng(0),
    ).confidence_interval
    return Estimate(value, float(interval.low), float(interval.high))


def mean(values: ArrayLike) -> Estimate:
    return ratio_of_means(values, 1.0)


def means_by(table: pd.DataFrame, keys: list[str], columns: list[str]) -> pd.DataFrame:
    """From one row per world to one per group, with each column's mean and its interval."""
    rows = []
    for _, worlds in table.groupby(keys, sort=False, dropna=False):
        row = {key: worlds[key].iloc[0] for key in keys}
        for column in columns:
            row |= mean(worlds[column]).columns(column)
        rows.append({**row, "worlds": len(worlds)})
    return pd.DataFrame(rows)


def permutation_p(observed: float, null: ArrayLike) -> float:
    """One-sided, counting the observed value among the draws so that p is never 0."""
    draws = np.asarray(null)
    return float((1 + (draws >= observed).sum()) / (1 + draws.size))
