"""A run of the numeric reference network."""

from collections.abc import Callable
from typing import Any

import torch

from evtype.errors import require_one_of
from evtype.evidence import Samples
from evtype.experiment.lab_run import LabRunConfig
from evtype.models.numeric import NumericBatch, NumericConfig, NumericNetwork, squared_error
from evtype.models.readout import Decoding
from evtype.scoring import Reader
from evtype.training.machine import seeded


class NumericRunConfig(LabRunConfig):
    model: NumericConfig = NumericConfig()

    def new_model(self) -> NumericNetwork:
        with seeded(self.seed):
            return NumericNetwork(self.model)

    def batch(self, samples: Samples) -> NumericBatch:
        return NumericBatch(
            samples.evidence, samples.queries, samples.mean_answers, samples.emphasis
        )

    def loss(self, device: torch.device, compiled: bool) -> Callable[[Any, Any], torch.Tensor]:
        return squared_error

    def reader(self, model: NumericNetwork, decoding: Decoding = "expectation") -> Reader:
        require_one_of("decoding for a numeric network", decoding, ["expectation"])
        return model.read

    def length(self, n_passive: float, n_probes: float, n_variables: int) -> float:
        n_queries = self.samples.queries * (n_variables - 1 if self.samples.every_outcome else 1)
        return min(self.samples.causes, n_variables) * (
            (n_passive + n_probes) * n_variables + n_queries
        )

    def activations(self, n_contexts: float) -> float:
        return n_contexts * self.longest() * 6 * self.model.width * self.model.layers
