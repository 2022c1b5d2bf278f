"""A distribution of equal bars between two half-normal tails."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from evtype.effects.partial_graph.mixture import Mixture

EDGE = 6.0  # The bars span this many standard deviations on each side.
HALF_NORMAL_MEAN = math.sqrt(2 / math.pi)


def centres(n_bars: int) -> Float[Tensor, " part"]:
    """Of each bar, with the two edges standing for the tails."""
    reach = EDGE * (1 + 1 / n_bars)
    return torch.linspace(-reach, reach, n_bars + 2).clamp(-EDGE, EDGE)


@dataclass(frozen=True)
class Bars:
    # The left tail, the bars, then the right tail.
    log_mass: Float[Tensor, "*query part"]
    tail_sd: Float[Tensor, "*query 2"]

    @property
    def n_bars(self) -> int:
        return self.log_mass.shape[-1] - 2

    @property
    def width(self) -> float:
        return 2 * EDGE / self.n_bars

    def _at(self, values: Tensor, part: Tensor) -> Tensor:
        return values.take_along_dim(part[..., None], -1)[..., 0]

    def _place(self, y: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The part that holds y, whether that is a tail, and the sd of the nearer tail."""
        part = ((y + EDGE) / self.width + 1).floor().clamp(0, self.n_bars + 1).long()
        return part, part % (self.n_bars + 1) == 0, self._at(self.tail_sd, (y > 0).long())

    def log_density(self, y: Float[Tensor, "*query"]) -> Float[Tensor, "*query"]:
        part, in_tail, sd = self._place(y)
        tail = torch.log(HALF_NORMAL_MEAN / sd) - ((y.abs() - EDGE) / sd).square() / 2
        return self._at(self.log_mass, part) + torch.where(in_tail, tail, -math.log(self.width))

    def cdf(self, y: Float[Tensor, "*query"]) -> Float[Tensor, "*query"]:
        (part, in_tail, sd), mass = self._place(y), self.log_mass.exp()
        tail = torch.erf((y - EDGE * y.sign()) / (sd * math.sqrt(2))) + (y < 0)
        within = torch.where(in_tail, tail, (y + EDGE) / self.width + 1 - part)
        return self._at(mass.cumsum(-1) - mass, part) + within * self._at(mass, part)

    def quantile(self, p: Float[Tensor, "*query"]) -> Float[Tensor, "*query"]:
        mass = self.log_mass.exp()
        part = (mass.cumsum(-1) < p[..., None]).sum(-1).clamp(max=self.n_bars + 1)
        within = ((p - self._at(mass.cumsum(-1) - mass, part)) / self._at(mass, part)).clamp(0, 1)
        is_left, sd = part == 0, self._at(self.tail_sd, (part > 0).long())
        edge, in_tail = torch.where(is_left, -EDGE, EDGE), part % (self.n_bars + 1) == 0
        tail = torch.erfinv(within - is_left * 1.0) * sd * math.sqrt(2) + edge
        return torch.where(in_tail, tail, (part - 1 + within) * self.width - EDGE)

    def moments(self) -> tuple[Float[Tensor, "*query"], Float[Tensor, "*query"]]:
        """The mean and the variance."""
        mass, (left, right) = self.log_mass.exp(), self.tail_sd.unbind(-1)
        middle = centres(self.n_bars).to(mass).expand_as(mass).clone()
        spread = torch.full_like(mass, self.width**2 / 12)
        for part, sd, side in [(0, left, -1), (-1, right, 1)]:
            middle[..., part] += side * sd * HALF_NORMAL_MEAN
            spread[..., part] = sd**2 * (1 - HALF_NORMAL_MEAN**2)
        mean = (mass * middle).sum(-1)
        return mean, (mass * (spread + (middle - mean[..., None]) ** 2)).sum(-1)

    def mixed(self) -> Bars:
        """The equal mixture along the first axis, kept with one entry. Tails keep their mean."""
        share = self.log_mass[..., [0, -1]].softmax(0)
        log_mass = self.log_mass.logsumexp(0, keepdim=True) - math.log(len(self.log_mass))
        return Bars(log_mass, (share * self.tail_sd).sum(0, keepdim=True))

    def only(self) -> Bars:
        return Bars(self.log_mass[0], self.tail_sd[0])


def joined(parts: Sequence[Bars | Mixture]) -> Bars | Mixture:
    """Along the first axis, in double precision."""
    columns = zip(*(vars(part).values() for part in parts), strict=True)
    log_mass, *others = (torch.cat(column).double() for column in columns)
    return type(parts[0])(log_mass.log_softmax(-1), *others)


@dataclass(frozen=True)
class BarLaw:
    """A distribution for each row in the outcome's own units, with scipy's names for methods."""

    bars: Bars | Mixture
    centre: float
    spread: float

    def _each(self, value: np.ndarray | float) -> Tensor:
        return torch.tensor(np.broadcast_to(value, self.bars.log_mass.shape[:-1])).double()

    def mean(self) -> np.ndarray:
        return self.centre + self.spread * self.bars.moments()[0].numpy()

    def std(self) -> np.ndarray:
        return self.spread * self.bars.moments()[1].sqrt().numpy()

    def logpdf(self, y: np.ndarray | float) -> np.ndarray:
        scaled = (self._each(y) - self.centre) / self.spread
        return self.bars.log_density(scaled).numpy() - np.log(self.spread)

    def pdf(self, y: np.ndarray | float) -> np.ndarray:
        return np.exp(self.logpdf(y))

    def cdf(self, y: np.ndarray | float) -> np.ndarray:
        return self.bars.cdf((self._each(y) - self.centre) / self.spread).numpy()

    def ppf(self, p: np.ndarray | float) -> np.ndarray:
        return self.centre + self.spread * self.bars.quantile(self._each(p)).numpy()

    def interval(self, confidence: float) -> tuple[np.ndarray, np.ndarray]:
        return self.ppf((1 - confidence) / 2), self.ppf((1 + confidence) / 2)
