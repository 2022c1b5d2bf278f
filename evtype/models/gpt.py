"""The GPT: a Llama whose positions form a tree.

A context, its queries and their answer digits lie in one sequence. A token attends only to its
ancestors and is rotated by its depth, so each path equals a prompt of its own, while nothing is
padded and nothing is computed twice. What depends on the hardware is in `kernels`
and `float32`.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from jaxtyping import Complex, Float, Int
from torch import Tensor, nn

from evtype.formats.tree import Tree
from evtype.models import float32, kernels
from evtype.models.config import ModelConfig
from evtype.models.kernels import linear, norm, project
from evtype.training.layers import gated, rms_norm


class Geometry(NamedTuple):
    """For some positions of a tree: their rotary angles, and -inf at those that they cannot see."""

    cos: Float[Tensor, "pos head d_head"]
    sin: Float[Tensor, "pos head d_head"]
    mask: Float[Tensor, "pos all_pos"]

    def at(self, positions: slice | Tensor) -> Geometry:
        return Geometry(*(part[positions] for part in self))

    def turn(self) -> Complex[Tensor, "pos head pair"]:
        return torch.complex(self.cos.chunk(2, -1)[0], self.sin.chunk(2, -1)[0])


def frequencies(config: ModelConfig) -> Float[Tensor, " pair"]:
    return torch.pow(config.rotary_base, -torch.arange(0, config.d_head, 2) / config.d_head)


class Block(nn.Module):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        width, self.heads = config.width, config.heads
        self.q, self.k, self.v = (nn.Linear(width, width) for _ in range(3))
        self.out = nn.Linear(width, width, bias=False)
        self.gate, self.up = (nn.Linear(width, config.mlp_width, bias=False) for _ in range(2))
        self.down = nn.Linear(config.mlp_width, width, bias=False)
        self.rotary = kernels.Rotary(config.d_head)

    def forward(
        self,
        x: Float[Tensor, "batch pos d_model"],
        where: Geometry,
        keep: Int[Tensor, " kept"] | None = None,
        tokens: Int[Tensor, "batch pos"] | None = None,
    ) -> Float[Tensor, "batch kept d_model"]:
        """Positions outside `keep` give only their keys and values.

        With `tokens`, `x` is the table of embeddings. It is projected first and then looked up,
        since there are far fewer symbols than positions.
        """
        if float32.suits(x):
            x, z = self.attend_in_float32(x, where, keep, tokens)
        else:
            x, z = self.attend(x, where, keep)
        x = x + linear(z.flatten(2), self.out)
        hidden = gated(*project(norm(x), self.gate, self.up))  # batch kept mlp_width
        return x + linear(hidden, self.down)

    def attend(self, x: Tensor, where: Geometry, keep: Tensor | None) -> tuple[Tensor, Tensor]:
        """The kept positions' residual stream, and what each of their heads reads."""
        normed = norm(x)
        k, v = map(self.by_head, project(normed, self.k, self.v))  # batch pos head d_head
        k = self.rotary.turn(k, where.cos, where.sin).transpose(1, 2)
        v = v.transpose(1, 2)  # batch head pos d_head
        if keep is not None:
            x, normed, where = x[:, keep], normed[:, keep], where.at(keep)
        q = self.by_head(linear(normed, self.q)) * k.shape[-1] ** -0.5
        q = self.rotary.turn(q, where.cos, where.sin).transpose(1, 2)
        return x, kernels.attend(q, k, v, where.mask)  # batch kept head d_head

    def attend_in_float32(
        self, x: Tensor, where: Geometry, keep: Tensor | None, tokens: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        normed, turn, mask = norm(x), where.turn(), where.mask
        k = float32.Product.apply(normed, *float32.paired(self.k, self.heads))
        v, q_turn = linear(normed, self.v), turn * where.cos.shape[-1] ** -0.5
        if keep is not None:
            x, normed, q_turn, mask = x[:, keep], normed[:, keep], q_turn[keep], mask[keep]
        q = float32.Product.apply(normed, *float32.paired(self.q, self.heads))
        if tokens is not None:
            x, q, k, v = F.embedding(tokens, torch.cat([x, q, k, v], 1)).chunk(4, -1)
        return x, float32.Attention.apply(*map(self.by_head, (q, k, v)), q_turn, turn, mask)

    def by_head(self, x: Float[Tensor, "... d_model"]) -> Float[Tensor, "... head d_head"]:
        return x.unflatten(-1, (self.heads, -1))


class GPT(nn.Module):
    def __init__(self, config: ModelConfig, n_symbols: int) -> None:
        super().__init__()
        self.config = config
        self.embed = nn.Embedding(n_symbols, config.width)
        self.blocks = nn.ModuleList(Block(config) for _ in range(config.layers))
        self.head = nn.Linear(config.width, n_symbols, bias=False)

    def forward(
        self,
        tokens: Int[Tensor, "batch pos"],
        where: Geometry,
        answers: Int[Tensor, " answer"],
        run_block: Callable[..., Tensor] = Block.forward,
    ) -> Float[Tensor, "batch answer symbol"]:
        """Logits at the positions `answers`. `run_block` may be compiled."""
        blocks = list(self.blocks)
        if float32.suits(where.cos) and len(blocks) > 1:
            x = blocks.pop(0)(self.embed.weight, where, tokens=tokens)
        else:
            x = kernels.embed(tokens, self.embed, where.cos.dtype)
        for block in blocks:
            # The last block's output elsewhere is never read.
            x = run_block(block, x, where, keep=answers if block is self.blocks[-1] else None)
        return self.unembed(x)

    def unembed(self, x: Float[Tensor, "... d_model"]) -> Float[Tensor, "... symbol"]:
        return self.head(rms_norm(x)).float()

    def place(self, tree: Tree) -> tuple[Geometry, Int[Tensor, " answer"]]:
        """What `forward` needs of a tree, on the model's device and in its precision."""
        device, dtype = self.head.weight.device, self.head.weight.dtype
        if device.type != "meta" and torch.is_autocast_enabled(device.type):
            dtype = torch.get_autocast_dtype(device.type)
        each_pair = frequencies(self.config).repeat(self.config.heads, 2)
        angle = torch.tensor(tree.depth)[:, None, None] * each_pair
        parts = angle.cos(), angle.sin(), torch.where(torch.tensor(tree.sees), 0.0, -torch.inf)
        where = Geometry(*(part.to(device, dtype, non_blocking=True) for part in parts))
        return where, torch.tensor(tree.answer_positions).to(device, non_blocking=True)

    def block(self, layer: int) -> Block:
        block = self.blocks[layer]
        assert isinstance(block, Block)
        return block
