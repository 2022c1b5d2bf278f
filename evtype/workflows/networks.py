"""What training and loading need to know of each kind of network."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Generic, Protocol, TypeVar

import numpy as np
from safetensors.torch import load_file, save
from torch import Tensor, nn

from evtype.effects.numeric import NumericBatch, NumericConfig, NumericNetwork, squared_error
from evtype.effects.partial.measure import under_knowledge
from evtype.effects.partial.network import GraphNetwork, surprise
from evtype.errors import require_one_of
from evtype.evidence import Evidence, Queries, Samples, Stream
from evtype.lm.batches import Batch, answer_loss, make_batch
from evtype.lm.config import ModelConfig
from evtype.lm.gpt import GPT
from evtype.lm.init import new_model
from evtype.lm.llama import load_llama, save_llama
from evtype.lm.reader import ModelReader
from evtype.lm.readout import Decoding, Readout
from evtype.runs.shipped import WEIGHTS
from evtype.scoring import Reader, score_readers, summarise
from evtype.training.machine import seeded
from evtype.workflows.config import AnyConfig, GraphRunConfig, RunConfig

SCORES = ["hit", "flat", "reversed", "false_effect", "ratio_true", "delta"]
S = TypeVar("S")
Teacher = Callable[[Evidence, Queries], np.ndarray]


class Network(Protocol):
    """Its model is an `nn.Module` whose hidden layers are in `blocks`."""

    def new(self) -> Any: ...
    def batches(self, teacher: Teacher | None) -> Callable[[int], Any]: ...
    def loss(self, model: nn.Module, batch: Any) -> Tensor: ...
    def check(self) -> None:
        """Draw some worlds now, so that a family that cannot make them fails before any work."""

    def validate(self, model: Any) -> dict[str, float]: ...
    def save(self, model: Any, folder: Path) -> None: ...
    def load(self, folder: Path) -> Any: ...
    def tokens_per_step(self) -> float: ...
    def least_batch(self) -> int: ...
    def activations(self, n_contexts: float) -> float:
        """About how many numbers the backward pass of the largest contexts needs."""


class _PlainWeights:
    new: Callable[[], Any]

    def save(self, model: nn.Module, folder: Path) -> None:
        folder.mkdir()
        (folder / WEIGHTS).write_bytes(save({k: v.cpu() for k, v in model.state_dict().items()}))

    def load(self, folder: Path) -> Any:
        model = self.new()
        model.load_state_dict(load_file(folder / WEIGHTS))
        return model.requires_grad_(False)


@dataclass(frozen=True)
class _Reading(Generic[S]):
    """A network that trains on the lab's stream of records."""

    config: RunConfig
    shape: S

    def batch(self, samples: Samples) -> Any:
        raise NotImplementedError

    def reader(self, model: Any, decoding: Decoding = "expectation") -> Reader:
        raise NotImplementedError

    def rows(self, n_records: float, n_variables: float) -> float:
        raise NotImplementedError

    def kept_per_row(self, n_rows: float) -> float:
        raise NotImplementedError

    def batches(self, teacher: Teacher | None) -> Callable[[int], Any]:
        return partial(self._batch_at, replace(self.config.stream(), teacher=teacher))

    def _batch_at(self, stream: Stream, step: int) -> Any:
        return self.batch(stream.at(step))

    def check(self) -> None:
        config = self.config
        config.stream().at(0)
        list(config.battery(domain="validation", n_worlds=config.watch.worlds, n_rep=1).cases())

    def validate(self, model: nn.Module) -> dict[str, float]:
        config = self.config
        battery = config.battery(domain="validation", n_worlds=config.watch.worlds)
        summary = summarise(
            score_readers({"": self.reader(model)}, battery, config.main_conditions)
        )
        scores = {name: float(summary[name].iloc[0]) for name in SCORES}
        return (
            {**scores, "erased_hit": float(summary["hit"].iloc[1])} if config.is_mixed else scores
        )

    def tokens_per_step(self) -> float:
        config = self.config
        n_variables = float(np.mean(config.worlds.sizes))
        return config.training.batch * self.rows(
            config.mix.mean_records(config.evidence), n_variables
        )

    def least_batch(self) -> int:
        return self.config.training.batch

    def activations(self, n_contexts: float) -> float:
        config = self.config
        rows = self.rows(config.mix.most_records(config.evidence), max(config.worlds.sizes))
        return n_contexts * rows * self.kept_per_row(rows)


