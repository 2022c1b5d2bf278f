"""A finished run, opened for reading."""

import os
import shutil
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import pandas as pd
from torch import nn

from evtype.errors import EvtypeError, explained
from evtype.experiment.gpt_run import GPTRunConfig
from evtype.experiment.lab_run import LabRunConfig
from evtype.experiment.unsealed import require_fitting_settings
from evtype.files import atomically
from evtype.models.readout import Decoding
from evtype.runs.folder import MANIFEST, METRICS, checksum, write_manifest
from evtype.runs.metrics import read_metrics
from evtype.runs.shipped import MODEL, RunLike, find_finished
from evtype.scoring import Reader
from evtype.training.kinds import RunConfig, parse_config
from evtype.training.machine import pick_device


@dataclass(frozen=True)
class Run[C: RunConfig]:
    """A trained model with its settings, as `train` and `open_run` return it.

    Any function that takes a run's folder also takes this.

    Args:
        path: The run's folder.
        config: All its settings, as in `config.model.width`. docs/training.md lists them.
        step: The training step at which the model was saved.

    Example:
        run = evtype.open_run("obs_probe")
        run.step, run.config.model.layers
    """

    path: Path
    config: C = field(repr=False)  # It would fill a screen.
    step: int

    def __fspath__(self) -> str:
        return str(self.path)

    @property
    def _lab_config(self) -> LabRunConfig:
        if not isinstance(self.config, LabRunConfig):
            raise EvtypeError(
                f"{self.path} is a partial-graph model, which reads tables and not records; give "
                "it to `evtype effect --method partial-graph --run`, or give another run here."
            )
        return self.config

    @property
    def arm(self) -> str:
        """The type of evidence that the run trained on, such as `obs_probe`."""
        return self._lab_config.evidence.type

    def metrics(self) -> pd.DataFrame:
        """Loss, throughput and validation scores over training.

        Example:
            run.metrics()[["step", "loss", "hit"]]
        """
        return read_metrics(self.path / METRICS)

    def model(self, device: str = "auto") -> Any:
        """The trained `nn.Module`, frozen, on `device`: `auto`, `cpu`, `cuda` or `cuda:N`.

        Example:
            run.model("cpu").state_dict()
        """
        # The starting weights follow from the seed, so step 0 is never stored.
        model = self.config.load_model(self.path / MODEL) if self.step else self.config.new_model()
        return model.requires_grad_(False).to(pick_device(device))

    def over_training(self) -> list[Run[C]]:
        """The run at step 0, at each of its snapshots, and at its end.

        Example:
            [each.step for each in run.over_training()]
        """
        if self.path.absolute().parent.name == "snapshots":
            raise EvtypeError(
                f"{self.path} is one snapshot; give its run, or leave --snapshots out."
            )
        steps = sorted({*self.config.watch.snapshots} - {self.step})
        stored = [open_run(self.path / "snapshots" / f"step-{step}") for step in steps]
        for step, each in zip(steps, stored, strict=True):
            if (each.config, each.step) != (self.config, step):
                raise EvtypeError(
                    f"{each.path} is not of this run and step; restore it from a copy."
                )
        return [
            replace(self, step=0),
            *(replace(self, path=s.path, step=s.step) for s in stored),
            self,
        ]

    def reader(self, device: str = "auto", decoding: Decoding = "expectation") -> Reader:
        """The model as a function from `Evidence` and `Queries` to answers, for `score_readers`.

        Args:
            device: `auto`, `cpu`, `cuda` or `cuda:N`.
            decoding: `expectation` reads an answer as the mean of the predicted distribution, and
                `greedy` as its likeliest tokens.

        Example:
            evtype.score_readers({"model": run.reader()}, evtype.battery_for(run, n_worlds=10))
        """
        return self._lab_config.reader(self.model(device), decoding)


@explained()
def open_run(run: RunLike) -> Run[RunConfig]:
    """Open a trained model, and check that its files have not changed since it was saved.

    Args:
        run: The folder of a finished run or of one of its snapshots, or the name of a shipped run
            (see `pretrained`).

    Example:
        evtype.open_run("obs_probe").metrics()
    """
    path, manifest = find_finished(run)
    opened = Run(path, parse_config(manifest.settings, path / MANIFEST), manifest.step or 0)
    if manifest.seal is None:
        require_fitting_settings(path, opened.config, opened.step)
    return opened


def open_lab_run(run: RunLike) -> Run[LabRunConfig]:
    """A run that reads the lab's records: a GPT or a numeric network."""
    opened = open_run(run)
    return Run(opened.path, opened._lab_config, opened.step)


def open_gpt_run(run: RunLike) -> Run[GPTRunConfig]:
    opened = open_lab_run(run)
    if not isinstance(opened.config, GPTRunConfig):
        raise EvtypeError("This is a numeric network, with no tokens or heads; give a GPT's run.")
    return Run(opened.path, opened.config, opened.step)


def finish_run(
    folder: Path, model: nn.Module, config: RunConfig, step: int, teacher: str | None = None
) -> None:
    # A model without the manifest that follows is left from a process that died in between.
    shutil.rmtree(folder / MODEL, ignore_errors=True)
    with atomically(folder / MODEL) as draft:
        config.save_model(model, draft)
    checksums = {f"{MODEL}/{p.name}": checksum(p) for p in sorted((folder / MODEL).iterdir())}
    write_manifest(folder / MANIFEST, config, step=step, checksums=checksums, teacher=teacher)


def run_name(run: RunLike) -> str:
    """What tables call a run: its folder's name, and for a snapshot its run's too."""
    path = Path(os.path.abspath(run))  # noqa: PTH100
    return (
        f"{path.parent.parent.name}/{path.name}" if path.parent.name == "snapshots" else path.name
    )
