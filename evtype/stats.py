"""Intervals and tests. Every interval is a 95% one over worlds, and NaN without enough of them."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy  # It loads scipy.stats on first use, which takes a third of a second.
from numpy.typing import ArrayLike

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


UNKNOWN = Estimate(np.nan, np.nan, np.nan)


def proportion(count: int, total: int) -> Estimate:
    """With Wilson's interval."""
    if not total:
        return UNKNOWN
    if not 0 <= count <= total:  # SciPy would give an interval of NaN.
        raise ValueError(f"{count} is not a count out of {total}")
    interval = scipy.stats.binomtest(count, total).proportion_ci(method="wilson")
    return Estimate(count / total, float(interval.low), float(interval.high))


def share(flags: ArrayLike) -> Estimate:
    return proportion(int(np.sum(np.asarray(flags))), np.size(flags))


def _bootstrap(statistic: Callable[..., np.ndarray], *columns: ArrayLike) -> Estimate:
    """Percentile interval of a statistic of the last axis; the columns are resampled together."""
    arrays = np.broadcast_arrays(*(np.asarray(column, float) for column in columns))
    n = len(arrays[0])
    if not n:
        return UNKNOWN
    with np.errstate(invalid="ignore", divide="ignore"):
        value = float(statistic(*arrays))
        if n < 2 or np.isnan(value):
            return Estimate(value, np.nan, np.nan)
        rng = np.random.default_rng(0)
        picks = (rng.integers(n, size=(100, n)) for _ in range(N_RESAMPLES // 100))
        resampled = np.concatenate(
            [statistic(*(array[pick] for array in arrays)) for pick in picks]
        )
    return Estimate(value, *map(float, np.nanquantile(resampled, [0.025, 0.975])))


def mean(values: ArrayLike) -> Estimate:
    return _bootstrap(lambda x: x.mean(-1), values)


def ratio_of_means(top: ArrayLike, bottom: ArrayLike) -> Estimate:
    return _bootstrap(lambda a, b: a.mean(-1) / b.mean(-1), top, bottom)


def ratios_of_means(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    """`ratio_of_means` for each row, on the same resamples, as columns of value, low and high."""
    n, rng = top.shape[1], np.random.default_rng(0)
    if n < 2:
        value = top[:, 0] / bottom[:, 0] if n else np.full(len(top), np.nan)
        return np.column_stack([value, value * np.nan, value * np.nan])
    resampled = np.empty((len(top), N_RESAMPLES), np.float64)
    with np.errstate(invalid="ignore", divide="ignore"):
        for start in range(0, N_RESAMPLES, 100):
            # Counting the picks turns thousands of sites into one product.
            picks = rng.integers(n, size=(100, n)) + n * np.arange(100)[:, None]
            counts = np.bincount(picks.ravel(), minlength=100 * n).reshape(100, n).T.astype(float)
            resampled[:, start : start + 100] = (top @ counts) / (bottom @ counts)
        limits = np.quantile(resampled, [0.025, 0.975], axis=1)
        return np.column_stack([top.sum(1) / bottom.sum(1), *limits])


def means_by(table: pd.DataFrame, keys: list[str], columns: list[str]) -> pd.DataFrame:
    """From one row per world to one per group, with each column's mean and its interval."""
    rows = []
    for _, worlds in table.groupby(keys, sort=False, dropna=False):
        row = {key: worlds[key].iloc[0] for key in keys}
        for column in columns:
            row |= mean(worlds[column]).columns(column)
        rows.append({**row, "worlds": len(worlds)})
    return pd.DataFrame(rows)


def _gain(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    centred = x - x.mean(-1, keepdims=True)
    return (centred * y).sum(-1) / (centred**2).sum(-1)


def line(x: ArrayLike, y: ArrayLike) -> tuple[Estimate, Estimate]:
    """The gain and the offset of the least-squares line."""
    offset = _bootstrap(lambda a, b: b.mean(-1) - _gain(a, b) * a.mean(-1), x, y)
    return _bootstrap(_gain, x, y), offset


def slope(x: np.ndarray, y: np.ndarray) -> Estimate:
    """Of the least-squares line, with an interval that allows for unequal noise."""
    if len(x) < 3 or np.ptp(x) == 0:
        return UNKNOWN
    value, centred, freedom = float(_gain(x, y - y.mean())), x - x.mean(), len(x) - 2
    residual = y - y.mean() - value * centred
    error = np.sqrt(np.sum((centred * residual) ** 2) * len(x) / freedom) / np.sum(centred**2)
    half = float(scipy.special.stdtrit(freedom, 0.975) * error)
    return Estimate(value, value - half, value + half)


def pearson(x: ArrayLike, y: ArrayLike, *given: ArrayLike) -> tuple[Estimate, float]:
    """The correlation, partial on `given`, with Fisher's interval and a two-sided p."""
    pair = np.column_stack([np.asarray(x, float), np.asarray(y, float)])
    design = np.column_stack([np.ones(len(pair)), *map(np.asarray, given)])
    freedom = len(pair) - 2 - len(given)
    if freedom < 2 or np.isnan(pair).any():
        return UNKNOWN, np.nan
    residuals = pair - design @ np.linalg.lstsq(design, pair)[0]
    if residuals.std(0).min() < 1e-9:
        return UNKNOWN, np.nan
    r = float(np.clip(np.corrcoef(residuals.T)[0, 1], -1 + 1e-15, 1 - 1e-15))
    low, high = np.tanh(np.arctanh(r) + scipy.special.ndtri([0.025, 0.975]) / np.sqrt(freedom - 1))
    p = 2 * scipy.special.stdtr(freedom, -abs(r) * np.sqrt(freedom / (1 - r**2)))
    return Estimate(r, float(low), float(high)), float(p)


def spearman(x: ArrayLike, y: ArrayLike) -> tuple[Estimate, float]:
    return pearson(scipy.stats.rankdata(x), scipy.stats.rankdata(y))


def above_floor(count: int, total: int, floor: float) -> float:
    """The one-sided binomial p-value of `count` or more at the rate `floor`."""
    return float(scipy.stats.binomtest(count, total, floor, alternative="greater").pvalue)


def mcnemar(only_first: int, only_second: int) -> float:
    """The exact two-sided test, from the two counts of worlds on which a pair disagrees."""
    total = only_first + only_second
    return float(scipy.stats.binomtest(only_first, total).pvalue) if total else 1.0


def wilcoxon(differences: ArrayLike) -> float:
    return (
        float(scipy.stats.wilcoxon(differences).pvalue) if np.any(np.asarray(differences)) else 1.0
    )


def overlap_p(shared: int, first: int, second: int, total: int) -> float:
    """The chance that two random sets of these sizes share as many worlds or more."""
    return float(scipy.stats.hypergeom.sf(shared - 1, total, first, second))


def fisher(count: int, total: int, other_count: int, other_total: int) -> float:
    """The one-sided exact test that the first rate is the higher."""
    table = [[count, total - count], [other_count, other_total - other_count]]
    return float(scipy.stats.fisher_exact(table, alternative="greater").pvalue)


def permutation_p(observed: float, null: ArrayLike) -> float:
    """One-sided, counting the observed value among the draws so that p is never 0."""
    draws = np.asarray(null)
    return float((1 + (draws >= observed).sum()) / (1 + draws.size))
