"""The experiments on the estimators. Each is a function of a `Desk` that returns a table."""

from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from evtype import stats
from evtype.effects import ABHTE, Baseline, effect_error
from evtype.scoring.inference import estimate_rows
from experiments.lab import labelled

# Grids of hundreds of fits use one network each, where the default is the best five of fifteen.
LIGHT = {"members": 1, "penalties": 1.0, "steps": 800}
MODELS = {
    "cauchy_ab": ABHTE("cauchy"),
    "gaussian_ab": ABHTE("gaussian"),
    **{name: Baseline(name) for name in ("cauchy_s", "huber_s", "direct", "tarnet", "cfr_mmd")},
}


@dataclass(frozen=True)
class Desk:
    data: Path | None = None
    tiny: bool = False  # Only proves that the experiments run.

    def few(self, many):
        return many[:2] if self.tiny else many

    @property
    def seeds(self):
        return self.few(range(10))

    @property
    def n_rows(self):
        return 400 if self.tiny else 4000

    def sized(self, model, **settings):
        small = {"members": 1, "penalties": 1.0, "steps": 3} if self.tiny else {}
        return type(model)(**model.get_params() | settings | small)


def fit_all(model, studies):
    return model.fit_each([study.table for study in studies], inference=None)


def errors(model, pairs):
    """A row of effect errors for each (training, test) pair of studies."""
    fitted = fit_all(model, [train for train, _ in pairs])
    return pd.DataFrame(
        effect_error(each.effect(test.X), test)
        for each, (_, test) in zip(fitted, pairs, strict=True)
    )


def means(table, truth_layer=None, **labels):
    """Each column's mean over seeds or replications, with its interval and its truth layer."""
    numbers = table.select_dtypes(["number", "bool"]).dropna(axis=1)
    rows = estimate_rows({name: stats.mean(numbers[name]) for name in numbers}, len(table))
    return labelled(rows, truth_layer=truth_layer or table["truth_layer"].iloc[0], **labels)
