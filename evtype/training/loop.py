"""The training loop: a model, the batch at a step, a loss, and callbacks."""

import math
import signal
import time
from collections.abc import Callable, Container, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol, Self

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from evtype.training.config import TrainingConfig
from evtype.training.machine import Team
from evtype.training.signals import Stopped, stop_requests
from evtype.training.state import State, diverged

# Reading a loss makes the host wait for a GPU, so there it is done every few steps.
GPU_STEPS_PER_TICK = 20


class Batch(Protocol):
    @property
    def n_tokens(self) -> int: ...
    def __len__(self) -> int: ...
    def __getitem__(self, contexts: slice) -> Self: ...


@dataclass(frozen=True)
class Tick:
    """What happened since the last tick. The time leaves out callbacks."""

    losses: list[float]
    n_tokens: int
    seconds: float
    seconds_waiting: float  # For batches.
    must_save: bool  # A signal asked for it.


Callback = Callable[[State, Tick], None]


@dataclass(frozen=True)
class Task[B: Batch]:
    batch_at: Callable[[int], B]
    loss: Callable[[Any, B], Tensor]  # Of the model and a batch: the mean over its contexts.


class _Objective(nn.Module):
    """DistributedDataParallel must see the whole forward pass, however the loss calls the model."""

    def __init__(self, model: nn.Module, loss: Callable[[Any, Any], Tensor]) -> None:
        super().__init__()
        self.model, self.forward = model, partial(loss, model)


def fit[B: Batch](
    state: State,
    task: Task[B],
    config: TrainingConfig,
    team: Team,
    dtype: torch.dtype,
    callbacks: Sequence[Callback] = (),
    tick_at: Container[int] = (),
) -> None:
    """Train from `state.step` to the end. If asked to stop, call back and raise `Stopped`."""
    objective = _Objective(state.model, task.loss)
    model = DistributedDataParallel(objective) if team.size > 1 else objective
    steps_per_tick = 1 if team.device.type == "cpu" else GPU_STEPS_PER_TICK
    losses, n_tokens, waiting = [], 0, 0.0
    with stop_requests() as requests:
        started = asked = time.perf_counter()
        # A GPU is still at work on one step while the next batch is made.
        for batch in map(task.batch_at, range(state.step, config.steps)):
            waiting += time.perf_counter() - asked
            losses.append(_accumulate(model, batch, config, team, dtype))
            _update(state, config)
            n_tokens += batch.n_tokens
            if (
                state.step % steps_per_tick == 0
                or state.step in tick_at
                or state.step == config.steps
            ):
                # Signals travel with the losses, so that all processes stop at the same step.
                flags = [
                    torch.full_like(losses[0], n) for n in (bool(requests.stop), requests.save)
                ]
                *mean_losses, stopping, saving = team.total(torch.stack([*losses, *flags]))
                if saving:
                    requests.save = False
                if not all(map(math.isfinite, mean_losses)):
                    raise diverged(state.step)
                seconds = time.perf_counter() - started
                tick = Tick(mean_losses, n_tokens, seconds, waiting, bool(stopping or saving))
                for callback in callbacks:
                    callback(state, tick)
                if stopping:
                    message = f"Stopped at step {state.step}. Run the same command to go on."
                    raise Stopped(message, requests.stop or signal.SIGTERM)
                losses, n_tokens, waiting, started = [], 0, 0.0, time.perf_counter()
            asked = time.perf_counter()


def _accumulate(
    model: nn.Module, batch: Batch, config: TrainingConfig, team: Team, dtype: torch.dtype
) -> Tensor:
    """Leave the whole batch's gradient on the model; return this process's share of its loss."""
    mine = batch[team.rank :: team.size]
    size = config.micro_batch or len(mine)
    shares = []
    for start in range(0, len(mine), size):
        part, more = mine[start : start + size], start + size < len(mine)
        defer = more and isinstance(model, DistributedDataParallel)
        with model.no_sync() if defer else nullcontext():  # type: ignore[operator]
            with torch.autocast(team.device.type, dtype, enabled=dtype != torch.float32):
                share = model(part) * (len(part) / len(batch))
            # DistributedDataParallel averages over processes, where shares must be summed.
            torch.autograd.backward(share * team.size)
        shares.append(share.detach())
    return torch.stack(shares).sum()


def _update(state: State, config: TrainingConfig) -> None:
    if config.clip:
        nn.utils.clip_grad_norm_(state.model.parameters(), config.clip)
    for optimizer in state.optimizers:
        optimizer.step(config.rate_factor(state.step))
    state.step += 1
