"""Fit an ensemble to each of many tables, as one batched tensor.

A table gets `members` networks for each strength of the penalty on inputs. Each holds out other
rows and keeps its best weights on them; the strength with the best held-out loss is returned.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Annotated, Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float, Int
from pydantic import Field
from torch import Tensor, nn

from evtype.effects.abduction.stacks import BatchedNetwork, Builder, MemberLinear, PerRow, Trunk
from evtype.errors import EvtypeError
from evtype.settings import OneOrMore, Seed, Settings
from evtype.training.machine import keep_freed_memory, seeded
from evtype.training.optimizers import Adam

RATE, WARMUP, DECAY = 0.02, 20, 0.6
HELD_OUT, N_CHECKS, MAX_CHECKED_ROWS = 0.15, 15, 16_384
# An input's penalty grows as the logarithm of its weight beyond this, which spares strong inputs.
KNEE = 0.1
WEIGHT_DECAY = 0.01  # Of the later layers, relative to the penalty on inputs.
MEMBERS_AT_ONCE, NUMBERS_AT_ONCE = 60, 2**26

HeldOut = Bool[Tensor, "table row member"]
Counted = Bool[Tensor, "member row"]


class Recipe(Settings):
    members: int = Field(default=5, ge=1, le=100)
    # Each is divided by the square root of the number of rows.
    penalties: OneOrMore[Annotated[float, Field(ge=0)]] = (0.3, 1.0, 3.0)
    width: int = Field(default=16, ge=1, le=1024)
    layers: int = Field(default=2, ge=0, le=16)
    steps: int | None = Field(default=None, ge=1, le=10**6)
    random_state: Seed = 0

    def schedule(self, n_rows: int) -> tuple[int, int]:
        """The number of steps, and the rows in each."""
        if n_rows >= 10_000:
            return self.steps or 900, 512
        usual = max(round(n_rows**0.5 / 8) * 100, 400)
        return self.steps or usual, 128 if n_rows < 2000 else 256

    def network(self, build: Builder, n_inputs: int, copies: int = 1) -> BatchedNetwork:
        with seeded(self.random_state):
            return build(Trunk(copies * self.members, n_inputs, self.width, self.layers))

    def held_out(self, n_rows: int) -> Counted:
        place = np.random.default_rng(self.random_state).permutation(n_rows) / n_rows
        start = np.arange(self.members)[:, None] / self.members
        return torch.from_numpy((place - start) % 1 < HELD_OUT)


class Rows(NamedTuple):
    x: Float[Tensor, "row input"]
    q: Float[Tensor, "row query"]
    y: Float[Tensor, " row"]

    def at(self, rows: np.ndarray) -> Rows:
        return Rows(self.x[rows], self.q[rows], self.y[rows])


def in_groups(keys: Iterable[Hashable], work: Callable[[list[int]], Iterable[Any]]) -> list[Any]:
    """Call `work` with the positions of each group of equal keys. Results keep the keys' order."""
    groups = defaultdict(list)
    for at, key in enumerate(keys):
        groups[key].append(at)
    done = {at: x for group in groups.values() for at, x in zip(group, work(group), strict=True)}
    return [done[at] for at in sorted(done)]


