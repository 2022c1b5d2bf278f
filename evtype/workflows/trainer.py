"""Wire the GPT, its stream of batches and its loss to the training loop."""

from dataclasses import dataclass
from functools import partial

import psutil
import torch

from evtype.errors import EvtypeError
from evtype.evidence import Stream
from evtype.lm.batches import Batch, answer_loss, make_batch
from evtype.lm.gpt import GPT, Block, RunBlock
from evtype.lm.init import new_model
from evtype.lm.tokenizer import Format
from evtype.training.loop import Task
from evtype.training.machine import can_compile, pick_dtype
from evtype.training.optimizers import make_optimizers
from evtype.training.state import State
from evtype.workflows.config import RunConfig

# Compiling saves about a fifth of each step, and costs about 20 s for each size of world. That
# breaks even once this many numbers of the residual stream have been computed for each size.
WORTH_COMPILING = 3e9


@dataclass(frozen=True)
class Trainer:
    model: GPT
    state: State
    task: Task[Batch]
    dtype: torch.dtype


def batch_at(stream: Stream, form: Format, step: int) -> Batch:
    return make_batch(stream.at(step), form)


def rows_per_context(config: RunConfig, n_variables: float) -> float:
    n_records = config.evidence.n_passive + config.evidence.n_probes
    cell = 1 + config.prompt.digits
    return 1 + n_records * (1 + n_variables * cell) + config.samples.queries * 2 * cell


def tokens_per_step(config: RunConfig) -> float:
    sizes = config.worlds.sizes
    return config.training.batch * rows_per_context(config, sum(sizes) / len(sizes))


def should_compile(config: RunConfig, device: torch.device) -> bool:
    """Decided by the settings, not by timing, so that a resumed run decides the same."""
    model, asked = config.model, config.training.compile
    work = config.training.steps * tokens_per_step(config) * model.layers * model.width
    if asked is False or (asked == "auto" and work < WORTH_COMPILING * len(config.worlds.sizes)):
        return False
    if asked is True and not can_compile(device):
        raise EvtypeError(
            "training.compile is true, but PyTorch cannot compile here; install a C++ compiler "
            'and the Python headers, or set training.compile = "auto".'
        )
    return can_compile(device)


def bytes_needed(config: RunConfig, n_processes: int = 1) -> float:
    """A low estimate: weights, gradients, two moments, and the activations of one pass."""
    model, training = config.model, config.training
    rows = rows_per_context(config, max(config.worlds.sizes))
    contexts = min(training.micro_batch or training.batch, training.batch / n_processes)
    per_row = 8 * model.width + 4 * model.mlp_width + model.heads * rows
    return 16 * model.n_parameters + 2 * contexts * rows * per_row * (model.layers - 1 or 1)


def require_memory(config: RunConfig, device: torch.device, n_processes: int = 1) -> None:
    on_gpu = device.type == "cuda"
    present = torch.cuda.mem_get_info(device)[1] if on_gpu else psutil.virtual_memory().total
    if (needed := bytes_needed(config, n_processes)) > present:
        raise EvtypeError(
            f"This run needs at least {needed / 1e9:.0f} GB, and the {device.type} has "
            f"{present / 1e9:.0f} GB; set a lower training.micro_batch, or use a smaller model."
        )


def _compiled_block(device: torch.device) -> RunBlock:
    # Two graphs for each size of world. On a CPU their shapes are fixed: code for general shapes
    # depends on which came first, and would make a resumed run differ in its last bits.
    dynamo = torch._dynamo.config
    dynamo.recompile_limit = max(dynamo.recompile_limit, 128)
    return torch.compile(Block.forward, dynamic=False if device.type == "cpu" else None)


def new_trainer(config: RunConfig, device: torch.device, compiled: bool) -> Trainer:
    dtype = pick_dtype(config.training.precision, device)
    model = new_model(config.model, config.prompt, config.seed).to(device)
    task = Task(
        partial(batch_at, config.stream(), config.prompt),
        partial(answer_loss, run_block=_compiled_block(device) if compiled else Block.forward),
    )
    state = State(model, make_optimizers(model, model.blocks, config.training, dtype))
    return Trainer(model, state, task, dtype)
