"""Networks without abduction, on the same trunk. Each gives a location and a scale."""

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from evtype.effects.abduction.laws import nll, positive
from evtype.effects.abduction.stacks import BatchedNetwork, Inputs, MemberLinear, PerRow, Trunk

HUBER_THRESHOLD = 1.35
MMD_ROWS = 64  # Of each batch, since the kernel's cost is quadratic.


class Plain(BatchedNetwork):
    """`loss` is a family, or huber or squared, which leave the scale idle."""

    def __init__(self, trunk: Trunk, loss: str, n_outputs: int = 2) -> None:
        super().__init__(trunk, loss)
        self.loss, self.head = loss, MemberLinear(trunk.n_members, trunk.width, n_outputs, gain=0.5)

    def outputs(self, x: Inputs, q: Inputs) -> Float[Tensor, "member 2 row"]:
        return self.head(self.trunk(x))

    def forward(self, x: Inputs, q: Inputs) -> tuple[PerRow, PerRow]:
        location, raw = self.outputs(x, q).unbind(1)
        return location, positive(raw, self.family)

    def losses(self, x: Inputs, q: Inputs, y: PerRow, widen: float = 0.0) -> PerRow:
        if self.loss == self.family:
            return super().losses(x, q, y, widen)
        location, _ = self(x, q)
        if self.loss == "huber":
            return F.huber_loss(location, y, reduction="none", delta=HUBER_THRESHOLD)
        return (location - y).square()


class Single(Plain):
    """An S-learner: the treatment is one more input, which the penalty on inputs spares."""

    def __init__(self, trunk: Trunk, loss: str) -> None:
        super().__init__(trunk, loss)
        self.treatment = MemberLinear(trunk.n_members, 1, trunk.width, gain=0.5)

    def outputs(self, x: Inputs, q: Inputs) -> Float[Tensor, "member 2 row"]:
        return self.head(self.trunk(x, self.treatment(q.mT)))


class TwoHeads(Plain):
    """A head for each arm. With `balance`, the arms' representations are drawn together."""

    def __init__(self, trunk: Trunk, loss: str, balance: float = 0.0) -> None:
        super().__init__(trunk, loss, n_outputs=4)
        self.balance = balance

    def outputs(self, x: Inputs, q: Inputs) -> Float[Tensor, "member 2 row"]:
        control, treated = self.head(self.trunk(x)).chunk(2, 1)
        return control.lerp(treated, self.per_member(q.mT))

    def losses(self, x: Inputs, q: Inputs, y: PerRow, widen: float = 0.0) -> PerRow:
        losses = super().losses(x, q, y, widen)
        if not self.balance or not torch.is_grad_enabled():
            return losses
        apart = mmd(self.trunk(x[:, :MMD_ROWS]).mT, self.per_member(q[:, :MMD_ROWS, 0]))
        return losses + self.balance * apart[:, None]


def mmd(points: Float[Tensor, "member row width"], treated: PerRow) -> Float[Tensor, " member"]:
    """The squared maximum mean discrepancy between the arms, under an RBF kernel."""
    lengths = points.square().sum(-1, keepdim=True)
    kernel = torch.exp((2 * points @ points.mT - lengths - lengths.mT) / points.shape[-1])
    one, other = (arm / arm.sum(1, keepdim=True).clamp(min=1) for arm in (treated, 1 - treated))
    return torch.einsum("mi,mij,mj->m", one - other, kernel, one - other)


class Varying(Plain):
    """Varying coefficients: the location is c₀(x) + c(x)ᵀq."""

    def __init__(self, trunk: Trunk, n_query: int) -> None:
        super().__init__(trunk, "cauchy", n_outputs=2 + n_query)

    def outputs(self, x: Inputs, q: Inputs) -> Float[Tensor, "member 2 row"]:
        found = self.head(self.trunk(x))
        location = found[:, 0] + (found[:, 2:] * self.per_member(q.mT)).sum(1)
        return torch.stack([location, found[:, 1]], 1)


class Mixture(Plain):
    """Cauchy experts behind a softmax gate."""

    def __init__(self, trunk: Trunk, n_experts: int = 4) -> None:
        super().__init__(trunk, "cauchy", n_outputs=3 * n_experts)

    def experts(self, x: Inputs) -> tuple[Float[Tensor, "member expert row"], ...]:
        gate, location, raw = self.head(self.trunk(x)).chunk(3, 1)
        return gate.log_softmax(1), location, positive(raw, "cauchy")

    def losses(self, x: Inputs, q: Inputs, y: PerRow, widen: float = 0.0) -> PerRow:
        log_weight, location, scale = self.experts(x)
        each = nll("cauchy", y[:, None] - location, scale + widen)
        return -(log_weight - each).logsumexp(1)
