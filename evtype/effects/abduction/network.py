"""The model that AB-HTE, DiscoSCM and DiscoCATE share.

An encoder turns the evidence x into a belief about a hidden unit U, with independent coordinates.
The outcome at a query q is Y(q) = α + βᵀq + (a + Bᵀq)ᵀU + σ(q)·E, whose law has a closed form.
"""

from typing import Literal, NamedTuple

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from evtype.effects.abduction.laws import combined, positive
from evtype.effects.abduction.stacks import BatchedNetwork, Inputs, MemberLinear, PerRow, Trunk
from evtype.errors import EvtypeError

BeliefKind = Literal["cauchy", "gaussian", "point"]
Coupling = Literal["independent_noise", "shared_noise", "independent_tokens"]
MAX_RANK = 256


class Belief(NamedTuple):
    location: Float[Tensor, "member rank row"]
    scale: Float[Tensor, "member rank row"]


class Abduction(BatchedNetwork):
    """The query is the treatment, on which σ then depends, or else has `n_inputs` entries."""

    def __init__(self, trunk: Trunk, belief: str, rank: int, n_inputs: int | None = None) -> None:
        super().__init__(trunk, belief)
        if rank not in range(1, MAX_RANK + 1):
            raise EvtypeError(f"rank = {rank!r}; choose a whole number from 1 to {MAX_RANK}.")
        self.is_point, self.noise_by_query = belief == "point", n_inputs is None
        n_members, rank, n_query = trunk.n_members, int(rank), 1 if n_inputs is None else n_inputs
        self.encoder = MemberLinear(n_members, trunk.width, 2 * rank, gain=0.5)
        self.loading = MemberLinear(n_members, n_query, rank, gain=0.3 / rank**0.5)  # a + Bᵀq
        self.direct = MemberLinear(n_members, n_query, 2, gain=0)  # α + βᵀq, and σ before softplus
        with torch.no_grad():
            self.loading.bias.normal_(std=rank**-0.5)

    def abduct(self, x: Inputs) -> Belief:
        location, raw = self.encoder(self.trunk(x)).chunk(2, 1)
        return Belief(location, torch.zeros_like(raw) if self.is_point else F.softplus(raw) + 1e-4)

    def mechanism(self, q: Inputs) -> tuple[PerRow, Float[Tensor, "member rank row"], PerRow]:
        """The offset, the loading on the unit, and the noise scale."""
        offset, raw = self.direct(q.mT).unbind(1)
        raw = raw if self.noise_by_query else self.direct.bias[..., 1]
        return offset, self.loading(q.mT), positive(raw, self.family)

    def answer(self, belief: Belief, q: Inputs) -> tuple[PerRow, PerRow]:
        """The location and scale of Y(q)."""
        offset, loading, noise = self.mechanism(q)
        location = offset + (loading * belief.location).sum(1)
        return location, combined(self.family, loading * belief.scale, noise)

    def forward(self, x: Inputs, q: Inputs) -> tuple[PerRow, PerRow]:
        return self.answer(self.abduct(x), q)

    def effect_scale(self, x: Inputs, coupling: str) -> PerRow:
        """The scale of Y(1) − Y(0) if both share one U. `coupling` says if they share E too."""
        belief, zero = self.abduct(x), x.new_zeros(*x.shape[:2], 1)
        (_, w0, noise0), (_, w1, noise1) = self.mechanism(zero), self.mechanism(zero + 1)
        noises = [noise1 - noise0] if coupling == "shared_noise" else [noise0, noise1]
        return combined(self.family, (w1 - w0) * belief.scale, *noises)
