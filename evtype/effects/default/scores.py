"""Doubly robust scores, and all that follows from them: averages, intervals, tests, sensitivity."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
import scipy
from jaxtyping import Float, Int
from pydantic import model_validator
from scipy.special import ndtr, stdtr, stdtrit

from evtype.settings import Settings

Target = Literal["all", "treated", "overlap"]
PerRow = Float[np.ndarray, " row"]
PerLevel = Float[np.ndarray, "row level"]
Contrast = Float[np.ndarray, " level"]
# An arm's chance is kept above this part of its share of the rows, which is 0.02 for equal arms.
# A fixed bound would misweigh a trial in which 1% are treated.
LEAST_CHANCE = 0.04
NEAR_BOUND = 1.25 * LEAST_CHANCE
POOR_OVERLAP = 0.02  # The share of rows near that bound, above which an average is suspect.


class Average(Settings):
    """A mean effect. Its uncertainty is not the spread of outcomes."""

    value: float
    standard_error: float
    freedom: float  # The degrees of freedom of Student's t.
    from_records: float = 0.0  # The part of the value that the interval ignores.

    @model_validator(mode="before")
    @classmethod
    def _as_first_saved(cls, given: Any) -> Any:
        if "arm_sizes" not in given:
            return given
        kept = {name: given[name] for name in ("value", "standard_error")}
        return kept | {"freedom": min(given["arm_sizes"]) - 1}

    def interval(self, alpha: float = 0.05) -> tuple[float, float]:
        half = float(stdtrit(self.freedom, 1 - alpha / 2)) * self.standard_error
        return self.value - self.from_records - half, self.value - self.from_records + half

    @property
    def p_value(self) -> float:
        return 2 * stdtr(self.freedom, -abs(self.value) / (self.standard_error or 1e-300))


class Means(Settings):
    """The mean outcome under each level of the treatment."""

    values: list[float]
    covariance: list[list[float]]
    freedom: list[float]
    n_clusters: int

    def contrast(self, weights: Contrast) -> Average:
        error = max(weights @ self.covariance @ weights, 0) ** 0.5
        parts = weights**2 * np.diag(self.covariance) / (np.trace(self.covariance) or 1) + 1e-100
        # Welch's rule. Levels may share their clusters, which then count only once.
        freedom = min(parts.sum() ** 2 / (parts**2 / self.freedom).sum(), self.n_clusters - 1)
        return Average(value=weights @ self.values, standard_error=error, freedom=freedom)


@dataclass(frozen=True)
class Scores:
    """`q` marks each row's arm, or holds the weights of a spline's knots at its dose. `chance` and
    `outcome` are the cross-fitted means of q, and of y at each level, given the covariates."""

    y: PerRow
    q: PerLevel
    chance: PerLevel
    outcome: PerLevel
    weight: PerRow
    cluster: Int[np.ndarray, " row"]
    target: str = "all"  # Or "experiments", where the first two levels are a trial's arms.
    is_dose: bool = False
    p_constant: float | None = None  # Of the test that the effect is the same in every row.

    def only(self, rows: np.ndarray) -> Scores:
        names = ("y", "q", "chance", "outcome", "weight", "cluster")
        return replace(self, **{name: getattr(self, name)[rows] for name in names})

    @cached_property
    def residual(self) -> PerRow:
        return self.y - (self.q * self.outcome).sum(1)

    @cached_property
    def inverse(self) -> PerLevel:
        """Weights that make each level's rows stand for all rows (the Riesz representer)."""
        if not self.is_dose:
            return self.q / self.chance
        unexplained = self.q - self.chance
        spread = unexplained.T * self.weight @ unexplained / self.weight.sum()
        slopes = unexplained @ np.linalg.pinv(spread, 1e-9, hermitian=True)
        return 1 + slopes - slopes @ np.average(self.q, 0, self.weight)[:, None]

    @cached_property
    def tilt(self) -> tuple[PerRow, PerRow]:
        """How much each row counts in the target, and the mean of that given its covariates."""
        q, chance = self.q[:, :2], self.chance[:, :2]
        if self.target == "treated":
            return q[:, 1], chance[:, 1]
        if self.target == "overlap":
            return (q[:, 1] - chance[:, 1]) ** 2, chance.prod(1)
        if self.target == "experiments":
            return q.sum(1), chance.sum(1)
        return np.ones(len(q)), np.ones(len(q))

    @property
    def share_without_overlap(self) -> float:
        """Of the target, the share whose chance of an arm that it needs is near the lower bound."""
        is_near_bound = self.chance < NEAR_BOUND * np.average(self.q, 0, self.weight)
        needed = {"treated": 1, "overlap": 0}.get(self.target)
        return float(
            np.average(is_near_bound[:, :needed].any(1), weights=self.weight * self.tilt[0])
        )

    def of_rows(self, contrast: Contrast) -> tuple[PerRow, PerRow]:
        """Each row's noisy, unbiased measure of its own effect, and how precise that is."""
        noisy = (self.outcome + self.inverse * self.residual[:, None]) @ contrast
        precision = 1 if self.is_dose else 1 / (contrast**2 / self.chance).sum(1)
        return noisy, self.weight * precision / np.mean(self.weight * precision)

    def means(self, among: Any = slice(None)) -> Means:
        counted, expected = ((self.weight * each)[among, None] for each in self.tilt)
        cluster, outcome = self.cluster[among], self.outcome[among]
        inverse = expected * self.inverse[among]
        correction = inverse * self.residual[among, None]
        values = (counted * outcome + correction).sum(0) / counted.sum()
        # A cluster pulls its level's mean towards itself, which hides some of its own error.
        pull = _by_cluster(np.abs(inverse), cluster)
        pull /= pull.sum(0)
        influence = _by_cluster(correction, cluster) / (1 - pull).clip(min=0.1) ** 0.5
        influence = (influence + _by_cluster(counted * (outcome - values), cluster)) / counted.sum()
        freedom = ((pull**2).sum(0) ** -1 - 1).clip(min=1)
        found = {"values": values, "covariance": influence.T @ influence, "freedom": freedom}
        lists = {name: each.tolist() for name, each in found.items()}
        return Means(**lists, n_clusters=max(int(pull.any(1).sum()), 2))

    def test_constant(self, x: Float[np.ndarray, "row input"], contrasts: list[Contrast]) -> float:
        """Simes's p-value, over a test for each input of whether the effect moves with it."""
        found = []
        for noisy, weight in map(self.of_rows, contrasts):
            deviation = weight * (noisy - np.average(noisy, weights=weight))
            for some in np.array_split(x, 1 + x.size // 2**22, 1):
                centred = some - weight @ some / weight.sum()
                sums = _by_cluster(deviation[:, None] * centred, self.cluster)
                found += [*2 * ndtr(-np.abs(sums.sum(0)) / (np.linalg.norm(sums, axis=0) + 1e-30))]
        return float(np.min(np.sort(found) * len(found) / np.arange(1, len(found) + 1)))

    def robustness(self, contrast: Contrast, bias: float) -> float:
        """The share of what is unexplained, of both outcome and treatment, that a hidden confounder
        must explain to cause this bias (Chernozhukov and others, Long Story Short, 2022)."""
        weight = self.weight / self.weight.sum()
        counted, expected = (each / (weight @ self.tilt[0]) for each in self.tilt)
        squares = weight @ (expected * (self.inverse @ contrast)) ** 2
        if not self.is_dose:
            debiased = (
                2 * weight @ (counted * expected * (contrast**2 / self.chance).sum(1)) - squares
            )
            squares = debiased if debiased > 0 else squares
        ratio = bias**2 / (squares * (weight @ self.residual**2) or 1e-300)
        return 2 / (1 + (1 + 4 / ratio) ** 0.5) if ratio else 0.0


def _by_cluster(values: np.ndarray, cluster: np.ndarray) -> Float[np.ndarray, "cluster column"]:
    return (
        scipy.sparse.csr_array((np.ones(len(cluster)), (cluster, np.arange(len(cluster))))) @ values
    )
