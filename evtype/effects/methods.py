"""The estimators by name, and what `evtype effect` returns."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from evtype.effects.abduction.abhte import ABHTE, BASELINES, Baseline
from evtype.effects.abduction.discocate import DiscoCATE
from evtype.effects.estimator import EffectEstimator
from evtype.effects.partial_graph.estimator import PartialGraph
from evtype.effects.report.summary import EffectSummary
from evtype.results import CsvOutput

EFFECTS = CsvOutput.of(
    "row,effect",
    "if_control,if_treated,effect_scale,benefit_probability,in_fit,propensity,file_row",
)
ESTIMATORS: dict[str, Callable[..., EffectEstimator]] = {
    "auto": ABHTE,
    **{f"{belief}-ab": partial(ABHTE, belief) for belief in ("cauchy", "gaussian", "point")},
    **{name.replace("_", "-"): partial(Baseline, name) for name in BASELINES},
    "discocate": DiscoCATE,
    "partial-graph": PartialGraph,
}
OF_MEANS = ("gaussian-ab", "tarnet", "cfr-mmd", "discocate", "partial-graph")
CONTRASTS = dict.fromkeys(OF_MEANS, "mean") | {"huber-s": "robust mean"}


@dataclass(frozen=True)
class Effects:
    rows: pd.DataFrame
    estimator: EffectEstimator
    summary: EffectSummary

    def __str__(self) -> str:
        return str(self.summary)


def effect_rows(estimator: EffectEstimator, x: pd.DataFrame, coupling: str | None) -> pd.DataFrame:
    found = {"row": np.arange(1, len(x) + 1), "effect": estimator.effect(x)}
    if isinstance(estimator, ABHTE | Baseline):
        for name, arm in zip(("control", "treated"), estimator.fitted_.arms or (), strict=True):
            found[f"if_{name}"] = estimator.location(x, T=arm)
        if coupling:
            found["effect_scale"] = estimator.effect_scale(x, coupling=coupling)
            found["benefit_probability"] = estimator.benefit_probability(x, coupling=coupling)
    rows = pd.DataFrame(found).assign(in_fit=estimator.used_)
    if estimator.scores_:
        rows.loc[estimator.used_, "propensity"] = estimator.scores_.propensity
    return rows
