"""A network that reads the hints, and learns from the knowledge and the residuals which to trust.

Untrained, it answers with about the stack of the hints. A query is one token, which attends to a
token for each column and for some of the context's rows, so the context is read only once.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Bool, Float
from torch import Tensor, nn

from evtype.effects.partial_graph.ancestry import CAUSE, NO, OUTCOME, UNKNOWN, YES, Matrix
from evtype.effects.partial_graph.hints import HINTS, ByHint, Hints, Table, fit_hints, spread_rows
from evtype.effects.partial_graph.mixture import Mixture
from evtype.effects.partial_graph.network import Attention, GraphConfig, GraphNetwork
from evtype.effects.partial_graph.tasks import Tasks
from evtype.training.layers import Gated, rms_norm
from evtype.training.machine import seeded

ROWS_READ, LEAST_SD, STACK = 128, 0.004, len(HINTS)
# The answer mixes four causal explanations, called stories: the stack is right, there is no effect,
# adjusting is right, or nothing predicts. Each is a blend of the hints, which starts at this one.
STORIES = (STACK, *map(HINTS.index, ["no_effect", "adjusted", "mean"]))
# A story's noise has a narrow and a wide normal part, and one at each of some residual quantiles.
N_QUANTILES = 7
# Where adjusting is known to be right, the mean stays within this many standard errors of it.
REACH = 1.0
N_COLUMN, N_ROW, N_TASK = 21, 3 * STACK + 6, 5 * STACK + 54 + 2 * N_QUANTILES


def _joined(*parts: np.ndarray) -> np.ndarray:
    return np.concatenate([np.broadcast_to(p, (*parts[0].shape[:2], p.shape[2])) for p in parts], 2)


def _describe_columns(context: Table, knowledge: Matrix) -> Float[np.ndarray, "task column 21"]:
    """What is known of each column, its moments, and how it bears on the treatment and outcome."""
    values, n_columns = (context / (context.std(1)[:, None] + 1e-6)).clip(-8, 8), context.shape[2]
    pair, squares = values[..., :2], values**2
    precision = np.linalg.inv(values.mT @ values / values.shape[1] + 0.01 * np.eye(n_columns))
    own = precision.diagonal(0, 1, 2)[..., None]
    products = [(values, pair), (squares, pair), (values, pair**2), (squares - 1, pair**2)]
    moments = [(a.mT @ b / values.shape[1]) for a, b in products]
    is_binary = ((values == values.max(1)[:, None]) | (values == values.min(1)[:, None])).mean(1)
    said = np.concatenate([knowledge[..., :2], knowledge.mT[..., :2]], 2)
    partial = precision[..., :2] / np.sqrt(own * own[:, :2].mT)
    more = [np.log(own) / 2, is_binary[..., None], (squares * values).mean(1)[..., None] / 2]
    return np.arcsinh(_joined(said == YES, said == NO, *moments, 2 * partial, *more))


class Residuals(NamedTuple):
    """Some of the context's rows, predicted as if they were queries and had been left out."""

    rows: Table
    means: ByHint
    doubts: ByHint
    noise: Float[np.ndarray, "task 1 hint"]  # A variance. Hidden covariates count as noise.
    error: Float[np.ndarray, "task 1 hint"]  # The same with the covariates shown.


def residuals_of(hints: Hints, context: Table) -> Residuals:
    picks = spread_rows(context, context[..., OUTCOME], ROWS_READ)
    rows, fits = np.take_along_axis(context, picks, 1), [hint.fit for hint in hints.fits]
    means, doubts = hints.predict(rows)
    leak = hints.stacked((fit.left_out - fit.residual for fit in fits), context)
    means = means - np.take_along_axis(leak, picks, 1)
    missed = [rows[..., OUTCOME, None] - means, hints.stacked((f.left_out for f in fits), context)]
    hidden, error = ((each**2).mean(1, keepdims=True) + LEAST_SD**2 for each in missed)
    return Residuals(rows, means, doubts, np.where(hints.shown[..., 0], error, hidden), error)


