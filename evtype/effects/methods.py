"""The estimators by name, and their effects as a table."""

from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd
from scipy.special import ndtr

from evtype.effects.abduction.abhte import ABHTE, BASELINES, Baseline
from evtype.effects.abduction.discocate import DiscoCATE
from evtype.effects.default.stack import Stack
from evtype.effects.estimator import EffectEstimator
from evtype.effects.sample import Sample
from evtype.effects.tables.names import Label, shown
from evtype.results import CsvOutput
lazy from evtype.effects.partial_graph.estimator import PartialGraph

EFFECTS = CsvOutput.of(
    "row",
    "arm,effect,median_effect,robust_effect,if_control,if_treated,effect_scale,"
    "benefit_probability,in_fit,propensity,file_row,in_trial,subgroup",
)
ESTIMATORS: dict[str, Callable[..., EffectEstimator]] = {
    "auto": Stack,
    **{f"{belief}-ab": partial(ABHTE, belief) for belief in ("cauchy", "gaussian", "point")},
    **{name.replace("_", "-"): partial(Baseline, name) for name in BASELINES},
    "discocate": DiscoCATE,
    # Not the class itself, whose import would slow every other method.
    "partial-graph": lambda **parameters: PartialGraph(**parameters),
}
# The name of the rows' column, for the methods that do not contrast means.
COLUMNS = dict.fromkeys(["cauchy-ab", "point-ab", "cauchy-s", "direct"], "median_effect")
COLUMNS["huber-s"] = "robust_effect"


def _as_cell(label: Label) -> str:
    """A spreadsheet would run a label that starts like a formula."""
    return "'" * (isinstance(label, str) and label.startswith(tuple("=+-@"))) + shown(label)


def with_groups(rows: pd.DataFrame, sample: Sample, subgroups: pd.Series | None) -> pd.DataFrame:
    """Mark the trial's rows, and the subgroup in whose average each row counts."""
    place = rows["row"] - 1
    if sample.is_experiment is not None:
        rows = rows.assign(in_trial=place.isin(sample.averaged))
    if subgroups is not None:
        names = pd.Series(subgroups.map(_as_cell).to_numpy(object), sample.averaged)
        rows = rows.assign(subgroup=place.map(names))
    return rows


def effect_rows(estimator: EffectEstimator, x: pd.DataFrame, coupling: str | None) -> pd.DataFrame:
    """A line for each row of x, and with several arms for each of those but the control."""
    sample, arms = estimator.sample_, estimator.fitted_.arms or ()
    rows = pd.DataFrame({"row": np.arange(1, len(x) + 1)})
    if isinstance(estimator, Stack):
        outcomes = np.zeros((len(estimator.outcomes_), len(x)))
        outcomes[:, sample.used] = estimator.outcomes_
        if not sample.used.all():
            outcomes[:, ~sample.used] = estimator.outcomes(x[~sample.used])
        parts = [rows.assign(effect=contrast @ outcomes) for contrast in sample.contrasts]
    else:
        parts = [rows.assign(effect=estimator.effect(x))]
        has_locations = isinstance(estimator, ABHTE | Baseline)
        outcomes = np.array([estimator.location(x, T=arm) for arm in arms if has_locations])  # type: ignore[attr-defined]
    for level, part in enumerate(parts, 1):
        if len(arms) > 2:
            part.insert(1, "arm", _as_cell(arms[level]))
        if arms and len(outcomes):
            part["if_control"], part["if_treated"] = outcomes[0], outcomes[level]
        if coupling and isinstance(estimator, ABHTE):
            part["effect_scale"] = estimator.effect_scale(x, coupling=coupling)
            part["benefit_probability"] = estimator.benefit_probability(x, coupling=coupling)
        elif coupling:  # The stack has no law, so a Gaussian network gives the spread about it.
            law = ABHTE("gaussian", random_state=estimator.random_state)
            law.fit(sample.y, sample.t, X=sample.x, inference=None)
            part["effect_scale"] = law.effect_scale(x, coupling=coupling)
            part["benefit_probability"] = ndtr(part["effect"] / part["effect_scale"])
        part["in_fit"] = sample.used
        if estimator.scores_ and arms:
            part.loc[sample.averaged, "propensity"] = estimator.scores_.chance[:, level]
    return pd.concat(parts).sort_index(kind="stable").reset_index(drop=True)
