"""Everything that a run needs to go on. Batches depend on the step alone, so this is all of it."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from evtype.errors import EvtypeError
from evtype.runs.checkpoint import load_checkpoint, save_checkpoint
from evtype.training.optimizers import Optimizer


@dataclass
class State:
    model: nn.Module
    optimizers: list[Optimizer]
    step: int = 0
    # Plain data that callbacks want back after a restart.
    notes: dict[str, Any] = field(default_factory=dict)


def diverged(step: int) -> EvtypeError:
    return EvtypeError(
        f"The loss or the weights stopped being finite by step {step}; any checkpoint saved before "
        "is untouched. Train into a new folder with a lower training.rate, or set training.clip."
    )


def require_finite(state: State) -> None:
    if not torch.stack([p.isfinite().all() for p in state.model.parameters()]).all():
        raise diverged(state.step)


def _tensors(state: State) -> dict[str, Tensor]:
    owners = {"model": state.model.state_dict()}
    owners |= {str(number): each.state for number, each in enumerate(state.optimizers)}
    return {f"{owner}/{name}": own[name] for owner, own in owners.items() for name in own}


def save_state(state: State, path: Path) -> None:
    require_finite(state)
    save_checkpoint(path, _tensors(state), {"step": state.step, **state.notes})


def foreign_checkpoint(path: Path) -> EvtypeError:
    return EvtypeError(
        f"{path} belongs to another run, or to another teacher. Put this run's own in its place, "
        "or move it away to train from the first step."
    )


def restore_state(state: State, path: Path) -> None:
    stored, state.notes = load_checkpoint(path)
    own = _tensors(state)
    if stored.keys() != own.keys() or any(stored[name].shape != own[name].shape for name in own):
        raise foreign_checkpoint(path)
    state.step = state.notes.pop("step")
    for name, tensor in own.items():
        tensor.copy_(stored[name])
