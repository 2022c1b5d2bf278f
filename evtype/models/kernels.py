"""The GPT's operations whose fastest form depends on the device, the precision or the compiler."""

from collections.abc import Sequence
from itertools import pairwise

import torch
import torch.nn.functional as F
from jaxtyping import Float, Int
from torch import Tensor, nn

from evtype.models import float32
from evtype.training.layers import rms_norm

TILE = 64


def norm(x: Float[Tensor, "... d_model"]) -> Float[Tensor, "... d_model"]:
    return float32.Norm.apply(x) if float32.suits(x) else rms_norm(x)


def linear(x: Float[Tensor, "... d_in"], layer: nn.Linear) -> Float[Tensor, "... d_out"]:
    product = float32.Product.apply if float32.suits(x) else F.linear
    return product(x, layer.weight, layer.bias)


def embed(tokens: Int[Tensor, "batch pos"], table: nn.Embedding, dtype: torch.dtype) -> Tensor:
    """A compiled lookup sums its gradient in no fixed order, which would spoil exact resuming."""
    if not torch.compiler.is_compiling():
        return table(tokens).to(dtype)
    symbols = torch.arange(table.num_embeddings, device=tokens.device)
    return (tokens[..., None] == symbols).to(dtype) @ table.weight


def project(x: Float[Tensor, "... d_model"], *layers: nn.Linear) -> Sequence[Tensor]:
    """Narrow layers, when compiled, are faster as one product. Otherwise joining costs more."""
    if not torch.compiler.is_compiling() or x.shape[-1] > 128:
        return [linear(x, layer) for layer in layers]
    bias = None if layers[0].bias is None else torch.cat([layer.bias for layer in layers])
    return F.linear(x, torch.cat([layer.weight for layer in layers]), bias).chunk(len(layers), -1)


class Rotary(nn.Module):
    quarter_turn: Float[Tensor, "d_head d_head"]

    def __init__(self, d_head: int) -> None:
        super().__init__()
        quarter_turn = torch.kron(torch.tensor([[0.0, 1.0], [-1.0, 0.0]]), torch.eye(d_head // 2))
        self.register_buffer("quarter_turn", quarter_turn, persistent=False)

    def turn(self, x: Float[Tensor, "... d_head"], cos: Tensor, sin: Tensor) -> Tensor:
        # Sends each pair (a, b) to (-b, a). Uncompiled, a product beats slicing such short vectors.
        if torch.compiler.is_compiling():
            a, b = x.chunk(2, -1)
            return torch.addcmul(x * cos, torch.cat([-b, a], -1), sin)
        turned = x @ self.quarter_turn
        return torch.addcmul(x * cos, turned, sin)


def attend(
    q: Float[Tensor, "batch head pos d_head"],
    k: Float[Tensor, "batch head key d_head"],
    v: Float[Tensor, "batch head key d_head"],
    mask: Float[Tensor, "pos key"],
) -> Float[Tensor, "batch pos head d_head"]:
    """softmax(q kᵀ + mask) v, where `q` is scaled already."""
    n_readers, n_keys = mask.shape
    # Tiles skip most of the masked half. An uncompiled backward pass would cost what that saves.
    if torch.compiler.is_compiling() and q.is_cpu and n_readers == n_keys > 2 * TILE:
        spans = pairwise([*range(0, n_readers - TILE // 2, TILE), n_readers])
        tiles = [attend(q[:, :, a:b], k[:, :, :b], v[:, :, :b], mask[a:b, :b]) for a, b in spans]
        return torch.cat(tiles, 1)
    # In bfloat16 on a CPU, the fused kernel is several times slower.
    if q.dtype == torch.float32 or not q.is_cpu:
        return F.scaled_dot_product_attention(q, k, v, mask, scale=1).transpose(1, 2)
    return ((q @ k.mT).add_(mask).softmax(-1) @ v).transpose(1, 2)
