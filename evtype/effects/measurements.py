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
    Y: Float[np.ndarray, " row"]
    T: Float[np.ndarray, " row"]
    X: Any
    truth_layer: TruthLayer
    effects: Float[np.ndarray, " row"] | None = None

    @property
    def table(self) -> tuple[Any, Any, Any]:
        return self.Y, self.T, self.X

    def __getitem__(self, rows: slice | np.ndarray) -> Self:
        effects = None if self.effects is None else self.effects[rows]
        x = getattr(self.X, "iloc", self.X)[rows]
        return replace(self, Y=self.Y[rows], T=self.T[rows], X=x, effects=effects)


def effect_error(estimated: Float[np.ndarray, " row"], study: Study) -> dict[str, Any]:
    """Median and root-mean-square errors, the ranking, and the regret of treating if positive."""
    if study.truth_layer == "trial" or study.effects is None:
        raise EvtypeError(
            "No row's true effect is known here, so there is no effect error. Measure the factual "
            "fit, the average effect or a policy's value instead."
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
