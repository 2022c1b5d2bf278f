"""Wire a network, its stream of batches and its loss to the training loop."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import psutil
import torch

from evtype.errors import EvtypeError
from evtype.lm.batches import answer_loss
from evtype.lm.config import ModelConfig
from evtype.lm.gpt import GPT, Block, Run
from evtype.training.loop import Task
from evtype.training.machine import can_compile, pick_dtype
from evtype.training.optimizers import make_optimizers
from evtype.training.state import State
from evtype.workflows.config import AnyConfig, RunConfig
from evtype.workflows.networks import network_of
from evtype.workflows.teacher import load_teacher

# Compiling saves about a quarter of each step, and costs about 30 s for each size of world. That
# breaks even once this many numbers of the residual stream have been computed for each size.
WORTH_COMPILING = 3e9
# One graph of the whole model is faster, but its compile time grows with every layer.
LAYERS_COMPILED_WHOLE = 4


@dataclass(frozen=True)
class Trainer:
    state: State
    task: Task[Any]
    dtype: torch.dtype


def should_compile(config: AnyConfig, device: torch.device) -> bool:
    """Decided by the settings, not by timing, so that a resumed run decides the same."""
    model, asked = config.model, config.training.compile
    if not isinstance(config, RunConfig) or not isinstance(model, ModelConfig):
        if asked is True:
            raise EvtypeError('Only a GPT is compiled; set training.compile = "auto".')
        return False
    work = config.training.steps * network_of(config).tokens_per_step() * model.layers * model.width
    n_shapes = len(config.worlds.sizes) * config.mix.n_shapes
    if asked is False or (asked == "auto" and work < WORTH_COMPILING * n_shapes):
        return False
    if asked is True and not can_compile(device):
        raise EvtypeError(
            "training.compile is true, but PyTorch cannot compile here; install a C++ compiler "
            'and the Python headers, or set training.compile = "auto".'
        )
    return can_compile(device)


def bytes_needed(config: AnyConfig, n_processes: int = 1) -> float:
    """A low estimate: weights, gradients, two moments, and the activations of one pass."""
    training = config.training
    contexts = min(training.micro_batch or training.batch, training.batch / n_processes)
    return 16 * config.model.n_parameters + 2 * network_of(config).activations(contexts)


def require_memory(config: AnyConfig, device: torch.device, n_processes: int = 1) -> None:
    on_gpu = device.type == "cuda"
    present = torch.cuda.mem_get_info(device)[1] if on_gpu else psutil.virtual_memory().total
    if (needed := bytes_needed(config, n_processes)) > present:
        raise EvtypeError(
            f"This run needs at least {needed / 1e9:.0f} GB, and the {device.type} has "
            f"{present / 1e9:.0f} GB; set a lower training.micro_batch, or use a smaller model."
        )


def _compiled(model: ModelConfig, device: torch.device) -> Run:
    # On a CPU each size of world gets graphs of fixed shape. Code for general shapes depends on
    # which came first, and would make a resumed run differ in its last bits.
    dynamic = False if device.type == "cpu" else None
    dynamo = torch._dynamo.config
    dynamo.recompile_limit = max(dynamo.recompile_limit, 128)
    if model.layers <= LAYERS_COMPILED_WHOLE:
        return torch.compile(GPT.run, dynamic=dynamic)
    return partial(GPT.run, run_block=torch.compile(Block.forward, dynamic=dynamic))


def new_trainer(config: AnyConfig, device: torch.device, compiled: bool) -> Trainer:
    dtype = pick_dtype(config.training.precision, device)
    network = network_of(config)
    model = network.new().to(device)
    loss = partial(answer_loss, run=_compiled(model.config, device)) if compiled else network.loss
    state = State(model, make_optimizers(model, model.blocks, config.training, dtype))
    return Trainer(state, Task(network.batches(load_teacher(config)), loss), dtype)
