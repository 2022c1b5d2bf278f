"""Muon for the hidden matrices, AdamW for the rest."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.optim import AdamW, Optimizer

from evtype.training.config import TrainingConfig

NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)


def orthogonalise(x: Float[Tensor, "matrix short long"]) -> Float[Tensor, "matrix short long"]:
    a, b, c = NEWTON_SCHULZ
    x = x / x.norm(dim=(1, 2), keepdim=True).clamp(min=1e-7)
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x


class StackedMuon(Optimizer):
    """The update of `torch.optim.Muon`, with many matrices in each product.

    Matrices with the same short side are laid wide and padded with zeros, which changes no result.
    """

    def __init__(
        self,
        matrices: Iterable[Tensor],
        lr: float,
        weight_decay: float,
        momentum: float,
        dtype: torch.dtype,
    ) -> None:
        by_side = defaultdict(list)
        for matrix in matrices:
            by_side[min(matrix.shape)].append(matrix)
        defaults = {"lr": lr, "weight_decay": weight_decay, "momentum": momentum}
        super().__init__([{"params": group} for group in by_side.values()], defaults)
        self.dtype = dtype

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            matrices, momentum, rate = group["params"], group["momentum"], group["lr"]
            short, long = min(matrices[0].shape), max(max(matrix.shape) for matrix in matrices)
            gradient = matrices[0].new_zeros(len(matrices), short, long)
            torch._foreach_copy_(_within(gradient, matrices), [matrix.grad for matrix in matrices])
            # The whole stack's momentum is kept under its first matrix.
            state = self.state[matrices[0]]
            if not state:
                state["momentum"] = torch.zeros_like(gradient)
            nesterov = gradient.lerp_(state["momentum"].lerp_(gradient, 1 - momentum), momentum)
            updates = _within(orthogonalise(nesterov.to(self.dtype)).float(), matrices)
            scales = [max(1, rows / columns) ** 0.5 for rows, columns in map(Tensor.size, matrices)]
            torch._foreach_mul_(updates, [-rate * scale for scale in scales])
            torch._foreach_mul_(matrices, 1 - rate * group["weight_decay"])
            torch._foreach_add_(matrices, updates)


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
    groups: list[dict[str, Any]] = [
        {"params": embeddings, "lr": config.rate * config.embedding_rate_factor},
        {"params": [p for p in model.parameters() if p not in taken]},
    ]
    optimizers: list[Optimizer] = []
    if config.optimizer == "muon":
        optimizers = [
            StackedMuon(matrices, config.rate, config.weight_decay, config.momentum, dtype)
        ]
    else:
        groups.append({"params": matrices, "weight_decay": config.weight_decay})
    optimizers.append(AdamW(groups, config.rate, betas=(0.9, 0.95), weight_decay=0, fused=True))
    for optimizer in optimizers:
        for group in optimizer.param_groups:
            group["peak_lr"] = group["lr"]
    return optimizers
