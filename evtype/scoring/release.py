"""Means and intervals of a patching table."""

import pandas as pd

from evtype import stats
from evtype.scoring.summary import require_once

PER_WORLD = ["world", "release", "slope_recipient", "slope_donor", "slope_patched"]


def summarise_release(table: pd.DataFrame) -> pd.DataFrame:
    """One row per variant: mean R with its bootstrap interval, and the ratio of mean differences.

    The second is steadier where some worlds barely pass the guard.
    """
    labels = [column for column in table.columns if column not in PER_WORLD]
    require_once(table, [*labels, "world"])
    rows = []
    for _, every in table.groupby(labels, sort=False, dropna=False):
        worlds = every.dropna(subset="release")
        own = worlds["slope_recipient"]
        release = stats.mean(worlds["release"])
        pooled = stats.ratio_of_means(worlds["slope_patched"] - own, worlds["slope_donor"] - own)
        rows.append(
            {
                **every[labels].iloc[0].to_dict(),
                **release.columns("release"),
                **pooled.columns("ratio_of_means"),
                "worlds": len(worlds),
            }
        )
    return pd.DataFrame(rows)