@torch.inference_mode(False)
@torch.enable_grad()
def fit_networks(
    build: Builder, tables: Sequence[Rows], recipe: Recipe, held: Counted | None = None
) -> list[BatchedNetwork]:
    """Tables affect each other only by rounding. `held` replaces the recipe's held-out rows."""
    keep_freed_memory()

    def fit_alike(numbers: list[int]) -> Iterable[BatchedNetwork]:
        room = NUMBERS_AT_ONCE // max(1, *(tables[n].x.numel() for n in numbers))
        size = max(1, min(room, MEMBERS_AT_ONCE // (recipe.members * len(recipe.penalties))))
        for start in range(0, len(numbers), size):
            some = [tables[n] for n in numbers[start : start + size]]
            yield from _fit(build, some, recipe, held)

    return in_groups((recipe.schedule(len(rows.y)) for rows in tables), fit_alike)


def _stacked(parts: Sequence[Tensor]) -> Tensor:
    """Padded with zeros to the largest along every axis."""
    if len(parts) == 1:
        return parts[0][None]
    room = np.max([part.shape for part in parts], 0)
    gaps = ([n for gap in (room - part.shape)[::-1] for n in (0, gap)] for part in parts)
    return torch.stack([F.pad(part, gap) for part, gap in zip(parts, gaps, strict=True)])


def _joined(networks: Sequence[BatchedNetwork]) -> BatchedNetwork:
    """The first network, grown to hold the members of all."""
    whole, states = networks[0], [network.state_dict() for network in networks]
    for name in states[0]:
        owner, _, leaf = name.rpartition(".")
        joined = _stacked([state[name] for state in states]).flatten(0, 1)
        setattr(whole.get_submodule(owner), leaf, nn.Parameter(joined))
    return whole


def _fit(build: Builder, tables: Sequence[Rows], recipe: Recipe, held: Counted | None) -> list[Any]:
    n_penalties, lengths = len(recipe.penalties), torch.tensor([len(rows.y) for rows in tables])
    network = _joined([recipe.network(build, rows.x.shape[1], n_penalties) for rows in tables])
    data = [_stacked(parts) for parts in zip(*tables, strict=True)]
    masks = (recipe.held_out(len(rows.y)) if held is None else held for rows in tables)
    held_out = _stacked([mask.repeat(n_penalties, 1).T for mask in masks])
    strength = torch.tensor(recipe.penalties) / lengths[:, None].sqrt()
    strength = strength.repeat_interleave(recipe.members)
    scores = _train(network, data, held_out, lengths, strength, recipe)

    by_penalty = scores.view(len(tables), n_penalties, -1).mean(2)
    if not by_penalty.min(1).values.isfinite().all():
        raise EvtypeError("Fitting diverged; look for extreme outcomes, and mend them.")
    fitted = []
    for number, (rows, best) in enumerate(zip(tables, by_penalty.argmin(1).tolist(), strict=True)):
        own = recipe.network(build, rows.x.shape[1]).requires_grad_(False)
        first = (number * n_penalties + best) * recipe.members
        for mine, every in zip(own.parameters(), network.parameters(), strict=True):
            mine.copy_(every.detach()[first : first + recipe.members, : mine.shape[1]])
        fitted.append(own)
    return fitted


def _train(
    network: BatchedNetwork,
    data: Sequence[Float[Tensor, "table row ..."]],
    held_out: HeldOut,
    lengths: Tensor,
    strength: Float[Tensor, " member"],
    recipe: Recipe,
) -> Float[Tensor, " member"]:
    """Leave each member at its best weights, and return its held-out loss there."""
    n_steps, batch = recipe.schedule(int(lengths[0]))
    rng = torch.Generator().manual_seed(recipe.random_state)
    starts = torch.arange(len(lengths))[:, None] * held_out.shape[1]
    checked, is_checked = _checked_rows(held_out)
    validation = Rows(*_rows_at(starts.repeat_interleave(held_out.shape[2], 0) + checked, *data))

    parameters: list[Tensor] = list(network.parameters())
    optimizer = Adam([(parameters, RATE, 0.0)], betas=(0.9, 0.99))
    best, kept = torch.full_like(strength, torch.inf), [p.detach().clone() for p in parameters]
    for step in range(n_steps):
        rows = (torch.rand(batch, generator=rng, dtype=torch.float64) * lengths[:, None]).long()
        x, q, y, is_held = _rows_at(starts + rows, *data, held_out)
        # A narrow Cauchy law gives up on rows that it does not fit yet, so it starts out wide.
        losses = network.losses(x, q, network.per_member(y), widen=max(0, 1 - 2 * step / n_steps))
        loss = _mean(losses, ~is_held.mT.flatten(0, 1)) + strength * _penalty(network)
        torch.autograd.backward(loss.sum())
        optimizer.step(min((step + 1) / WARMUP, 1, (n_steps - step) / (DECAY * n_steps)))
        if (n_steps - 1 - step) % max(1, n_steps // N_CHECKS) == 0:
            with torch.no_grad():
                now = _mean(network.losses(*validation), is_checked)
                better, best = now < best, torch.fmin(now, best)
                for copy, parameter in zip(kept, parameters, strict=True):
                    copy[better] = parameter[better]
    with torch.no_grad():
        torch._foreach_copy_(parameters, kept)
    return best


def _checked_rows(held_out: HeldOut) -> tuple[Int[Tensor, "member row"], Counted]:
    """Each member's own held-out rows, padded to one length, and which are not padding."""
    n_rows = held_out.shape[1]
    some = torch.linspace(0, n_rows - 1, min(n_rows, MAX_CHECKED_ROWS)).round().long()
    is_held, order = held_out[:, some].mT.flatten(0, 1).sort(stable=True, descending=True)
    longest = int(is_held.sum(1).max())
    return some[order[:, :longest]], is_held[:, :longest]


def _rows_at(at: Int[Tensor, "group row"], *parts: Tensor) -> list[Tensor]:
    """`at` counts the rows of all tables in a run."""
    picked = (part.flatten(0, 1).index_select(0, at.flatten()) for part in parts)
    return [part.unflatten(0, at.shape) for part in picked]


def _mean(losses: PerRow, counted: Counted) -> Float[Tensor, " member"]:
    return losses.where(counted, 0).sum(1) / counted.sum(1).clamp(min=1)


def _penalty(network: BatchedNetwork) -> Float[Tensor, " member"]:
    per_input = (network.trunk.first.weight.square().sum(2) + 1e-8).sqrt()
    layers = (m for m in network.modules() if isinstance(m, MemberLinear))
    later = torch.cat([s.weight.flatten(1) for s in layers if s is not network.trunk.first], 1)
    return KNEE * (per_input / KNEE).log1p().sum(1) + WEIGHT_DECAY * later.square().sum(1)
