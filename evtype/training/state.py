"""Everything that a run needs to go on. Batches depend on the step alone, so this is all of it."""

from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from evtype.errors import EvtypeError
from evtype.runs.checkpoint import load_checkpoint, save_checkpoint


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


def save_state(state: State, path: Path) -> None:
    require_finite(state)
    tensors = {f"model/{name}": tensor for name, tensor in state.model.state_dict().items()}
    for number, optimizer in enumerate(state.optimizers):
        for index, kept in optimizer.state_dict()["state"].items():
            tensors |= {f"{number}/{index}/{key}": tensor for key, tensor in kept.items()}
    save_checkpoint(path, tensors, {"step": state.step, **state.notes})


def restore_state(state: State, path: Path) -> None:
    tensors, state.notes = load_checkpoint(path)
    state.step = state.notes.pop("step")
    parts: dict[str, dict[str, Tensor]] = defaultdict(dict)
    for name, tensor in tensors.items():
        owner, _, key = name.rpartition("/")
        parts[owner][key] = tensor
    state.model.load_state_dict(parts["model"])
    for number, optimizer in enumerate(state.optimizers):
        prefix = f"{number}/"
        kept = {int(o.removeprefix(prefix)): p for o, p in parts.items() if o.startswith(prefix)}
        optimizer.load_state_dict({**optimizer.state_dict(), "state": kept})