def _start(
    gaps: Float[np.ndarray, "task 1 hint"],
    is_identified: Bool[np.ndarray, "task 1 1"],
    cuts: Float[np.ndarray, "quantile task hint"],
) -> list[Float[np.ndarray, "task story number"]]:
    """The arguments of `_law` that the network corrects."""
    is_other = (np.array(STORIES) != STACK)[:, None]
    story = -(2 + 5 * is_identified) * is_other * np.array([1, 0, 0])
    trust = 5 * np.eye(STACK + 1)[list(STORIES)] - 2 * gaps.clip(min=0) * ~is_other
    cuts = cuts.transpose(1, 2, 0)[:, list(STORIES)]
    widths = np.log(0.5 * np.diff(cuts[..., ::2]) + 0.05)
    normal = np.broadcast_to([[2.5, 0.5], [0, 0], [-0.1, 0.5]], (*cuts.shape[:2], 3, 2))
    parts = np.concatenate([normal, np.stack([0 * widths, cuts[..., 1::2], widths], 2)], 3)
    return [story, trust, parts.reshape(*cuts.shape[:2], -1)]


def _law(
    hints: Float[Tensor, "task query hint 2"], story: Tensor, trust: Tensor, parts: Tensor
) -> Mixture:
    """`hints` are means and log sds. Parts shape a story, but leave the stack's mean alone."""
    mean, log_sd = (trust.softmax(-1) @ hints).split(1, -1)
    (mass, shift, width), (masses, shifts, widths) = story.split(1, -1), parts.chunk(3, -1)
    is_stack = torch.tensor(STORIES, device=parts.device)[:, None] == STACK
    shifts = shifts - (masses.softmax(-1) * shifts).sum(-1, keepdim=True) * is_stack
    log_mass = mass.log_softmax(-2) + masses.log_softmax(-1)
    mean = mean + log_sd.exp() * (shift / 4 + width.clamp(-4, 4).exp() * shifts)
    sd = (log_sd + (width + widths).clamp(-6, 6)).exp() + LEAST_SD
    return Mixture(log_mass.flatten(-2), mean.flatten(-2), sd.flatten(-2))


class _Block(nn.Module):
    def __init__(self, config: GraphConfig) -> None:
        super().__init__()
        self.columns, self.rows = Attention(config), Attention(config)
        self.mlp = Gated(config.width, config.mlp_width, config.width)

    def forward(self, x: Tensor, columns: Tensor, rows: Tensor) -> Tensor:
        x = x + self.columns.down_columns(rms_norm(x), columns)
        x = x + self.rows.down_columns(rms_norm(x), rows)
        return x + self.mlp(rms_norm(x))


