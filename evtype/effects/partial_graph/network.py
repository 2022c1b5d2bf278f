"""A transformer over a table's cells, which attends along rows and down columns in turn."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Literal, Self

import numpy as np
import torch
import torch.nn.functional as F
from jaxtyping import Float, Int
from pydantic import Field, model_validator
from torch import Tensor, nn

from evtype.effects.partial_graph.ancestry import NO, OUTCOME, UNKNOWN, YES
from evtype.effects.partial_graph.bars import EDGE, Bars, centres
from evtype.effects.partial_graph.features import N_FITS, N_HINTS, N_PLAIN, describe
from evtype.effects.partial_graph.mixture import Mixture
from evtype.effects.partial_graph.tasks import Tasks
from evtype.settings import Settings
from evtype.training.layers import Gated, rms_norm

Cells = Float[Tensor, "task row column width"]
Knowledge = Int[Tensor, "task column column"]
Graph = Float[Tensor, "task 1 column width"]
_norm = partial(rms_norm, epsilon=1e-5)
N_BUMPS = 2
# An outcome beyond this many sd counts as this far, or one outlier would swamp a whole batch.
FARTHEST = 2 * EDGE


class GraphConfig(Settings):
    kind: Literal["partial_graph"] = "partial_graph"
    # A network that reads hints is the `StackedNetwork`, which has none of the last four settings.
    reads: Literal["cells", "hints"] = "cells"
    layers: int = Field(default=3, ge=1, le=64)
    width: int = Field(default=48, ge=2, le=2048)
    heads: int = Field(default=2, ge=1)
    mlp_width: int = Field(default=64, ge=1, le=8192)
    conditioning: Literal["none", "soft", "hard", "gcn", "gcn_soft"] = "gcn_soft"
    bars: int = Field(default=128, ge=2, le=10_000)
    sinks: int = Field(default=2, ge=0, le=100)
    hints: bool = True

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.width % self.heads:
            fault = f"A width of {self.width} cannot be split into {self.heads} heads"
            raise ValueError(f"{fault}; change one.")
        return self


class _Norm(nn.Module):
    """With a GCN, each column's place in the graph scales and shifts its cells."""

    def __init__(self, config: GraphConfig) -> None:
        super().__init__()
        self.adapt = Gated(config.width, 2 * config.width) if "gcn" in config.conditioning else None

    def forward(self, x: Cells, graph: Graph | None) -> Cells:
        if self.adapt is None:
            return _norm(x)
        scale, shift = self.adapt(graph).chunk(2, -1)
        return torch.addcmul(shift, _norm(x), 1 + scale)


class Attention(nn.Module):
    def __init__(self, config: GraphConfig) -> None:
        super().__init__()
        self.heads = config.heads
        layers = (nn.Linear(config.width, config.width, bias=False) for _ in range(4))
        self.q, self.k, self.v, self.out = layers
        nn.init.zeros_(self.out.weight)

    def _project(self, readers: Cells, read: Cells) -> list[Float[Tensor, "... head d"]]:
        parts = (self.q(readers), self.k(read), self.v(read))
        return [part.unflatten(-1, (self.heads, -1)) for part in parts]

    def along_rows(self, readers: Cells, read: Cells, bias: Tensor) -> Cells:
        q, k, v = (part.transpose(2, 3) for part in self._project(readers, read))
        scores = (q * q.shape[-1] ** -0.5) @ k.mT + bias.to(q.dtype)
        return self.out((scores.softmax(-1) @ v).transpose(2, 3).flatten(3))

    def down_columns(self, readers: Cells, read: Cells) -> Cells:
        parts = [part.flatten(2, 3).transpose(1, 2) for part in self._project(readers, read)]
        # On a CPU the fused kernel is several times slower in bfloat16.
        with torch.autocast("cpu", enabled=False):
            q, k, v = (part.float() if part.is_cpu else part for part in parts)
            mixed = F.scaled_dot_product_attention(q, k, v)
        return self.out(mixed.transpose(1, 2).reshape(readers.shape))


class _TableBlock(nn.Module):
    def __init__(self, config: GraphConfig) -> None:
        super().__init__()
        self.conditioning = config.conditioning
        self.row, self.context, self.query = (Attention(config) for _ in range(3))
        self.row_norm, self.mlp_norm = _Norm(config), _Norm(config)
        self.mlp = Gated(config.width, config.mlp_width, config.width)
        if "soft" in config.conditioning:
            self.towards = nn.Parameter((1.25 + 0.5 * torch.randn(config.heads)).abs())
            self.away = nn.Parameter(2 + torch.randn(config.heads))

    def bias(self, knowledge: Knowledge) -> Float[Tensor, "task 1 #head reader read"]:
        """Effects read their causes, so the matrix is transposed. Each column may read itself."""
        other = ~torch.eye(knowledge.shape[-1], dtype=torch.bool, device=knowledge.device)
        yes, no = ((knowledge.mT[:, None, None] == answer) & other for answer in (YES, NO))
        if "soft" in self.conditioning:
            return yes * self.towards[:, None, None] - no * self.away[:, None, None]
        return torch.where(no & (self.conditioning == "hard"), -torch.inf, 0.0)

    def forward(
        self, x: Cells, n_context: int, knowledge: Knowledge, graph: Graph | None, keep: slice
    ) -> Cells:
        """Only the columns in `keep` go on. Queries read the context, and never each other."""
        normed = self.row_norm(x, graph)
        bias = self.bias(knowledge)[..., keep, :]
        x = x[:, :, keep] + self.row.along_rows(normed[:, :, keep], normed, bias)
        context, queries = x.split([n_context, x.shape[1] - n_context], 1)
        normed = _norm(context)
        context = context + self.context.down_columns(normed, normed)
        queries = queries + self.query.down_columns(_norm(queries), _norm(context))
        x = torch.cat([context, queries], 1)
        return x + self.mlp(self.mlp_norm(x, None if graph is None else graph[:, :, keep]))


