"""A mixture of normal distributions, with the methods of `Bars`. It has no grid, and so loses
nothing where the noise is small or the outcome far out."""

import math
from dataclasses import dataclass

import torch
from jaxtyping import Float
from torch import Tensor


@dataclass(frozen=True)
class Mixture:
    log_mass: Float[Tensor, "*query part"]
    mean: Float[Tensor, "*query part"]
    sd: Float[Tensor, "*query part"]

    def log_density(self, y: Float[Tensor, "*query"]) -> Float[Tensor, "*query"]:
        each = ((y[..., None] - self.mean) / self.sd).square() / 2 + self.sd.log()
        return (self.log_mass - each).logsumexp(-1) - math.log(2 * math.pi) / 2

    def cdf(self, y: Float[Tensor, "*query"]) -> Float[Tensor, "*query"]:
        each = torch.special.ndtr((y[..., None] - self.mean) / self.sd)
        return (self.log_mass.exp() * each).sum(-1)

    def quantile(self, p: Float[Tensor, "*query"]) -> Float[Tensor, "*query"]:
        """By bisection, between the least and the greatest of the parts' own quantiles."""
        low, high = (self.mean + self.sd * torch.special.ndtri(p)[..., None]).aminmax(dim=-1)
        for _ in range(40):
            is_under = self.cdf(middle := (low + high) / 2) < p
            low, high = middle.where(is_under, low), high.where(is_under, middle)
        return high

    def moments(self) -> tuple[Float[Tensor, "*query"], Float[Tensor, "*query"]]:
        """The mean and the variance."""
        mean = ((mass := self.log_mass.exp()) * self.mean).sum(-1)
        return mean, (mass * (self.sd**2 + (self.mean - mean[..., None]) ** 2)).sum(-1)

    def mixed(self) -> Mixture:
        """The equal mixture along the first axis, kept with one entry."""
        log_mass, mean, sd = (x.movedim(0, -2).flatten(-2)[None] for x in vars(self).values())
        return Mixture(log_mass.log_softmax(-1), mean, sd)

    def only(self) -> Mixture:
        return Mixture(self.log_mass[0], self.mean[0], self.sd[0])
