"""Fitting 100,000 rows, beside EconML's causal forest. Each fit has a process of its own.

Ours includes the doubly robust average. The forest has gradient boosting for its first stage,
which spares it the slow search for one that it makes by default.
"""

import resource
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

from evtype.effects import ABHTE, effect_error
from evtype.effects.synthetic import smooth_study
from experiments import RESULTS
from experiments.benchmarks.timing import save
from experiments.effects.public import causal_forest

ESTIMATORS = {
    "evtype": ABHTE,
    "causal forest": lambda: causal_forest(
        model_y=HistGradientBoostingRegressor(), model_t=HistGradientBoostingClassifier()
    ),
}


def measure(name, n_rows):
    train, test = (smooth_study(s, n, "observed", "gaussian") for s, n in enumerate([n_rows, 2000]))
    estimator, started = ESTIMATORS[name](), time.perf_counter()
    with warnings.catch_warnings(action="ignore"):
        estimator.fit(train.Y, train.T, X=train.X)
    return {
        "estimator": name,
        "rows": n_rows,
        "seconds": time.perf_counter() - started,
        "peak_mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024,
        "pehe": effect_error(estimator.effect(test.X), test)["pehe"],
    }


if __name__ == "__main__":
    rows = []
    for name in ESTIMATORS:
        with ProcessPoolExecutor(1, get_context("spawn")) as apart:
            rows.append(apart.submit(measure, name, 100_000).result())
    save(rows, RESULTS / "effects_speed.csv")
