"""Many small networks as one batched tensor. Every parameter's first axis is the member.

Members that learn from the same table lie side by side, and share its rows. Inside a network the
rows are the last axis: features are too few to fill a vector register.
"""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor, nn

from evtype.effects.abduction.laws import family_of, nll

Inputs = Float[Tensor, "table row input"]  # The evidence x, or the query q.
PerRow = Float[Tensor, "member row"]


class MemberLinear(nn.Module):
    """A linear layer for each member."""

    def __init__(self, n_members: int, d_in: int, d_out: int, gain: float = 1.0) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(n_members, d_in, d_out) * gain / max(d_in, 1) ** 0.5)
        self.bias = nn.Parameter(torch.zeros(n_members, 1, d_out))

    def forward(self, x: Float[Tensor, "table d_in row"]) -> Float[Tensor, "member d_out row"]:
        # One tall product for all the members of a table.
        n_members, d_in, d_out = self.weight.shape
        tall = (len(x), n_members // len(x) * d_out)
        weight, bias = self.weight.mT.reshape(*tall, d_in), self.bias.view(*tall, 1)
        return torch.baddbmm(bias, weight, x).view(n_members, d_out, -1)


class Trunk(nn.Module):
    """A few linear scores of the inputs, then gated layers, whose products can grow steeply."""

    def __init__(self, n_members: int, d_in: int, width: int, layers: int) -> None:
        super().__init__()
        self.n_members, self.width = n_members, width
        self.first = MemberLinear(n_members, d_in, width, gain=0.5)
        self.gated = nn.ModuleList(MemberLinear(n_members, width, 2 * width) for _ in range(layers))

    def forward(self, x: Inputs, added: Tensor | None = None) -> Float[Tensor, "member width row"]:
        hidden = self.first(x.mT)
        hidden = hidden if added is None else hidden + added
        for layer in self.gated:
            gate, up = layer(hidden).chunk(2, 1)
            hidden = torch.addcmul(hidden, F.silu(gate), up)
        return hidden


class BatchedNetwork(nn.Module):
    """Called with x and q, it gives the location and the scale of the outcome's law."""

    def __init__(self, trunk: Trunk, kind: str) -> None:
        super().__init__()
        self.trunk, self.family = trunk, family_of(kind)

    def losses(self, x: Inputs, q: Inputs, y: PerRow, widen: float = 0.0) -> PerRow:
        """`widen` is added to a predicted scale."""
        location, scale = self(x, q)
        return nll(self.family, y - location, scale + widen)

    def per_member(self, shared: Float[Tensor, "table ..."]) -> Float[Tensor, "member ..."]:
        return shared.repeat_interleave(len(self.trunk.first.weight) // len(shared), 0)


Builder = Callable[[Trunk], BatchedNetwork]
