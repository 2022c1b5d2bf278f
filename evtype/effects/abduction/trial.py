"""What can be measured of an estimator in a randomised trial, where no row's effect is known."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from evtype.effects.abduction.abhte import ABHTE, Baseline
from evtype.effects.default.stacking import folds
from evtype.effects.sample import as_column, as_sample
from evtype.errors import EvtypeError

N_FOLDS = 5
TRIAL_MODELS: dict[str, ABHTE | Baseline] = {
    "cauchy_ab": ABHTE("cauchy"),
    "gaussian_ab": ABHTE("gaussian"),
    **{name: Baseline(name) for name in ("cauchy_s", "tarnet", "cfr_mmd")},
}


def trial_protocol(
    Y: Any,
    T: Any,
    X: Any,
    *,
    strata: Any = None,
    higher_is_better: bool = True,
    control: Any = None,
    treated: Any = None,
    models: Mapping[str, ABHTE | Baseline] = TRIAL_MODELS,
    seed: int = 0,
) -> pd.DataFrame:
    """Compare models on a randomised trial, where no row's true effect is known.

    Each row is predicted by a fit to the other folds. A model's policy treats the rows that it
    expects to benefit, and is valued by y / (|y| + the training rows' median of |y| above 0).

    Args:
        Y: The outcome.
        T: The treatment, with two arms.
        X: The covariates.
        strata: The labels of groups that each had their own chance of treatment.
        higher_is_better: False if the aim is a low outcome.
        control: The label of the control arm. By default it is told from the labels.
        treated: The label of the treated arm.
        models: Unfitted `ABHTE` or `Baseline` estimators, by name.
        seed: The seed that splits the rows into folds.

    Returns:
        A row for each model. `factual_medae` and `nll` are the median absolute error and the
        negative log-density of the observed outcomes. `policy_gain` is the policy's gain over
        treating everyone. `itt` and `itt_se` are the trial's difference of means and its error.

    Example:
        print(trial_protocol(y, t, x, models={"tarnet": Baseline("tarnet")}))
    """
    sample = as_sample(Y, T, X, control, treated)
    y, t, sign = sample.y, sample.t, 1 if higher_is_better else -1
    groups = 0 * y if strata is None else as_column(strata, "strata")[sample.used].to_numpy()
    chance = pd.Series(t).groupby(groups, dropna=False).transform("mean").to_numpy()
    if np.isin(chance, [0, 1]).any():
        raise EvtypeError("A stratum has only one arm; merge it with another, or drop its rows.")
    weight = t / chance - (1 - t) / (1 - chance)
    centred = y - pd.Series(y).groupby([groups, t], dropna=False).transform("mean").to_numpy()
    itt = {"itt": np.mean(weight * y), "itt_se": np.sqrt(np.sum((weight * centred) ** 2)) / len(y)}

    fold = folds(np.zeros(len(y)), N_FOLDS, seed)  # Blind to the treatment.
    parts = [sample[fold != k] for k in range(N_FOLDS)]
    rows = []
    for name, model in models.items():
        error, nll, effect, utility = np.full((4, len(y)), np.nan)
        for k, fitted in enumerate(model.fit_each([(p.y, p.t, p.x) for p in parts], None)):
            own, x = fold == k, fitted.fitted_.design.without_unseen(sample.x[fold == k])
            error[own] = np.abs(y[own] - fitted.location(x, T=t[own]))
            effect[own] = fitted.effect(x)
            with suppress(EvtypeError):  # Some models predict no distribution.
                nll[own] = -fitted.law(x, T=t[own]).logpdf(y[own])
            size = np.abs(parts[k].y)
            utility[own] = sign * y[own] / (np.abs(y[own]) + np.median(size[size > 0]))
        spared = sign * effect <= 0
        rows.append(
            {
                "model": name,
                "truth_layer": "trial",
                "rows": len(y),
                "factual_medae": np.median(error),
                "nll": nll.mean(),
                "mean_effect": effect.mean(),
                "share_treated": 1 - spared.mean(),
                # Centred, so that a constant added to the utility changes nothing.
                "policy_gain": -np.mean(spared * weight * (utility - utility.mean())),
                **itt,
            }
        )
    return pd.DataFrame(rows)
