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
    """Train a run into the folder `out`. The same call resumes it; a finished run is left alone.

    `settings` maps dotted names, such as `"model.width"`, to values. `save_every` is in seconds.
    """
    flags = with_flags(settings, evidence=evidence, alpha=alpha, steps=steps, seed=seed)
    resolved = configure(preset, config, flags)
    if not (Path(out) / MANIFEST).exists():  # A run that has begun may always go on.
        refuse_idle([resolved], preset, config)
    return train_config(Path(out), resolved, device, save_every, tensorboard, progress)