class _Language(_Reading[ModelConfig]):
    loss = staticmethod(answer_loss)

    def new(self) -> GPT:
        return new_model(self.shape, self.config.prompt, self.config.seed)

    def batch(self, samples: Samples) -> Batch:
        return make_batch(samples, self.config.prompt)

    def reader(self, model: GPT, decoding: Decoding = "expectation") -> Reader:
        return ModelReader(model, Readout(self.config.prompt, decoding))

    def save(self, model: GPT, folder: Path) -> None:
        save_llama(model, folder)

    def load(self, folder: Path) -> Any:
        return load_llama(folder, self.shape)

    def rows(self, n_records: float, n_variables: float) -> float:
        cell = 1 + self.config.prompt.digits
        return 1 + n_records * (1 + n_variables * cell) + self.config.samples.queries * 2 * cell

    def kept_per_row(self, n_rows: float) -> float:
        shape = self.shape
        per_layer = 8 * shape.width + 4 * shape.mlp_width + shape.heads * n_rows
        return per_layer * (shape.layers - 1 or 1)


class _Numeric(_Reading[NumericConfig], _PlainWeights):
    loss = staticmethod(squared_error)

    def new(self) -> NumericNetwork:
        with seeded(self.config.seed):
            return NumericNetwork(self.shape)

    def batch(self, samples: Samples) -> NumericBatch:
        return NumericBatch.of(samples)

    def reader(self, model: NumericNetwork, decoding: Decoding = "expectation") -> Reader:
        require_one_of("decoding for a numeric network", decoding, ["expectation"])
        return model.read

    def rows(self, n_records: float, n_variables: float) -> float:
        return n_records * n_variables + self.config.samples.queries

    def kept_per_row(self, n_rows: float) -> float:
        return 6 * self.shape.width * self.shape.layers


@dataclass(frozen=True)
class _PartialGraph(_PlainWeights):
    config: GraphRunConfig
    loss = staticmethod(surprise)

    def new(self) -> GraphNetwork:
        with seeded(self.config.seed):
            return GraphNetwork(self.config.model)

    def batches(self, teacher: Teacher | None) -> Callable[[int], Any]:
        return self.config.stream().at

    def check(self) -> None:
        self.config.stream().at(0)

    def validate(self, model: GraphNetwork) -> dict[str, float]:
        table = under_knowledge(
            model, self.config.stream("validation", 1), self.config.watch.worlds
        )
        means = table.groupby("knowledge", sort=False)[["nll", "coverage"]].mean()
        return {f"{measure}_{kind}": value for (measure, kind), value in means.unstack().items()}

    def tokens_per_step(self) -> float:
        return float(np.mean([np.prod(self.config.stream().shape(step)) for step in range(200)]))

    def least_batch(self) -> int:
        return self.config.stream().least_tasks

    def activations(self, n_contexts: float) -> float:
        shape, tasks = self.config.model, self.config.tasks
        largest = (tasks.rows[1] + tasks.queries) * self.config.prior.nodes[1]
        per_cell = shape.layers * (12 * shape.width + 4 * shape.mlp_width)
        return min(n_contexts, self.least_batch()) * largest * per_cell


def reading_network(config: RunConfig) -> _Language | _Numeric:
    shape = config.model
    return _Language(config, shape) if isinstance(shape, ModelConfig) else _Numeric(config, shape)


def network_of(config: AnyConfig) -> Network:
    return _PartialGraph(config) if isinstance(config, GraphRunConfig) else reading_network(config)