class GraphNetwork(nn.Module):
    def __init__(self, config: GraphConfig) -> None:
        super().__init__()
        self.config, width = config, config.width
        n_features = N_PLAIN + N_HINTS * config.hints
        self.linear = nn.Linear(n_features, width)
        self.cell = Gated(n_features, config.mlp_width, width)
        # The treatment, the outcome and a covariate: in the context, then in a query.
        self.roles = nn.Embedding(6, width)
        self.sinks = nn.Embedding(config.sinks, width)
        if "gcn" in config.conditioning:
            self.gcn = nn.Linear(width, width, bias=False)
            self.unknown_weight = nn.Parameter(torch.tensor(-2.2))  # A tenth, after the sigmoid.
        self.blocks = nn.ModuleList(_TableBlock(config) for _ in range(config.layers))
        self.head = nn.Linear(width, config.bars + 4)
        self.bumps = nn.Linear(width, N_BUMPS * (3 + N_FITS * config.hints))
        with torch.no_grad():
            self.roles.weight.mul_(0.5)
            for part in (self.head.weight, self.head.bias, self.bumps.bias):
                part.zero_()
            self.bumps.weight.mul_(0.1)

    def _graph(self, knowledge: Knowledge, roles: Tensor) -> Graph | None:
        if "gcn" not in self.config.conditioning:
            return None
        links = (knowledge == YES) + self.unknown_weight.sigmoid() * (knowledge == UNKNOWN)
        links = links + torch.eye(len(roles), device=roles.device)
        scale = links.sum(-1, keepdim=True).rsqrt()
        return F.relu(self.gcn((scale * links * scale.mT) @ roles))[:, None]

    def read(self, tasks: Tasks) -> Callable[[np.ndarray], Bars]:
        return lambda queries: self(replace(tasks, queries=queries))

    def forward(self, tasks: Tasks) -> Bars:
        device = self.head.weight.device
        arrays = (tasks.context, tasks.queries, tasks.masked, tasks.knowledge)
        context, queries, masked, knowledge = (torch.as_tensor(a, device=device) for a in arrays)
        n_context, n_columns = context.shape[1:]
        with torch.autocast(device.type, enabled=False):
            features, predictions = describe(context, queries, masked, self.config.hints)
        role = torch.arange(n_columns, device=device).clamp(max=2)
        is_query = torch.arange(features.shape[1], device=device) >= n_context
        x = self.linear(features) + self.cell(features)
        x = x + self.roles(role + 3 * is_query[:, None]).to(x.dtype)
        sinks = (self.sinks.weight[:, None] + self.roles(role)).to(x.dtype)
        x = torch.cat([sinks.expand(len(x), -1, -1, -1), x], 1)
        graph = self._graph(knowledge, self.roles(role))
        for block in self.blocks:
            # Of the last block's output, only the outcome's column is ever read.
            keep = slice(OUTCOME, OUTCOME + 1) if block is self.blocks[-1] else slice(None)
            x = block(x, len(sinks) + n_context, knowledge, graph, keep)
        with torch.autocast(device.type, enabled=False):
            last = _norm(x[:, len(sinks) + n_context :, 0].float())
            return self._bars(last, predictions[:, n_context:])

    def _bars(self, x: Float[Tensor, "task query width"], predictions: Tensor) -> Bars:
        """Each bar's logit is added to the log-density of a mixture of two t distributions, so
        that the head need not learn that neighbouring bars are alike."""
        bumps = self.bumps(x).unflatten(-1, (N_BUMPS, -1))
        log_weight, log_sd, middle = bumps[..., 0, None], bumps[..., 1, None], bumps[..., 2, None]
        if self.config.hints:
            trust = bumps[..., 3:] + 1 / N_FITS
            middle = middle + (trust * predictions[..., None, :]).sum(-1, keepdim=True)
        apart = (centres(self.config.bars).to(x) - middle.clamp(-EDGE, EDGE)) * (-log_sd).exp()
        # Student's t with 8 degrees of freedom, so that no bar is ever ruled out.
        shape = (log_weight - log_sd - 4.5 * (apart.square() / 8).log1p()).logsumexp(-2)
        logits, raw_tails = self.head(x).split([self.config.bars + 2, 2], -1)
        return Bars((logits + shape).log_softmax(-1), 3 * F.softplus(raw_tails) + 0.01)


def answers(tasks: Tasks, bars: Bars | Mixture) -> Float[Tensor, "task query"]:
    return torch.as_tensor(tasks.queries[..., OUTCOME]).to(bars.log_mass).clamp(-FARTHEST, FARTHEST)


def nll(model: nn.Module, tasks: Tasks) -> Tensor:
    """The mean negative log-density."""
    bars: Bars | Mixture = model(tasks)
    return -bars.log_density(answers(tasks, bars)).mean()
