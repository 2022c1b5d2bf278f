"""The GPT's operations in float32 on a CPU, where most laptops train and every laptop scores.

There the time goes on arithmetic and on passes over memory, so each operation has a backward pass
of its own that does less of both than autograd's. The results are those of the plain formulas.
"""

from itertools import pairwise
from typing import Any

import torch
from jaxtyping import Complex, Float
from torch import Tensor, nn

from evtype.training.layers import NORM_EPSILON, frozen_linear

# Positions attend in groups, so that most of the masked half is never computed. A backward pass
# adds a cost for each group, and so does better with fewer.
TILE, TILE_IN_TRAINING = 16, 32

Heads = Float[Tensor, "batch pos head d_head"]


def suits(x: Tensor) -> bool:
    return x.is_cpu and x.dtype == torch.float32 and not torch.compiler.is_compiling()


class Product(torch.autograd.Function):
    """`F.linear`, through oneDNN wherever that needs no copy to transpose a factor."""

    @staticmethod
    def forward(context: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        context.save_for_backward(x, weight)
        context.has_bias = bias is not None
        return frozen_linear(x, weight, bias)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor, Tensor | None]:
        x, weight = context.saved_tensors
        rows = gradient.flatten(0, -2)
        of_bias = rows.sum(0) if context.has_bias else None
        return frozen_linear(gradient, weight.T), rows.T @ x.flatten(0, -2), of_bias


class Norm(torch.autograd.Function):
    """`rms_norm`."""

    @staticmethod
    def forward(context: Any, x: Float[Tensor, "... width"]) -> Tensor:
        length = torch.linalg.vector_norm(x, dim=-1, keepdim=True)
        scale = (length.square_() / x.shape[-1]).add_(NORM_EPSILON).rsqrt_()
        context.save_for_backward(normed := x * scale, scale)
        return normed

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        normed, scale = context.saved_tensors
        along = (gradient * normed).mean(-1, keepdim=True)
        return torch.addcmul(gradient, normed, along, value=-1).mul_(scale)


def paired(layer: nn.Linear, heads: int) -> tuple[Tensor, Tensor]:
    """A weight and a bias whose outputs are reordered so that each rotary pair is adjacent.

    A pair is then a complex number, and turning it is one product. Queries and keys get the same
    order, which leaves their dot products as they were.
    """
    weight, bias = (
        each.unflatten(0, (heads, 2, -1)).transpose(1, 2).flatten(0, 2)
        for each in (layer.weight, layer.bias)
    )
    return weight, bias


def _turned(x: Tensor, turn: Complex[Tensor, "... pair"]) -> Tensor:
    """The result is contiguous, so that turning and transposing take one pass."""
    out = x.new_empty(x.shape)
    torch.mul(x.view(torch.complex64), turn, out=out.view(torch.complex64))
    return out


def _tiles(mask: Float[Tensor, "reader pos"], size: int) -> list[tuple[slice, int]]:
    """Groups of readers, each with the end of the keys that any of them sees."""
    ends = ((mask == 0) * torch.arange(1, mask.shape[1] + 1)).amax(1).tolist()
    edges = [*range(0, max(len(ends) - size // 2, 1), size), len(ends)]
    return [(slice(a, b), max(ends[a:b])) for a, b in pairwise(edges)]


class Attention(torch.autograd.Function):
    """softmax(q kᵀ + mask) v, after `paired` queries and keys are multiplied by their turns."""

    @staticmethod
    def forward(
        context: Any,
        q: Heads,
        k: Heads,
        v: Heads,
        q_turn: Complex[Tensor, "reader head pair"],
        k_turn: Complex[Tensor, "pos head pair"],
        mask: Float[Tensor, "reader pos"],
    ) -> Heads:
        z = torch.empty_like(q)
        q = _turned(q.transpose(1, 2), q_turn.transpose(0, 1)).flatten(0, 1)
        k = _turned(k.transpose(1, 2), k_turn.transpose(0, 1)).flatten(0, 1)
        v = v.transpose(1, 2).flatten(0, 1)  # batch·head pos d_head
        trains = any(context.needs_input_grad)
        tiles = _tiles(mask, max(TILE_IN_TRAINING if trains else TILE, q.shape[-1]))
        patterns = []
        for rows, end in tiles:
            pattern = (q[:, rows] @ k[:, :end].mT).add_(mask[rows, :end]).softmax(-1)
            z[:, rows] = (pattern @ v[:, :end]).unflatten(0, (len(z), -1)).transpose(1, 2)
            if trains:
                patterns.append(pattern)
        context.tiles = tiles
        context.save_for_backward(q, k, v, q_turn, k_turn, *patterns)
        return z

    @staticmethod
    def backward(context: Any, gradient: Heads) -> tuple[Tensor | None, ...]:
        q, k, v, q_turn, k_turn, *patterns = context.saved_tensors
        of_z = gradient.transpose(1, 2).flatten(0, 1)
        of_q, of_k, of_v = torch.empty_like(q), torch.zeros_like(k), torch.zeros_like(v)
        for (rows, end), pattern in zip(context.tiles, patterns, strict=True):
            of_v[:, :end] += pattern.mT @ of_z[:, rows]
            of_pattern = of_z[:, rows] @ v[:, :end].mT
            of_scores = torch._softmax_backward_data(of_pattern, pattern, -1, pattern.dtype)
            of_q[:, rows] = of_scores @ k[:, :end]
            of_k[:, :end] += of_scores.mT @ q[:, rows]
        of_q, of_k, of_v = (
            each.unflatten(0, (len(gradient), -1)).transpose(1, 2) for each in (of_q, of_k, of_v)
        )
        return _turned(of_q, q_turn.conj()), _turned(of_k, k_turn.conj()), of_v, None, None, None
