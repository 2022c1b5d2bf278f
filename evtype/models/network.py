"""A transformer as a stack of layers that can be tapped, and restarted at any layer and position.

Our GPT and Hugging Face's models are both taken apart into this form. The parts are the models'
own norms, projections and MLPs. Only the wiring between them, which they share, is written here.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float, Int
from torch import Tensor, nn

from evtype.formats.tree import Tree
from evtype.models.gpt import GPT, Block, Geometry, frequencies
from evtype.training.layers import frozen_linear, gated, rms_norm

Map = Callable[[Tensor], Tensor]
# By hook: a function that is shown the activation, "batch pos d_model" or "batch pos head feature".
# The layer goes on with what it returns.
Taps = Mapping[str, Map]
NO_TAPS: Taps = {}
QKV = tuple[Tensor, Tensor, Tensor]  # Each is "batch pos head d_head".
# Numbers in a batch's largest activation: a CPU is fastest while they stay in its cache.
CHUNK_SIZE = {"cpu": 2**20, "cuda": 2**27}
TILE = 32


def unchanged(x: Tensor) -> Tensor:
    return x


class KeysValues(NamedTuple):
    keys: Float[Tensor, "batch head pos d_head"]
    values: Float[Tensor, "batch head pos d_head"]


class Shape(NamedTuple):
    layers: int
    heads: int
    d_head: int
    width: int
    mlp_width: int
    context: int
    is_parallel: bool = False  # Whether the MLP reads a layer's input, beside the attention.


@dataclass(frozen=True)
class Layer:
    shape: Shape
    norm: Map
    # Affine. It gives queries only at the positions kept, and may give fewer keys and values.
    project: Callable[[Tensor, Tensor | None], QKV]
    out: nn.Linear
    neurons: Map  # From the stream, through the MLP's norm, to its hidden units.
    down: Map
    scale: float
    quarter_turn: Float[Tensor, "d_head d_head"] | None  # None without rotary positions.
    head_norms: Taps = field(default_factory=dict)
    out_norm: Map | None = None
    softcap: float | None = None

    def forward(
        self,
        x: Float[Tensor, "batch pos d_model"],
        where: Geometry,
        past: KeysValues | None = None,
        keep: Int[Tensor, " kept"] | None = None,
        taps: Taps = NO_TAPS,
    ) -> tuple[Float[Tensor, "batch kept d_model"], KeysValues]:
        """Run the positions after `past`. Those outside `keep` give only their keys and values."""
        x = taps.get("resid_pre", unchanged)(x)
        z, own = self.attend(self.project(self.norm(x), keep), where, past, keep, taps)
        return self.write(x if keep is None else x[:, keep], z, taps), own

    def attend(
        self,
        projected: QKV,
        where: Geometry,
        past: KeysValues | None = None,
        keep: Int[Tensor, " kept"] | None = None,
        taps: Taps = NO_TAPS,
    ) -> tuple[Float[Tensor, "batch kept head d_head"], KeysValues]:
        """The batch may hold several variants of the contexts in `past`, one after another."""
        readers, found = where if keep is None else where.at(keep), {}
        for hook in "kvq":
            x = self.head_norms.get(hook, unchanged)(projected["qkv".index(hook)])
            x = taps[hook](self.for_each_head(x, 2)) if hook in taps else x
            if hook != "v" and self.quarter_turn is not None:
                cos, sin, _ = readers if hook == "q" else where
                x = (x @ self.quarter_turn).mul_(sin).addcmul_(x, cos)
            found[hook] = x.transpose(1, 2)
        q, own = found["q"], KeysValues(found["k"], found["v"])
        k, v = own if past is None else map(self._after, past, own, strict=True)
        if not (self.softcap or "pattern" in taps or "attn_scores" in taps):
            if k.shape != v.shape:
                k, v = self.for_each_head(k), self.for_each_head(v)
            return self._fused_attention(q, k, v, readers.mask, in_order=keep is None), own
        scores = (q * self.scale) @ self.for_each_head(k).mT
        if self.softcap:
            scores = (scores / self.softcap).tanh() * self.softcap
        scores = taps.get("attn_scores", unchanged)(scores.add_(readers.mask).transpose(1, 2))
        pattern = scores.transpose(1, 2).softmax(-1).transpose(1, 2)
        pattern = taps.get("pattern", unchanged)(pattern).transpose(1, 2)
        return (pattern @ self.for_each_head(v)).transpose(1, 2), own

    def _fused_attention(
        self, q: Tensor, k: Tensor, v: Tensor, mask: Tensor, in_order: bool
    ) -> Tensor:
        # A position sees none after it, so on a CPU tiles skip most of the masked half. They end
        # where the keys seen are a multiple of TILE, which fills the vector registers.
        n_readers, n_past = len(mask), mask.shape[1] - len(mask)
        ends = range(TILE - n_past % TILE, n_readers - TILE // 2, TILE)
        is_tiled = in_order and q.is_cpu and n_readers >= 2 * TILE
        attend = partial(F.scaled_dot_product_attention, scale=self.scale, enable_gqa=True)
        tiles = []
        for a, b in pairwise([0, *(ends if is_tiled else ()), n_readers]):
            seen = slice(n_past + b)
            tiles.append(
                attend(q[:, :, a:b], k[:, :, seen], v[:, :, seen], mask[a:b, seen]).transpose(1, 2)
            )
        return torch.cat(tiles, 1) if is_tiled else tiles[0]

    def write(
        self,
        x: Float[Tensor, "batch pos d_model"],
        z: Float[Tensor, "batch pos head d_head"],
        taps: Taps = NO_TAPS,
    ) -> Float[Tensor, "batch pos d_model"]:
        """The second half of the layer, in which positions no longer meet."""

        def tap(hook: str, activation: Tensor) -> Tensor:
            return taps.get(hook, unchanged)(activation)

        added = (self.out_norm or unchanged)(_apply(self.out, tap("z", z).flatten(2)))
        middle = tap("resid_mid", x + tap("attn_out", added))
        hidden = tap(
            "neurons", self.neurons(tap("mlp_in", x if self.shape.is_parallel else middle))
        )
        return tap("resid_post", middle + tap("mlp_out", self.down(hidden)))

    def read(self, hook: str, x: Float[Tensor, "batch pos d_model"]) -> Tensor:
        """The q, k or v that each head takes from this stream."""
        projected = self.project(self.norm(x), None)["qkv".index(hook)]
        return self.for_each_head(self.head_norms.get(hook, unchanged)(projected), 2)

    def swap(
        self, z: Tensor, other: Tensor, heads: Bool[Tensor, "batch pos #head 1"]
    ) -> Float[Tensor, "batch pos d_model"]:
        """How the stream changes if these heads write what they do in another run."""

        def written(x: Tensor) -> Tensor:
            return frozen_linear((x * heads).flatten(2), self.out.weight)

        if self.out_norm is None:
            return written(other - z)
        return written(other) * self.gain(other) - written(z) * self.gain(z)

    def gain(self, z: Float[Tensor, "batch pos head d_head"]) -> Tensor | float:
        """By how much a norm after the attention scales each feature of every head's output."""
        if self.out_norm is None:
            return 1.0
        total = _apply(self.out, z.flatten(2))
        return (self.out_norm(total) / total).nan_to_num(0.0)

    def for_each_head(self, x: Tensor, axis: int = 1) -> Tensor:
        """Where heads share keys or values, give each its own copy."""
        copies = self.shape.heads // x.shape[axis]
        return x if copies == 1 else x.repeat_interleave(copies, axis)

    def _after(self, past: Tensor, own: Tensor) -> Tensor:
        if past.shape[1] != own.shape[1]:
            past, own = self.for_each_head(past), self.for_each_head(own)
        own = torch.unflatten(own, 0, (-1, len(past)))
        return torch.cat([past.expand(len(own), *past.shape), own], 3).flatten(0, 1)


