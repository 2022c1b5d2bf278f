"""Checks for what evtype 0.1.0 saved: runs with no seal, and checkpoints that name no run.

Their settings can only be held against what the other files show of them.
"""

from pathlib import Path

import numpy as np
import torch

from evtype.experiment.lab_run import LabRunConfig
from evtype.models.config import ModelConfig
from evtype.models.llama import is_saved_as
from evtype.runs.checkpoint import require_shapes
from evtype.runs.folder import METRICS, edited
from evtype.runs.metrics import read_metrics
from evtype.runs.shipped import MODEL
from evtype.training.kinds import RunConfig
from evtype.training.optimizers import Adam
from evtype.training.state import State


def require_fitting_settings(folder: Path, config: RunConfig, step: int) -> None:
    if not isinstance(config.model, ModelConfig):
        with torch.device("meta"):
            require_shapes(folder, config.new_model())
    elif not is_saved_as(folder / MODEL, config.model):
        raise edited(folder, f"its model is not the one in {MODEL}/config.json")
    if step not in (config.training.steps, *config.watch.snapshots):
        raise edited(folder, f"the model was saved at step {step}, where no such run saves one")
    if not (folder / METRICS).is_file():
        return
    columns = read_metrics(folder / METRICS).columns
    if (
        isinstance(config, LabRunConfig)
        and "hit" in columns
        and ("erased_hit" in columns) != config.is_mixed
    ):
        raise edited(folder, f"its evidence is not the kind that {METRICS} was measured on")


def may_belong(state: State, folder: Path, config: RunConfig, watched: set[int]) -> bool:
    """Whether nothing shows that the restored `state` is another run's."""
    losses = {row["step"]: row["loss"] for row in state.notes.get("metrics", [])}
    if state.step > config.training.steps or losses.keys() != {
        s for s in watched if s <= state.step
    }:
        return False
    if (folder / METRICS).is_file():
        for row in read_metrics(folder / METRICS).to_dict("records"):
            if row["step"] in losses and not np.isclose(row["loss"], losses[row["step"]], 2e-5):
                return False
    return _started_from(state, config.new_model())


def _started_from(state: State, fresh: torch.nn.Module) -> bool:
    """A weight that has had no gradient and no decay, such as `<pad>`'s, still shows the seed."""
    first: dict[torch.Tensor, torch.Tensor] = dict(
        zip(state.model.parameters(), fresh.parameters(), strict=True)
    )
    (adam,) = (each for each in state.optimizers if isinstance(each, Adam))
    n_unused = n_same = 0
    for weight in (w for weights, _, decay in adam.groups for w in weights if not decay):
        unused = (adam.kept[weight]["exp_avg_sq"].cpu() == 0) & (first[weight] != 0)
        n_unused += int(unused.sum())
        n_same += int((unused & torch.isclose(weight.cpu(), first[weight], rtol=1e-3)).sum())
    # Not all need be the same: the trace of a gradient long ago may have rounded to zero.
    return 2 * n_same >= n_unused
