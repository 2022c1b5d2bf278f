"""Generated data for single experiments, ways to corrupt it, and the factual fit."""

from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import scipy
from jaxtyping import Float
from scipy.special import expit

from evtype.effects import Study
from evtype.errors import require_one_of
from evtype.settings import choices

Corruption = Literal["shuffle", "outlier", "systematic", "flip", "arm_differential"]
DiscoWorld = Literal["matched", "no_heterogeneity", "weak_evidence", "narrow_support"]
SWEEP = np.linspace(-2, 2, 21)
PINBALL_LEVELS = (0.1, 0.5, 0.9)


def rank_one_study(seed: int, n: int) -> tuple[Study, dict[str, Float[np.ndarray, " row"]]]:
    """One Cauchy token drives both arms, and 5% are treated. Also the effect's true scales."""
    rng = np.random.default_rng(seed)
    x, t = rng.normal(size=(n, 10)), (rng.random(n) < 0.05) * 1.0
    location, scale = np.tanh(x[:, 0]) + 0.5 * x[:, 1] * x[:, 2], 0.1 + 0.4 * expit(x[:, 3])
    token = location + scale * rng.standard_cauchy(n)
    y = token + t * (1 + 0.5 * token) + 0.1 * rng.standard_cauchy(n)
    scales = {
        "independent_noise": 0.5 * scale + 0.2,
        "shared_noise": 0.5 * scale,
        "independent_tokens": 2.5 * scale + 0.2,
    }
    return Study(y, t, x, "synthetic", 1 + 0.5 * location), scales


def corrupt(study: Study, how: Corruption, rate: float, seed: int) -> Study:
    require_one_of("corruption", how, choices(Corruption))
    rng, y, t = np.random.default_rng([seed, 1]), study.Y, study.T
    hit = rng.permutation(len(y)) < int(rate * len(y))
    if how == "flip":
        return replace(study, T=np.where(hit, 1 - t, t))
    spread = np.subtract(*np.quantile(y, [0.75, 0.25])) / 1.349
    spoiled = {
        "shuffle": rng.permutation(y),
        "outlier": y + 5 * spread * rng.choice([-1, 1], len(y)),
        "systematic": y + 0.5 * spread,
        "arm_differential": y + (2 * t - 1) * spread,
    }
    return replace(study, Y=np.where(hit, spoiled[how], y))


@dataclass(frozen=True)
class Sealed:
    """Each unit's true response to the sweep of its first input. Only the error comes out."""

    _curves: Float[np.ndarray, "row value"]

    def error(self, curves: Float[np.ndarray, "row value"]) -> float:
        return float(np.median(np.abs(curves - self._curves).mean(1)))


def disco_study(world: DiscoWorld, seed: int, n: int, part: int = 0) -> tuple[Study, Sealed]:
    """A seed fixes the mechanism, and each `part` draws other units. There is no treatment."""
    require_one_of("world", world, choices(DiscoWorld))
    # Row 0 holds α and a, and the rest β and B.
    mechanism = np.random.default_rng([seed, 2]).normal(size=(7, 4))
    rng = np.random.default_rng([seed, 3, part])
    x = rng.normal(size=(n, 6)) * [0.2 if world == "narrow_support" else 1, 1, 1, 1, 1, 1]
    told, untold = {"no_heterogeneity": (0, 0), "weak_evidence": (0.2, 0.5)}.get(world, (1, 0.1))
    unit = np.c_[np.ones(n), told * np.tanh(x[:, 1:4]) + untold * rng.standard_cauchy((n, 3))]
    factual = np.einsum("nq,qu,nu->n", np.c_[np.ones(n), x], mechanism, unit)
    curves = factual[:, None] + (unit @ mechanism[1])[:, None] * (SWEEP - x[:, :1])
    y = factual + 0.1 * rng.standard_cauchy(n)
    return Study(y, np.zeros(n), x, "synthetic"), Sealed(curves)


def factual_fit(law: Any, y: Float[np.ndarray, " row"]) -> dict[str, float]:
    """How well a distribution for each row describes the outcomes. It says nothing of effects."""
    level = law.cdf(y)
    gaps = {p: y - law.ppf(p) for p in PINBALL_LEVELS}
    return {
        "mae": np.abs(gaps[0.5]).mean(),
        "nll": -law.logpdf(y).mean(),
        "pinball": np.mean([np.maximum(p * gap, (p - 1) * gap) for p, gap in gaps.items()]),
        "calibration": scipy.stats.kstest(level, "uniform").statistic,
        "coverage": np.mean(np.abs(level - 0.5) <= 0.45),
        "width": np.median(law.ppf(0.95) - law.ppf(0.05)),
    }
