"""The closed forms of the two location-scale families."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import scipy
import torch
import torch.nn.functional as F
from jaxtyping import Float
from scipy.optimize.elementwise import find_root
from torch import Tensor

LawName = Literal["cauchy", "gaussian"]
# Independent scales add in this power.
POWER = {"cauchy": 1, "gaussian": 2}
# In units of the outcome's spread. Without a floor, tied outcomes would have infinite likelihood.
MIN_SCALE = {"cauchy": 1e-3, "gaussian": 2e-2}


def family_of(kind: str) -> LawName:
    return "gaussian" if kind == "gaussian" else "cauchy"


def positive(raw: Tensor, family: LawName) -> Tensor:
    return F.softplus(raw) + MIN_SCALE[family]


def combined(family: LawName, parts: Float[Tensor, "member part row"], *more: Tensor) -> Tensor:
    """The scale of a sum of independent variables with these scales."""
    if family == "cauchy":
        return sum(map(torch.abs, more), parts.abs().sum(1))
    return sum(map(torch.square, more), parts.square().sum(1)).sqrt()


def nll(family: LawName, residual: Tensor, scale: Tensor) -> Tensor:
    """The negative log-density."""
    squared = (residual / scale).square()
    if family == "cauchy":
        return scale.log() + squared.log1p() + np.log(np.pi)
    return scale.log() + squared / 2 + np.log(2 * np.pi) / 2


def divergence(family: LawName, m: Tensor, s: Tensor, other_m: Tensor, other_s: Tensor) -> Tensor:
    """KL from the law (m, s) to the other one."""
    gap = (m - other_m).square()
    if family == "cauchy":
        return torch.log(((s + other_s).square() + gap) / (4 * s * other_s))
    return torch.log(other_s / s) + (s.square() + gap) / (2 * other_s.square()) - 0.5


def frozen(family: LawName, location: np.ndarray, scale: np.ndarray) -> Any:
    """A scipy distribution for each row. A scale of 0 becomes a step."""
    law = scipy.stats.cauchy if family == "cauchy" else scipy.stats.norm
    return law(loc=location, scale=np.maximum(scale, 1e-150))


@dataclass(frozen=True)
class CauchyMixture:
    """With the methods of a scipy distribution that measurements use."""

    weight: Float[np.ndarray, "expert row"]
    experts: Any

    def cdf(self, y: np.ndarray) -> np.ndarray:
        return (self.weight * self.experts.cdf(y)).sum(0)

    def logpdf(self, y: np.ndarray) -> np.ndarray:
        return np.log((self.weight * self.experts.pdf(y)).sum(0))

    def ppf(self, p: float) -> np.ndarray:
        m, s, each = self.experts.kwds["loc"], self.experts.kwds["scale"], self.experts.ppf(p)

        def gap(y: np.ndarray, row: np.ndarray) -> np.ndarray:
            levels = scipy.stats.cauchy.cdf(y, m[:, row], s[:, row])
            return (self.weight[:, row] * levels).sum(0) - p

        bracket = (each.min(0) - 1, each.max(0) + 1)
        return find_root(gap, bracket, args=(np.arange(m.shape[1]),)).x

    def median(self) -> np.ndarray:
        return self.ppf(0.5)
