"""Fitting short and long tables, beside EconML's causal forest. Each fit has a process of its own.

Ours includes the doubly robust average.
"""

import resource
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import product
from multiprocessing import get_context

import numpy as np

from evtype.effects import ABHTE, Study, effect_error
from evtype.effects.synthetic import smooth_study
from experiments import RESULTS
from experiments.benchmarks.peers.forest import boosted_forest
from experiments.benchmarks.timing import save

ESTIMATORS = {"evtype": ABHTE, "causal forest": boosted_forest}


def stepped_study(seed, n):
    """Skewed covariates, and an effect that jumps: a table that suits trees."""
    rng = np.random.default_rng(seed)
    x = rng.gamma(2, size=(n, 20))
    t = rng.random(n) < 0.3 + 0.3 * (x[:, 0] > 2)
    base = np.log(x[:, 0]) * x[:, 4] + 2 * (x[:, 5] > 2)
    effects = 2 * (x[:, 1] > 1.5) + np.sin(x[:, 2]) * (x[:, 3] > 2)
    return Study(base + t * effects + rng.normal(size=n), 1.0 * t, x, "synthetic", effects)


TABLES = {
    "smooth": partial(smooth_study, assignment="observed", noise="gaussian"),
    "stepped": stepped_study,
}


def measure(table, n_rows, name):
    train, test = (TABLES[table](s, n) for s, n in enumerate([n_rows, 2000]))
    estimator, started = ESTIMATORS[name](), time.perf_counter()
    with warnings.catch_warnings(action="ignore"):
        estimator.fit(train.Y, train.T, X=train.X)
    return {
        "table": table,
        "rows": n_rows,
        "estimator": name,
        "seconds": time.perf_counter() - started,
        "peak_mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024,
        "pehe": effect_error(estimator.effect(test.X), test)["pehe"],
    }


if __name__ == "__main__":
    rows = []
    for cell in product(TABLES, [2000, 20_000, 100_000], ESTIMATORS):
        with ProcessPoolExecutor(1, get_context("spawn")) as apart:
            rows.append(apart.submit(measure, *cell).result())
    save(rows, RESULTS / "effects_speed.csv")
