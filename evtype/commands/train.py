"""Train a run, or go on with a stopped one."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from evtype.errors import explained
from evtype.experiment.configure import configure, refuse_idle, with_flags
from evtype.experiment.run import Run
from evtype.experiment.training import train_config
from evtype.progress import Progress, silent
from evtype.runs.folder import MANIFEST
from evtype.training.kinds import RunConfig


@explained()
def train(
    out: str | Path,
    *,
    evidence: str | None = None,
    alpha: float | None = None,
    steps: int | None = None,
    seed: int | None = None,
    preset: str | None = None,
    config: str | Path | None = None,
    settings: Mapping[str, Any] | None = None,
    device: str = "auto",
    save_every: float | None = None,
    tensorboard: bool = False,
    progress: Progress = silent,
) -> Run[RunConfig]:
    """Train a model into a folder. The same call resumes it, and leaves a finished run alone.

    Args:
        out: The run's folder.
        evidence: The records in each context: `obs` (passive ones), `probe` (experiments on the
            queried variable), `obs_probe` (both, the default), `int` (experiments on random
            variables) or `none`.
        alpha: The share of queries in which the cause is set, and not just seen. By default 1.
        steps: The number of training steps. By default the preset's.
        seed: The seed of the starting weights and of the data. By default 0.
        preset: A named set of settings: `default`, `quick`, `cured`, `paper_small`, `mid`, `paper`,
            `large`, `numeric`, `partial_graph`, `partial_graph_stacked` or `partial_graph_paper`.
        config: A TOML file of settings, or a run's `run.json`. It overrides the preset.
        settings: Single settings by their dotted names, as in `{"model.width": 96}`. They override
            `config`. docs/training.md lists them all.
        device: `auto`, `cpu`, `cuda` or `cuda:N`.
        save_every: The seconds between checkpoints. By default 30, or more for a large model.
        tensorboard: Also log to TensorBoard, which needs the `tensorboard` extra.
        progress: A function that is told a task's name, the work done and the work in all.

    Example:
        evtype.train("runs/mine", evidence="probe", settings={"model.width": 96}).metrics()
    """
    flags = with_flags(settings, evidence=evidence, alpha=alpha, steps=steps, seed=seed)
    resolved = configure(preset, config, flags)
    if not (Path(out) / MANIFEST).exists():  # A run that has begun may always go on.
        refuse_idle([resolved], preset, config)
    return train_config(Path(out), resolved, device, save_every, tensorboard, progress)
