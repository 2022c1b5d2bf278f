"""Data with its layer of truth, and the errors that can be measured against it."""

from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import numpy as np
import scipy
from jaxtyping import Float

from evtype.errors import EvtypeError

# Both locations are known; a surface was simulated on real covariates; or nothing per row is known.
TruthLayer = Literal["synthetic", "simulated", "trial"]


@dataclass(frozen=True)
class Study:
    """A data set, with its true effects if they are known. Index it to take some of its rows.

    Args:
        Y: The outcome.
        T: The treatment.
        X: The covariates.
        truth_layer: Where the truth comes from: "synthetic" data, outcomes "simulated" on real
            covariates, or a real "trial", in which no row's effect is known.
        effects: Each row's true effect.

    Example:
        study = Study(y, t, x, "synthetic", effects=true_effects)
        train, test = study[:100], study[100:]
    """

    Y: Float[np.ndarray, " row"]
    T: Float[np.ndarray, " row"]
    X: Any
    truth_layer: TruthLayer
    effects: Float[np.ndarray, " row"] | None = None

    @property
    def table(self) -> tuple[Any, Any, Any]:
        """(Y, T, X), as `fit_each` takes them."""
        return self.Y, self.T, self.X

    def __getitem__(self, rows: slice | np.ndarray) -> Self:
        effects = None if self.effects is None else self.effects[rows]
        x = getattr(self.X, "iloc", self.X)[rows]
        return replace(self, Y=self.Y[rows], T=self.T[rows], X=x, effects=effects)


def effect_error(estimated: Float[np.ndarray, " row"], study: Study) -> dict[str, Any]:
    """How far estimated effects are from a study's true ones.

    Args:
        estimated: An effect for each row of the study.
        study: A `Study` whose effects are known.

    Returns:
        A dictionary. `medae` is the median absolute error, `pehe` the root mean squared error,
        `ate_error` the error of the mean, `spearman` the rank correlation, and `regret` the mean
        loss from treating the rows whose estimate is positive. `truth_layer` is the study's.

    Example:
        print(effect_error(model.effect(study.X), study)["pehe"])
    """
    if study.truth_layer == "trial" or study.effects is None:
        raise EvtypeError(
            "No row's true effect is known in this study, so there is no effect error. To compare "
            "models on a trial, use trial_protocol."
        )
    estimated, true = np.ravel(estimated), np.ravel(study.effects)
    if estimated.shape != true.shape:
        raise EvtypeError(f"Got {len(estimated)} effects for {len(true)} rows; give one each.")
    can_rank = np.ptp(estimated) > 0 and np.ptp(true) > 0
    return {
        "truth_layer": study.truth_layer,
        "medae": np.median(np.abs(estimated - true)),
        "pehe": np.sqrt(np.mean((estimated - true) ** 2)),
        "ate_error": abs(estimated.mean() - true.mean()),
        "spearman": scipy.stats.spearmanr(estimated, true).statistic if can_rank else np.nan,
        "regret": np.mean(np.abs(true) * ((estimated > 0) != (true > 0))),
    }
