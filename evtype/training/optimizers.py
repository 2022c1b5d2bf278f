"""Muon for the hidden matrices, AdamW for the rest.

Neither is a `torch.optim.Optimizer`: making one imports the compiler, which doubles start-up.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Protocol

import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.optim.adam import adam

from evtype.training.config import TrainingConfig

NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)
BETAS = (0.9, 0.95)


class Optimizer(Protocol):
    # All that it remembers, changed in place.
    state: dict[str, Tensor]

    def step(self, rate_factor: float) -> None:
        """Use the parameters' gradients, and clear them."""


class Adam:
    """torch's fused AdamW. A group is some parameters, their peak rate and their weight decay."""

    def __init__(
        self, groups: Sequence[tuple[Sequence[Tensor], float, float]], betas: tuple[float, float]
    ) -> None:
        self.groups, self.betas = groups, betas
        self.kept = {
            p: {
                "exp_avg": torch.zeros_like(p),
                "exp_avg_sq": torch.zeros_like(p),
                "step": p.new_zeros(()),
            }
            for parameters, _, _ in groups
            for p in parameters
        }
        self.state = {
            f"{index}/{name}": tensor
            for index, own in enumerate(self.kept.values())
            for name, tensor in own.items()
        }

    @torch.no_grad()
    def step(self, rate_factor: float) -> None:
        for parameters, rate, weight_decay in self.groups:
            adam(
                params=list(parameters),
                grads=_take_gradients(parameters),
                exp_avgs=[self.kept[p]["exp_avg"] for p in parameters],
                exp_avg_sqs=[self.kept[p]["exp_avg_sq"] for p in parameters],
                max_exp_avg_sqs=[],
                state_steps=[self.kept[p]["step"] for p in parameters],
                lr=rate * rate_factor,
                weight_decay=weight_decay,
                decoupled_weight_decay=True,
                beta1=self.betas[0],
                beta2=self.betas[1],
                eps=1e-8,
                fused=True,
                amsgrad=False,
                maximize=False,
            )


def _take_gradients(parameters: Sequence[Tensor]) -> list[Tensor]:
    gradients = [torch.zeros_like(p) if p.grad is None else p.grad for p in parameters]
    for parameter in parameters:
        parameter.grad = None
    return gradients


def orthogonalise(x: Float[Tensor, "matrix short long"]) -> Float[Tensor, "matrix short long"]:
    a, b, c = NEWTON_SCHULZ
    x = x / x.norm(dim=(1, 2), keepdim=True).clamp(min=1e-7)
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x


class StackedMuon:
    """The update of `torch.optim.Muon`, with many matrices in each product.

    Matrices with the same short side are laid wide and padded with zeros to make one stack.
    """

    def __init__(
        self,
        matrices: Iterable[Tensor],
        rate: float,
        weight_decay: float,
        momentum: float,
        dtype: torch.dtype,
    ) -> None:
        by_side = defaultdict(list)
        for matrix in matrices:
            by_side[min(matrix.shape)].append(matrix)
        self.rate, self.weight_decay, self.momentum = rate, weight_decay, momentum
        self.dtype, self.groups = dtype, list(by_side.values())
        self.by_length = [_by_length(group) for group in self.groups]
        self.state: dict[str, Tensor] = {}
        first = 0  # A stack's momentum is kept under the number of its first matrix.
        for short, group in by_side.items():
            long = max(max(matrix.shape) for matrix in group)
            self.state[f"{first}/momentum"] = group[0].new_zeros(len(group), short, long)
            first += len(group)

    @torch.no_grad()
    def step(self, rate_factor: float) -> None:
        rate, momentum = self.rate * rate_factor, self.momentum
        stacks = zip(self.groups, self.by_length, self.state.values(), strict=True)
        for matrices, by_length, velocity in stacks:
            gradient = torch.zeros_like(velocity)
            torch._foreach_copy_(_within(gradient, matrices), _take_gradients(matrices))
            nesterov = gradient.lerp_(velocity.lerp_(gradient, 1 - momentum), momentum)
            for alike, long in by_length:
                unpadded = nesterov[..., :long]
                unpadded[alike] = orthogonalise(unpadded[alike].to(self.dtype)).float()
            updates = _within(nesterov, matrices)
            scales = [max(1, rows / columns) ** 0.5 for rows, columns in map(Tensor.size, matrices)]
            torch._foreach_mul_(updates, [-rate * scale for scale in scales])
            torch._foreach_mul_(matrices, 1 - rate * self.weight_decay)
            torch._foreach_add_(matrices, updates)


def _by_length(matrices: list[Tensor]) -> list[tuple[Tensor, int]]:
    """For each length of the long side, the places in the stack of the matrices that have it."""
    lengths = torch.tensor([max(matrix.shape) for matrix in matrices])
    places = torch.arange(len(matrices))
    return [(places[lengths == n].to(matrices[0].device), n) for n in lengths.unique().tolist()]


def _within(stack: Float[Tensor, "matrix short long"], matrices: list[Tensor]) -> list[Tensor]:
    """A view of each matrix's place in the stack, in that matrix's own shape."""
    places = [place[:, : max(matrix.shape)] for place, matrix in zip(stack, matrices, strict=True)]
    return [p if p.shape == m.shape else p.T for p, m in zip(places, matrices, strict=True)]


def make_optimizers(
    model: nn.Module, hidden: nn.Module, config: TrainingConfig, dtype: torch.dtype
) -> list[Optimizer]:
    """`hidden` is the part of `model` between its embeddings and its head."""
    matrices = [p for p in hidden.parameters() if p.ndim == 2]
    embeddings = [m.weight for m in model.modules() if isinstance(m, nn.Embedding)]
    taken = {*matrices, *embeddings}
    groups: list[tuple[Sequence[Tensor], float, float]] = [
        (embeddings, config.rate * config.embedding_rate_factor, 0.0),
        ([p for p in model.parameters() if p not in taken], config.rate, 0.0),
    ]
    if config.optimizer == "adamw":
        return [Adam([*groups, (matrices, config.rate, config.weight_decay)], BETAS)]
    muon = StackedMuon(matrices, config.rate, config.weight_decay, config.momentum, dtype)
    return [muon, Adam(groups, BETAS)]