class StackedNetwork(nn.Module):
    def __init__(self, config: GraphConfig) -> None:
        super().__init__()
        sizes = {"column": N_COLUMN, "row": N_ROW, "residual": STACK + 2, "task": N_TASK}
        self.linear = nn.ModuleDict({k: nn.Linear(n, config.width) for k, n in sizes.items()})
        self.gated = nn.ModuleDict(
            {k: Gated(n, config.width, config.width) for k, n in sizes.items()}
        )
        self.blocks = nn.ModuleList(_Block(config) for _ in range(config.layers))
        # A story's mass, shift and width; its trust in each prediction; the same three by part.
        self.sizes = [3, STACK + 1, 3 * (2 + N_QUANTILES)]
        self.head = nn.Linear(config.width, len(STORIES) * sum(self.sizes))
        for parameter in self.head.parameters():
            nn.init.zeros_(parameter)

    def _tensor(self, values: np.ndarray) -> Tensor:
        return torch.as_tensor(values.astype(np.float32), device=self.head.weight.device)

    def _embed(self, kind: str, features: np.ndarray) -> Float[Tensor, "task token 1 width"]:
        given = self._tensor(features)[:, :, None]
        return self.linear[kind](given) + self.gated[kind](given)

    def read(self, tasks: Tasks, bounded: bool = True) -> Callable[[Table], Mixture]:
        """Read the context, and return a function that answers any queries on it. Training leaves
        the mean unbounded, so that it always has a gradient."""
        context, knowledge = tasks.context, tasks.knowledge
        n_rows, n_columns = context.shape[1:]
        hints = fit_hints(context, knowledge, tasks.masked)
        own, shown = residuals_of(hints, context), hints.shown[..., 0]
        sd, gaps = np.sqrt(own.noise), np.log(own.error / own.error[..., STACK:])
        residuals = (own.rows[..., OUTCOME, None] - own.means) / sd
        cuts = np.quantile(residuals, np.linspace(0.01, 0.99, 2 * N_QUANTILES + 1), axis=1)
        unknown = (knowledge[:, None, :2, 2:] == UNKNOWN).sum(3)
        # Where the knowledge identifies the effect, the stack's story is the true one.
        is_forward = knowledge[:, None, OUTCOME, CAUSE, None] == NO
        is_identified = is_forward & (shown | (unknown[..., :1] == 0))

        def describe(rows: Table, means: ByHint, doubts: ByHint) -> np.ndarray:
            t, stack = rows[..., CAUSE, None].clip(-8, 8), means[..., STACK:]
            apart, doubt = 2 * (means[..., :STACK] - stack) / sd[..., STACK:], doubts * n_rows
            return np.arcsinh(_joined(t, t**2, means, apart, np.log(doubt) / 3, stack * t, shown))

        z, t = residuals[..., STACK:], own.rows[..., CAUSE, None]
        shape = _joined(z**3, z**4 / 3 - 1, 5 * np.abs(z) - 4, z**2 * t, (z**2 - 1) * t**2)
        columns = _describe_columns(context, knowledge)
        sizes = np.array([[[8 * n_rows**-0.5, n_columns**-0.5, min(n_columns / n_rows, 2)]]])
        about = _joined(
            *(np.log(sd), np.arcsinh(10 * gaps[..., :STACK]) / 2, *np.split(hints.shares, 2, 1)),
            np.arcsinh(n_rows * gaps[..., :STACK]) / 4,
            *(columns[:, :1], columns[:, 1:2], np.arcsinh(shape.mean(1, keepdims=True)), sizes),
            *(cuts[1::2, :, STORIES[n]].T[:, None] for n in (0, -1)),
            *(unknown[..., :1] ** 0.5 / 3, is_identified, shown),
        )
        task, by_column = self._embed("task", about), rms_norm(self._embed("column", columns))
        by_row = self._embed("row", describe(own.rows, own.means, own.doubts))
        by_row += self._embed("residual", _joined(np.arcsinh(residuals), np.abs(z) ** 0.5))
        by_row = rms_norm(by_row)
        start = [self._tensor(each[:, None]) for each in _start(gaps, is_identified, cuts)]

        is_bounded = self._tensor(is_identified & ~shown & bounded)[..., 0]

        def answer(queries: Table) -> Mixture:
            means, doubts = hints.predict(queries)
            x = task + self._embed("row", describe(queries, means, doubts))
            for block in self.blocks:
                x = block(x, by_column, by_row)
            laws = self._tensor(np.stack([means, np.log(own.noise * (1 + doubts)) / 2], 3))
            with torch.autocast(x.device.type, enabled=False):
                out = self.head(rms_norm(x[:, :, 0].float())).unflatten(-1, (len(STORIES), -1))
                law = _law(laws, *map(torch.add, out.split(self.sizes, -1), start, strict=True))
            # Hidden covariates make so much noise that training hardly punishes a confounded mean.
            variance = (own.error * doubts + own.noise / n_rows)[..., STACK]
            reach = self._tensor(REACH * np.sqrt(variance))
            away = law.moments()[0] - laws[..., STACK, 0]
            excess = (away - reach * (away / reach).tanh()) * is_bounded
            return replace(law, mean=law.mean - excess[..., None])

        return answer

    def forward(self, tasks: Tasks) -> Mixture:
        return self.read(tasks, bounded=False)(tasks.queries)


Network = GraphNetwork | StackedNetwork


def new_network(config: GraphConfig, seed: int = 0) -> Network:
    with seeded(seed):
        return GraphNetwork(config) if config.reads == "cells" else StackedNetwork(config)
