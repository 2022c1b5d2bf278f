"""The one transformer: a Llama whose rows form a tree.

A context, its queries and their answer digits lie in one sequence. A row attends only to its
ancestors and takes its depth as its position, so each path equals a prompt of its own, while
nothing is padded and nothing is computed twice.
"""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import NamedTuple

import torch
import torch.nn.functional as F
from jaxtyping import Float, Int
from torch import Tensor, nn

from evtype.lm.config import ModelConfig
from evtype.lm.prompts import Tree
from evtype.lm.tokenizer import SYMBOLS
from evtype.training.products import linear

NORM_EPSILON = 1e-6
TILE = 64

# Gets a hook's name and its activation, "batch pos d_model" or "batch pos head feature".
# The model goes on with what it returns.
Tap = Callable[[str, Tensor], Tensor]


def no_tap(hook: str, activation: Tensor) -> Tensor:
    return activation


class KeysValues(NamedTuple):
    keys: Float[Tensor, "batch head pos d_head"]
    values: Float[Tensor, "batch head pos d_head"]


class Geometry(NamedTuple):
    """For some rows of a tree: their rotary angles, and -inf at the rows that they cannot see."""

    cos: Float[Tensor, "pos head d_head"]
    sin: Float[Tensor, "pos head d_head"]
    mask: Float[Tensor, "pos all_pos"]

    def at(self, rows: slice | Tensor) -> "Geometry":
        return Geometry(*(part[rows] for part in self))


def frequencies(config: ModelConfig) -> Float[Tensor, " pair"]:
    return torch.pow(config.rotary_base, -torch.arange(0, config.d_head, 2) / config.d_head)


def geometry(config: ModelConfig, tree: Tree, like: Tensor) -> Geometry:
    angle = torch.tensor(tree.position)[:, None, None] * frequencies(config).repeat(config.heads, 2)
    mask = torch.where(torch.tensor(tree.sees), 0.0, -torch.inf)
    return Geometry(*(t.to(like, non_blocking=True) for t in (angle.cos(), angle.sin(), mask)))


def norm(x: Float[Tensor, "... d_model"]) -> Float[Tensor, "... d_model"]:
    # On a CPU, F.rms_norm copies bfloat16 to float32 and back, which costs a twentieth of a step.
    return x * torch.rsqrt((x * x).mean(-1, keepdim=True) + NORM_EPSILON)


def project(x: Float[Tensor, "... d_model"], *layers: nn.Linear) -> Sequence[Tensor]:
    """Narrow layers, when compiled, are faster as one product. Otherwise joining costs more."""
    if not torch.compiler.is_compiling() or x.shape[-1] > 128:
        return [linear(x, layer) for layer in layers]
    bias = None if layers[0].bias is None else torch.cat([layer.bias for layer in layers])
    return F.linear(x, torch.cat([layer.weight for layer in layers]), bias).chunk(len(layers), -1)


