"""Train a run, or go on with a stopped one."""

import time
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from evtype.errors import EvtypeError
from evtype.progress import Progress, silent
from evtype.runs.checkpoint import CHECKPOINT
from evtype.runs.folder import claim, is_finished
from evtype.training.loop import Callback, fit
from evtype.training.machine import Team, join_team, pick_device
from evtype.training.state import require_finite, restore_state
from evtype.workflows import watch
from evtype.workflows.config import AnyConfig
from evtype.workflows.configure import configure, with_flags
from evtype.workflows.networks import network_of
from evtype.workflows.run import Run, finish_run, open_run
from evtype.workflows.trainer import Trainer, new_trainer, require_memory, should_compile

GPU_BATCH_WORKERS = 3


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
) -> Run[AnyConfig]:
    """Train a run into the folder `out`. The same call resumes it; a finished run is left alone.

    `settings` maps dotted names, such as `"model.width"`, to values. `save_every` is in seconds.
    """
    flags = with_flags(settings, evidence=evidence, alpha=alpha, steps=steps, seed=seed)
    resolved = configure(preset, config, flags)
    return train_config(Path(out), resolved, device, save_every, tensorboard, progress)


def train_config(
    folder: Path,
    config: AnyConfig,
    device: str = "auto",
    save_every: float | None = None,
    tensorboard: bool = False,
    progress: Progress = silent,
) -> Run[AnyConfig]:
    if save_every is not None and not save_every >= 0:
        raise EvtypeError(f"save_every = {save_every}; give a number of seconds, 0 or more.")
    if tensorboard:
        watch.summary_writer()
    with join_team(pick_device(device)) as team, ExitStack() as held:
        if team.ask_leader(lambda: is_finished(folder, config)):
            return open_run(folder)
        trainer = _prepare(config, team)
        if team.ask_leader(lambda: held.enter_context(claim(folder, config)).step):
            return open_run(folder)
        _resume(trainer, folder, team)

        callbacks: list[Callback] = []
        if team.leads:
            # Larger models take longer to save, so they save less often.
            seconds = max(30, config.model.n_parameters / 5e5) if save_every is None else save_every
            task = f"Training {folder.name}"
            progress(task, trainer.state.step, config.training.steps)
            callbacks = [
                watch.metrics_callback(config, folder),
                watch.snapshot_callback(config, folder),
                watch.Checkpointer(folder / CHECKPOINT, seconds, time.monotonic()),
                lambda state, _: progress(task, state.step, config.training.steps),
            ]
            if tensorboard:
                mirror = watch.tensorboard_callback(folder, trainer.state.step)
                callbacks.insert(1, held.enter_context(mirror))
        fit(
            trainer.state,
            trainer.task,
            config.training,
            team,
            trainer.dtype,
            callbacks,
            tick_at={*watch.watched_steps(config), *config.watch.snapshots},
            workers=0 if team.device.type == "cpu" else GPU_BATCH_WORKERS,
        )
        team.ask_leader(lambda: _finish(trainer, folder, config))
    return Run(folder, config, config.training.steps)


def _prepare(config: AnyConfig, team: Team) -> Trainer:
    if (least := network_of(config).least_batch()) < team.size:
        raise EvtypeError(
            f"A batch of {least} cannot be shared by {team.size} processes; "
            "raise training.batch, or start fewer."
        )
    require_memory(config, team.device, team.size)
    network_of(config).check()
    return new_trainer(config, team.device, should_compile(config, team.device))


def _finish(trainer: Trainer, folder: Path, config: AnyConfig) -> None:
    require_finite(trainer.state)
    finish_run(folder, trainer.state.model, config, config.training.steps)
    (folder / CHECKPOINT).unlink(missing_ok=True)


def _resume(trainer: Trainer, folder: Path, team: Team) -> None:
    path = folder / CHECKPOINT
    if not team.ask_leader(path.is_file):
        return
    if not path.is_file():
        raise EvtypeError(f"Process {team.rank} cannot see {path}; use a folder that all share.")
    restore_state(trainer.state, path)
