"""Wire a network, its stream of batches and its loss to the training loop."""

from dataclasses import dataclass
from typing import Any

import psutil
import torch

from evtype.errors import EvtypeError
from evtype.experiment.teacher import load_teacher
from evtype.training.kinds import RunConfig
from evtype.training.loop import Task
from evtype.training.machine import pick_dtype
from evtype.training.optimizers import make_optimizers
from evtype.training.state import State


@dataclass(frozen=True)
class Trainer:
    state: State
    task: Task[Any]
    dtype: torch.dtype


def bytes_needed(config: RunConfig, n_processes: int = 1) -> float:
    """A low estimate: weights, gradients, two moments, and the activations of one pass."""
    training = config.training
    contexts = min(training.micro_batch or training.batch, training.batch / n_processes)
    return 16 * config.n_parameters + 2 * config.activations(contexts)


def require_memory(config: RunConfig, device: torch.device, n_processes: int = 1) -> None:
    on_gpu = device.type == "cuda"
    present = torch.cuda.mem_get_info(device)[1] if on_gpu else psutil.virtual_memory().total
    if (needed := bytes_needed(config, n_processes)) > present:
        raise EvtypeError(
            f"This run needs at least {needed / 1e9:.0f} GB, and the {device.type} has "
            f"{present / 1e9:.0f} GB; set a lower training.micro_batch, or use a smaller model."
        )


def new_trainer(config: RunConfig, device: torch.device, compiled: bool) -> Trainer:
    dtype = pick_dtype(config.training.precision, device)
    model, loss = config.new_model().to(device), config.loss(device, compiled)
    state = State(model, make_optimizers(model, model.blocks, config.training, dtype))
    return Trainer(state, Task(config.batches(load_teacher(config)), loss), dtype)