def attend(
    q: Float[Tensor, "batch head pos d_head"],
    seen: KeysValues,
    mask: Float[Tensor, "pos all_pos"],
    tap: Tap,
) -> Float[Tensor, "batch pos head d_head"]:
    """`q` is scaled already."""
    n_rows, n_keys = mask.shape
    # Tiles skip most of the masked half. An uncompiled backward pass would cost what that saves.
    tiles_pay = torch.compiler.is_compiling() or (tap is no_tap and not torch.is_grad_enabled())
    if tiles_pay and q.is_cpu and n_rows == n_keys > 2 * TILE:
        ends = [*range(TILE, n_rows - TILE // 2, TILE), n_rows]
        tiles = [
            attend(q[:, :, a:b], KeysValues(*(s[:, :, :b] for s in seen)), mask[a:b, :b], tap)
            for a, b in pairwise([0, *ends])
        ]
        return torch.cat(tiles, 1)
    # The fused kernel shows no pattern, and in bfloat16 on a CPU it is several times slower.
    if tap is no_tap and (q.dtype == torch.float32 or not q.is_cpu):
        return F.scaled_dot_product_attention(q, *seen, mask, scale=1).transpose(1, 2)
    scores = tap("attn_scores", (q @ seen.keys.mT).add_(mask).transpose(1, 2)).transpose(1, 2)
    pattern = tap("pattern", scores.softmax(-1).transpose(1, 2)).transpose(1, 2)
    return (pattern @ seen.values).transpose(1, 2)


class Block(nn.Module):
    quarter_turn: Float[Tensor, "d_head d_head"]

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        width, half = config.width, config.d_head // 2
        self.heads = config.heads
        self.q, self.k, self.v = (nn.Linear(width, width) for _ in range(3))
        self.out = nn.Linear(width, width, bias=False)
        self.gate, self.up = (nn.Linear(width, config.mlp_width, bias=False) for _ in range(2))
        self.down = nn.Linear(config.mlp_width, width, bias=False)
        quarter_turn = torch.kron(torch.tensor([[0.0, 1.0], [-1.0, 0.0]]), torch.eye(half))
        self.register_buffer("quarter_turn", quarter_turn, persistent=False)

    def forward(
        self,
        x: Float[Tensor, "batch pos d_model"],
        where: Geometry,
        past: KeysValues | None = None,
        keep: Int[Tensor, " kept"] | None = None,
        tap: Tap = no_tap,
    ) -> tuple[Float[Tensor, "batch kept d_model"], KeysValues]:
        """Run the rows that follow `past`. Rows outside `keep` give only their keys and values."""
        x = tap("resid_pre", x)
        normed = norm(x)
        k, v = map(self.by_head, project(normed, self.k, self.v))
        keys, values = self.rotate(tap("k", k), where), tap("v", v).transpose(1, 2)
        if past is not None:
            keys, values = torch.cat([past.keys, keys], 2), torch.cat([past.values, values], 2)
        if keep is not None:
            x, normed, where = x[:, keep], normed[:, keep], where.at(keep)
        q = self.rotate(
            tap("q", self.by_head(linear(normed, self.q))) * keys.shape[-1] ** -0.5, where
        )
        seen = KeysValues(keys, values)
        return self.write(x, attend(q, seen, where.mask, tap), tap), seen

    def write(
        self,
        x: Float[Tensor, "batch pos d_model"],
        z: Float[Tensor, "batch pos head d_head"],
        tap: Tap = no_tap,
    ) -> Float[Tensor, "batch pos d_model"]:
        """The second half of the block, in which rows no longer meet."""
        x = tap("resid_mid", x + tap("attn_out", linear(tap("z", z).flatten(2), self.out)))
        gate, up = project(norm(x), self.gate, self.up)
        return tap("resid_post", x + tap("mlp_out", linear(F.silu(gate) * up, self.down)))

    def by_head(
        self, x: Float[Tensor, "batch pos d_model"]
    ) -> Float[Tensor, "batch pos head d_head"]:
        return x.unflatten(-1, (self.heads, -1))

    def rotate(
        self, x: Float[Tensor, "batch pos head d_head"], where: Geometry
    ) -> Float[Tensor, "batch head pos d_head"]:
        # Sends each pair (a, b) to (-b, a). Uncompiled, a product beats slicing such short rows.
        if torch.compiler.is_compiling():
            a, b = x.chunk(2, -1)
            turned = torch.cat([-b, a], -1)
        else:
            turned = x @ self.quarter_turn
        return torch.addcmul(x * where.cos, turned, where.sin).transpose(1, 2)


# `GPT.run` itself, or that compiled, or that with a tap on each block.
Run = Callable[..., Tensor]


class GPT(nn.Module):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.config = config
        self.embed = nn.Embedding(len(SYMBOLS), config.width)
        self.blocks = nn.ModuleList(Block(config) for _ in range(config.layers))
        self.head = nn.Linear(config.width, len(SYMBOLS), bias=False)

    def block(self, layer: int) -> Block:
        block = self.blocks[layer]
        assert isinstance(block, Block)
        return block

    def forward(
        self, tokens: Int[Tensor, "batch pos"], tree: Tree, run: Run | None = None
    ) -> Float[Tensor, "batch answer symbol"]:
        """Logits at the rows that predict an answer's digits."""
        like = self.embed.weight[:0]
        if not like.is_meta and torch.is_autocast_enabled(like.device.type):
            like = like.to(torch.get_autocast_dtype(like.device.type))
        answer_rows = torch.tensor(tree.answer_rows).to(like.device, non_blocking=True)
        return (run or GPT.run)(self, tokens, geometry(self.config, tree, like), answer_rows)

    def run(
        self,
        tokens: Int[Tensor, "batch pos"],
        where: Geometry,
        answer_rows: Int[Tensor, " answer"],
        run_block: Callable[..., tuple[Tensor, KeysValues]] = Block.forward,
    ) -> Float[Tensor, "batch answer symbol"]:
        if torch.compiler.is_compiling():
            # A compiled lookup sums its gradient in no fixed order, which would spoil exact resume.
            symbols = torch.arange(len(SYMBOLS), device=tokens.device)
            x = (tokens[..., None] == symbols).to(where.cos.dtype) @ self.embed.weight
        else:
            x = self.embed(tokens).to(where.cos.dtype)
        for block in self.blocks:
            # The last block's output elsewhere is never read.
            keep = answer_rows if block is self.blocks[-1] else None
            x, _ = run_block(block, x, where, keep=keep)
        return self.unembed(x)

    def unembed(self, x: Float[Tensor, "... d_model"]) -> Float[Tensor, "... symbol"]:
        logits: Tensor = self.head(norm(x))
        return logits.float()
