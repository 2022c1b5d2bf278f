"""A run of the GPT."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from evtype.errors import EvtypeError
from evtype.evidence import Samples
from evtype.experiment.lab_run import LabRunConfig, n_names
from evtype.models.batches import TokenBatch, answer_loss, make_batch, merged
from evtype.models.config import ModelConfig
from evtype.models.gpt import GPT, Block
from evtype.models.init import new_model
from evtype.models.llama import load_llama, save_llama
from evtype.models.reader import ModelReader
from evtype.models.readout import Decoding, Readout
from evtype.training.machine import can_compile, pick_dtype

# Compiling saves about a quarter of each step, and costs about 30 s for each size of world. That
# breaks even once this many numbers of the residual stream have been computed for each size.
WORTH_COMPILING = 3e9
# One graph of the whole model is faster, but its compile time grows with every layer.
LAYERS_COMPILED_WHOLE = 4


class GPTRunConfig(LabRunConfig):
    model: ModelConfig = ModelConfig()

    @property
    def n_parameters(self) -> int:
        return self.model.n_parameters(len(self.prompt.symbols))

    def require_size(
        self, n_variables: int, names: int | None = None, counts: tuple[int, int] | None = None
    ) -> None:
        """A GPT must have met the variables' names, and have room for their prompts."""
        if (needed := names or n_variables) > (known := n_names(self.worlds)):
            raise EvtypeError(
                f"These worlds use {needed} variable names, but the run trains on only {known}. "
                f"Use smaller worlds, or train with worlds.names = {needed}."
            )
        counts = counts or self.mix.most_counts(self.evidence)
        self.model.require_room(self.prompt.length(*counts, n_variables))

    def new_model(self) -> GPT:
        return new_model(self.model, self.prompt, self.seed)

    def batch(self, samples: Samples) -> TokenBatch:
        return make_batch(samples, self.prompt, self.samples)

    def reader(self, model: GPT, decoding: Decoding = "expectation") -> ModelReader:
        return ModelReader(model, Readout(self.prompt, decoding))

    def save_model(self, model: GPT, folder: Path) -> None:
        save_llama(model, folder, self.prompt.symbols)

    def load_model(self, folder: Path) -> GPT:
        return load_llama(folder, self.model)

    def length(self, n_passive: float, n_probes: float, n_variables: int) -> float:
        form, samples = self.prompt, self.samples
        context = form.length(n_passive, n_probes, n_variables, 0)
        whole = form.length(n_passive, n_probes, n_variables, samples.queries)
        if not samples.shares_prefixes:
            return whole
        # Roughly: a value's further outcomes add only a name and digits, and passive records that
        # do not depend on the cause stand once.
        whole += samples.every_outcome * samples.queries * (n_variables - 2) * form.digits
        shared = context - form.length(0, n_probes, n_variables, 0)
        shared *= form.order != "query_first" and not self.evidence.shuffle
        return shared + min(samples.causes, n_variables) * (whole - shared)

    def activations(self, n_contexts: float) -> float:
        shape, length = self.model, self.longest()
        per_layer = 8 * shape.width + 4 * shape.mlp_width + shape.heads * length
        return n_contexts * length * per_layer * (shape.layers - 1 or 1)

    def _is_float32_on_cpu(self, device: torch.device) -> bool:
        dtype = pick_dtype(self.training.precision, device)
        return device.type == "cpu" and dtype == torch.float32

    def should_compile(self, device: torch.device) -> bool:
        """Decided by the settings, not by timing, so that a resumed run decides the same."""
        asked, shape = self.training.compile, self.model
        work = self.training.steps * self.tokens_per_step() * shape.layers * shape.width
        n_shapes = sum(len(each.worlds.sizes) * each.mix.n_shapes for _, each in self.stages())
        # The kernels of `models.float32` are faster than what the compiler makes.
        pays = work >= WORTH_COMPILING * n_shapes and not self._is_float32_on_cpu(device)
        if asked is False or (asked == "auto" and not pays):
            return False
        if asked is True and not can_compile(device):
            raise EvtypeError(
                "training.compile is true, but PyTorch cannot compile here; install a C++ compiler "
                'and the Python headers, or set training.compile = "auto".'
            )
        return can_compile(device)

    def loss(self, device: torch.device, compiled: bool) -> Callable[[Any, Any], Tensor]:
        # Merging saves a seventh of the default tokens. It changes the rounding, and the shipped
        # runs and tables are made in bfloat16 without it; a compiler wants shapes that stay fixed.
        if not compiled and self._is_float32_on_cpu(device):
            return lambda model, batch: answer_loss(model, merged(batch))
        if not compiled:
            return answer_loss
        # On a CPU each size of world gets graphs of fixed shape. Code for general shapes depends on
        # which came first, and would make a resumed run differ in its last bits.
        fast = partial(torch.compile, dynamic=False if device.type == "cpu" else None)
        torch._dynamo.config.recompile_limit = max(torch._dynamo.config.recompile_limit, 128)
        if self.model.layers <= LAYERS_COMPILED_WHOLE:
            return partial(answer_loss, forward=fast(GPT.forward))
        return partial(answer_loss, forward=partial(GPT.forward, run_block=fast(Block.forward)))
