"""A kind of network is a subclass of `RunConfig`, and is found by the name in `model.kind`."""

import pkgutil
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Self

import pandas as pd
import torch
from pydantic import Field, PositiveInt, model_validator
from safetensors.torch import load_file, save
from torch import Tensor, nn

from evtype.errors import EvtypeError, require_one_of
from evtype.runs.shipped import WEIGHTS
from evtype.settings import Seed, Settings
from evtype.training.config import TrainingConfig

# Named and not imported, so that a run loads only its own kind.
KINDS = {
    "gpt": "evtype.experiment.gpt_run:GPTRunConfig",
    "numeric": "evtype.experiment.numeric_run:NumericRunConfig",
    "partial_graph": "evtype.effects.partial_graph.run:GraphRunConfig",
}
MAX_PARAMETERS, MAX_MEASUREMENTS = 4 * 10**9, 100_000
# Names of settings, whether they would do anything, and what they need for that.
Need = tuple[str, object, str]


class WatchConfig(Settings):
    every: PositiveInt | None = None  # Steps between rows of metrics.csv.
    worlds: int = Field(default=50, ge=1, le=10_000)
    snapshots: tuple[PositiveInt, ...] = ()


class RunConfig(Settings):
    """All the settings of a run, and what training needs to make of them."""

    seed: Seed = 0
    model: Any = None
    training: TrainingConfig = TrainingConfig()
    watch: WatchConfig = WatchConfig()

    @model_validator(mode="after")
    def _check_schedule(self) -> Self:
        steps = self.training.steps
        if self.watch.every and steps > MAX_MEASUREMENTS * self.watch.every:
            raise ValueError(
                f"There would be over {MAX_MEASUREMENTS:,} rows of metrics; raise watch.every."
            )
        if late := [step for step in self.watch.snapshots if step > steps]:
            raise ValueError(
                f"A snapshot at step {late[0]} would come after the last step, {steps}; choose an "
                "earlier one."
            )
        return self

    def buildable(self) -> Self:
        """Not checked on every parse, since counting parameters can take a second."""
        if self.n_parameters > MAX_PARAMETERS:
            raise EvtypeError(
                f"The model would have {self.n_parameters:,} parameters, and the limit is "
                f"{MAX_PARAMETERS:,}; lower model.layers or model.width."
            )
        return self

    @classmethod
    def defaults(cls, given: Mapping[str, Any]) -> dict[str, Any]:
        """What presets and the user's settings are laid over."""
        return dict(cls())

    def needs(self) -> list[Need]:
        return [("training.momentum", self.training.optimizer == "muon", "the optimizer muon")]

    @property
    def n_parameters(self) -> int:
        with torch.device("meta"):
            return sum(p.numel() for p in self.new_model().parameters())

    def new_model(self) -> Any:
        """An `nn.Module` whose hidden layers are in `blocks`."""
        raise NotImplementedError

    def batches(self, teacher: Any = None) -> Callable[[int], Any]:
        raise NotImplementedError

    def loss(self, device: torch.device, compiled: bool) -> Callable[[Any, Any], Tensor]:
        """A function of the model and a batch."""
        raise NotImplementedError

    def validate_model(self, model: Any) -> dict[str, float]:
        raise NotImplementedError

    def test_model(self, model: Any) -> tuple[pd.DataFrame, pd.DataFrame]:
        """What a sweep reports: the scores, and their summary."""
        raise NotImplementedError

    def tokens_per_step(self) -> float:
        raise NotImplementedError

    def activations(self, n_contexts: float) -> float:
        """About how many numbers the backward pass of the largest contexts needs."""
        raise NotImplementedError

    def least_batch(self) -> int:
        return self.training.batch

    def try_drawing(self) -> None:
        """Draw some worlds now, so that a family that cannot make them fails before any work."""
        self.batches()(0)

    def should_compile(self, device: torch.device) -> bool:
        if self.training.compile is True:
            raise EvtypeError('Only a GPT is compiled; set training.compile = "auto".')
        return False

    def save_model(self, model: Any, folder: Path) -> None:
        folder.mkdir()
        (folder / WEIGHTS).write_bytes(save({k: v.cpu() for k, v in model.state_dict().items()}))

    def load_model(self, folder: Path) -> Any:
        model: nn.Module = self.new_model()
        model.load_state_dict(load_file(folder / WEIGHTS))
        return model.requires_grad_(False)


def model_kind(model: Any) -> str | None:
    kind = model.get("kind") if isinstance(model, Mapping) else getattr(model, "kind", None)
    return kind.strip().lower() if isinstance(kind, str) else None


def config_class(given: Mapping[str, Any]) -> type[RunConfig]:
    kind = model_kind(given.get("model")) or "gpt"
    require_one_of("model.kind", kind, KINDS)
    return pkgutil.resolve_name(KINDS[kind])


def parse_config(given: Mapping[str, Any], source: object = None) -> RunConfig:
    return config_class(given).parse(given, source)
