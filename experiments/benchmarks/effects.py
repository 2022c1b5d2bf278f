"""Fitting 100,000 rows, beside EconML's causal forest. Each fit has a process of its own.

Ours includes the doubly robust average.
"""

import resource
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

from evtype.effects import ABHTE, effect_error
from evtype.effects.synthetic import smooth_study
from experiments import RESULTS
from experiments.benchmarks.peers.forest import boosted_forest
from experiments.benchmarks.timing import save

ESTIMATORS = {"evtype": ABHTE, "causal forest": boosted_forest}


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
