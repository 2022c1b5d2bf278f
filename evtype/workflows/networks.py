"""What training and loading need to know of each kind of network."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import torch
from safetensors.torch import load_file, save
from torch import Tensor, nn

from evtype.effects.numeric import NumericBatch, NumericConfig, NumericNetwork, squared_error
from evtype.errors import require_one_of
from evtype.evidence import Samples
from evtype.lm.batches import Batch, answer_loss, make_batch
from evtype.lm.config import ModelConfig
from evtype.lm.gpt import GPT
from evtype.lm.init import new_model
from evtype.lm.llama import WEIGHTS, load_llama, save_llama
from evtype.lm.reader import ModelReader
from evtype.lm.readout import Decoding, Readout
from evtype.scoring import Reader
from evtype.workflows.config import RunConfig


class Network(Protocol):
    """Its model is an `nn.Module` whose hidden layers are in `blocks`."""

    def new(self) -> Any: ...
    def batch(self, samples: Samples) -> Any: ...
    def loss(self, model: nn.Module, batch: Any) -> Tensor: ...
    def reader(self, model: Any, decoding: Decoding = "expectation") -> Reader: ...
    def save(self, model: Any, folder: Path) -> None: ...
    def load(self, folder: Path) -> nn.Module: ...
    def rows_per_context(self, n_variables: float) -> float: ...
    def kept_per_row(self, n_rows: float) -> float:
        """About how many activations the backward pass needs."""


@dataclass(frozen=True)
class _Language:
    config: RunConfig
    shape: ModelConfig
    loss = staticmethod(answer_loss)

    def new(self) -> GPT:
        return new_model(self.shape, self.config.prompt, self.config.seed)

    def batch(self, samples: Samples) -> Batch:
        return make_batch(samples, self.config.prompt)

    def reader(self, model: GPT, decoding: Decoding = "expectation") -> Reader:
        return ModelReader(model, Readout(self.config.prompt, decoding))

    def save(self, model: GPT, folder: Path) -> None:
        save_llama(model, folder)

    def load(self, folder: Path) -> GPT:
        return load_llama(folder, self.shape)

    def rows_per_context(self, n_variables: float) -> float:
        cell = 1 + self.config.prompt.digits
        records = self.config.evidence.n_records * (1 + n_variables * cell)
        return 1 + records + self.config.samples.queries * 2 * cell

    def kept_per_row(self, n_rows: float) -> float:
        shape = self.shape
        return (8 * shape.width + 4 * shape.mlp_width + shape.heads * n_rows) * (
            shape.layers - 1 or 1
        )


@dataclass(frozen=True)
class _Numeric:
    config: RunConfig
    shape: NumericConfig
    loss = staticmethod(squared_error)

    def new(self) -> NumericNetwork:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(self.config.seed)
            return NumericNetwork(self.shape)

    def batch(self, samples: Samples) -> NumericBatch:
        return NumericBatch.of(samples)

    def reader(self, model: NumericNetwork, decoding: Decoding = "expectation") -> Reader:
        require_one_of("decoding for a numeric network", decoding, ["expectation"])
        return model.read

    def save(self, model: NumericNetwork, folder: Path) -> None:
        folder.mkdir()
        (folder / WEIGHTS).write_bytes(save({k: v.cpu() for k, v in model.state_dict().items()}))

    def load(self, folder: Path) -> NumericNetwork:
        model = self.new()
        model.load_state_dict(load_file(folder / WEIGHTS))
        return model.requires_grad_(False)

    def rows_per_context(self, n_variables: float) -> float:
        return self.config.evidence.n_records * n_variables + self.config.samples.queries

    def kept_per_row(self, n_rows: float) -> float:
        return 6 * self.shape.width * self.shape.layers


def network_of(config: RunConfig) -> Network:
    shape = config.model
    return _Language(config, shape) if isinstance(shape, ModelConfig) else _Numeric(config, shape)
