"""`evtype effect` with pandas and EconML's causal forest."""

import warnings

import pandas as pd
from econml.dml import CausalForestDML
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor


def boosted_forest():
    """Gradient boosting for the first stage spares it the slow search that it makes by default."""
    return CausalForestDML(
        model_y=HistGradientBoostingRegressor(),
        model_t=HistGradientBoostingClassifier(),
        discrete_treatment=True,
        random_state=0,
    )


def effect(table, treatment, outcome, covariates, out=None, **_):
    """It is told the separator and the decimal mark."""
    rows = pd.read_csv(table, sep=";", decimal=",")
    y, t = rows.pop(outcome), rows.pop(treatment)
    x = pd.get_dummies(rows if covariates == "all" else rows[covariates.split(",")], dtype=float)
    x = x.fillna(x.median())
    with warnings.catch_warnings(action="ignore"):
        forest = boosted_forest().fit(y, t, X=x)
        effects = pd.DataFrame({"effect": forest.effect(x, T0="no", T1="yes")})
    effects.to_csv(out)
    return effects, forest.ate_, forest.ate_stderr_