@dataclass(frozen=True)
class Network:
    layers: Sequence[Layer]
    embed: Callable[[Int[Tensor, "batch pos"], Tree], Float[Tensor, "batch pos d_model"]]
    place: Callable[[Tree], Sequence[Geometry]]  # For each layer.
    final_norm: Map
    head: nn.Linear
    weights: Sequence[Tensor] = field(repr=False)
    softcap: float | None = None
    # Only our own GPT can be run on prompts whose tokens move; see `patching.alignment`.
    frequencies: Float[Tensor, " pair"] | None = None

    @property
    def shape(self) -> Shape:
        return self.layers[0].shape

    @property
    def device(self) -> torch.device:
        return self.head.weight.device

    def unembed(
        self,
        x: Float[Tensor, "... context answer d_model"],
        symbols: Int[Tensor, "context symbol"] | None = None,
    ) -> Float[Tensor, "... context answer symbol"]:
        """The logits of every symbol, or only of each context's own few."""
        if symbols is None:
            logits = _apply(self.head, self.final_norm(x)).float()
        else:
            logits = self.final_norm(x).float() @ self.head.weight[symbols].float().mT
            logits = logits if self.head.bias is None else logits + self.head.bias[symbols][:, None]
        return (logits / self.softcap).tanh() * self.softcap if self.softcap else logits

    def tokens_per_batch(self, n_positions: int) -> int:
        largest = max(self.shape.heads * n_positions, self.shape.mlp_width)
        # With fewer tokens than its width, a wide model mostly waits for its weights.
        return max(CHUNK_SIZE.get(self.device.type, CHUNK_SIZE["cpu"]) // largest, self.shape.width)

    def chunks(self, n_contexts: int, n_positions: int) -> list[slice]:
        size = max(1, self.tokens_per_batch(n_positions) // n_positions)
        return [slice(start, start + size) for start in range(0, n_contexts, size)]


def _apply(layer: nn.Linear, x: Tensor) -> Tensor:
    return frozen_linear(x, layer.weight, layer.bias)


def gpt_network(model: GPT) -> Network:
    config = model.config
    shape = Shape(*(getattr(config, name) for name in Shape._fields[:-1]))

    def layer(block: Block) -> Layer:
        def project(normed: Tensor, keep: Tensor | None) -> QKV:
            q = block.by_head(_apply(block.q, normed if keep is None else normed[:, keep]))
            return q, block.by_head(_apply(block.k, normed)), block.by_head(_apply(block.v, normed))

        def neurons(x: Tensor) -> Tensor:
            normed = rms_norm(x)
            return gated(_apply(block.gate, normed), _apply(block.up, normed))

        down, turn = partial(_apply, block.down), block.rotary.quarter_turn
        return Layer(shape, rms_norm, project, block.out, neurons, down, config.d_head**-0.5, turn)

    return Network(
        layers=[layer(model.block(n)) for n in range(config.layers)],
        embed=lambda tokens, _: model.embed(tokens),
        place=lambda tree: [model.place(tree)[0]] * config.layers,
        final_norm=rms_norm,
        head=model.head,
        weights=[*model.parameters()],
        frequencies=frequencies(config),
    )
