"""How many experiments one passive record counts for.

A reader's slope in each context is compared with weighted least squares on that context's records,
where a probe has weight 1 and a passive record has weight w:

    slope ≈ offset + gain · (Σ_probes xy + w Σ_passive xy) / (Σ_probes x² + w Σ_passive x² + ridge)

The sums may also be centred, as far as fits best. They hold the numbers of records, and the noise
that this context happened to draw, so neither can pass for a weight, as both can for a verdict.
"""

from collections.abc import Mapping
from itertools import product

import numpy as np
import pandas as pd
import scipy
from jaxtyping import Float

from evtype import stats
from evtype.errors import EvtypeError
from evtype.progress import Progress, silent
from evtype.results import CsvOutput
from evtype.scoring.batch import EvalBatch
from evtype.scoring.battery import Battery
from evtype.scoring.readers import Reader
from evtype.scoring.scorer import FLAT, consult

# How the slopes of least squares on the passive records and on the probes differ: whether their
# signs are opposite, and the range of the gap between them.
DISAGREEMENTS = {
    "same sign, gap under 0.5": (False, 0, 0.5),
    "same sign, gap over 0.5": (False, 0.5, np.inf),
    "opposite, gap under 1.5": (True, 0, 1.5),
    "opposite, gap over 1.5": (True, 1.5, np.inf),
}
MIN_WORLDS = 10
# A weight is given only if the fit's F statistic is above this, and so clearly not chance.
MIN_F = 5
SUMS = ("n", "x", "y", "xx", "xy")
# The passive share of the weight, the ridge's share of the denominator, the centring, the gain and
# the offset. Shares keep the fit finite where the weight or the ridge is not.
# The formula has a kink at a weight of 0, so each side is fitted apart.
STARTS = [
    ([share, 0.5, 0.2, 1, 0], ([low, 0, 0, 0, -np.inf], [low + 1, 1, 1, np.inf, np.inf]))
    for share, low in [(0.2, 0), (0.8, 0), (-0.2, -1)]
]
WEIGHT_FILE = CsvOutput.of(
    "arm,worlds,disagreement,weight,weight_low,weight_high,fit",
    "n_worlds,n_contexts,step,passive,probes",
)


def context_slopes(reader: Reader, batch: EvalBatch) -> pd.DataFrame:
    """One row per context: the reader's slope, and the sums over each kind of record."""
    evidence = batch.evidence
    x, y = evidence.column(evidence.cause), evidence.column(evidence.outcome)
    slope = batch.slope(consult(reader, evidence, batch.queries).value)
    found = {"world": batch.ids.repeat(len(x) // len(batch.ids)), "slope": slope}
    for kind, chosen in {"passive": evidence.is_passive, "probe": ~evidence.is_passive}.items():
        for name, each in zip(SUMS, (1, x, y, x * x, x * y), strict=True):
            found[f"{kind}_{name}"] = (each * chosen).sum(1)
    return pd.DataFrame(found).dropna()


def _predicted(parameters: np.ndarray, sums: Float[np.ndarray, "2 sum context"]) -> np.ndarray:
    share, ridge, centring, gain, offset = parameters
    n, x, y, xx, xy = abs(share) * sums[0] + (1 - abs(share)) * sums[1]
    # A negative weight turns the passive outcomes round, and counts in the denominator by its size.
    y, xy = (y, xy) + 2 * min(share, 0) * sums[0, [2, 4]]
    spread = (1 - ridge) * (xx - centring * x * x / n) + ridge
    return offset + gain * (xy - centring * x * y / n) / np.maximum(spread, 1e-9)


def weight_of(contexts: pd.DataFrame) -> tuple[stats.Estimate, float]:
    """The weight, with an interval that is robust to contexts sharing a world, and the fit's R²."""
    slope, n_worlds = contexts["slope"].to_numpy(), contexts["world"].nunique()
    if n_worlds < MIN_WORLDS or slope.std() <= FLAT:
        return stats.UNKNOWN, np.nan
    sums = np.array(
        [[contexts[f"{kind}_{name}"] for name in SUMS] for kind in ("passive", "probe")]
    )
    fits = [
        scipy.optimize.least_squares(
            lambda p: _predicted(p, sums) - slope, start, bounds=bounds, gtol=1e-12
        )
        for start, bounds in STARTS
    ]
    best = min(fits, key=lambda each: each.cost)
    fit, n_free = 1 - np.mean(best.fun**2) / slope.var(), len(best.x) - 1
    if fit * (len(slope) - n_free - 1) < MIN_F * n_free * (1 - fit):
        return stats.UNKNOWN, fit
    influence = (
        pd.Series(np.linalg.pinv(best.jac, 1e-9)[0] * best.fun)
        .groupby(contexts["world"].to_numpy())
        .sum()
    )
    error = np.sqrt((influence**2).sum() * n_worlds / (n_worlds - n_free))
    shares = best.x[0] + scipy.special.stdtrit(n_worlds - n_free, 0.975) * error * np.array(
        [0, -1, 1]
    )
    with np.errstate(divide="ignore"):
        return stats.Estimate(*(shares.round(9) / (1 - np.abs(shares).round(6).clip(max=1)))), fit


def why_no_weight(table: pd.DataFrame) -> pd.Series:
    """For each row that `weight_of` gave no weight, its reason."""
    causes = [table["n_worlds"] < MIN_WORLDS, table["fit"].isna()]
    reasons = np.select(causes, ["too few worlds", "flat answers"], "fit could be chance")
    return pd.Series(reasons, table.index).where(table["weight"].isna())


def _disagree(contexts: pd.DataFrame, opposite: bool, low: float, high: float) -> pd.Series:
    seen, done = (contexts[f"{k}_xy"] / contexts[f"{k}_xx"] for k in ("passive", "probe"))
    return ((seen * done < 0) == opposite) & (seen - done).abs().between(low, high, "left")


def weigh_readers(
    readers: Mapping[str, Reader], batteries: Mapping[str, Battery], progress: Progress = silent
) -> pd.DataFrame:
    """One row for each reader, kind of world and degree of disagreement, and for `all` of each."""
    if any(battery.redraw for battery in batteries.values()):
        raise EvtypeError("A weight needs each context's own slope; leave redraw out.")
    if not readers or not all(map(callable, readers.values())):
        raise EvtypeError('Give readers as functions by name, as in {"model": run.reader()}.')
    parts: dict[tuple[str, str], list[pd.DataFrame]] = {
        key: [] for key in product(readers, batteries)
    }
    done, total = 0, sum(battery.n_worlds for battery in batteries.values())
    for name, battery in batteries.items():
        for batch in battery.batches():
            for arm, reader in readers.items():
                parts[arm, name].append(context_slopes(reader, batch))
            progress("Weighing", done := done + len(batch.ids), total)
    rows = []
    for arm in readers:
        by_worlds = {name: pd.concat(parts[arm, name]) for name in batteries}
        if len(by_worlds) > 1:
            # World n of each kind comes from the same draws, so they count as one.
            by_worlds["all"] = pd.concat(by_worlds.values())
        for (name, contexts), gap in product(by_worlds.items(), ["all", *DISAGREEMENTS]):
            chosen = (
                contexts if gap == "all" else contexts[_disagree(contexts, *DISAGREEMENTS[gap])]
            )
            weight, fit = weight_of(chosen)
            sizes = {"n_worlds": chosen["world"].nunique(), "n_contexts": len(chosen)}
            about = {"arm": arm, "worlds": name, "disagreement": gap}
            rows.append(about | weight.columns("weight") | {"fit": fit} | sizes)
    return pd.DataFrame(rows)
