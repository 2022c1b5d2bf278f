"""Train a run into its folder, or go on with a stopped one."""

import time
from contextlib import ExitStack, suppress
from pathlib import Path

from evtype.errors import EvtypeError
from evtype.experiment import watch
from evtype.experiment.run import Run, finish_run, open_run
from evtype.experiment.teacher import require_fit_teacher, teacher_fingerprint
from evtype.experiment.trainer import Trainer, new_trainer, require_memory
from evtype.experiment.unsealed import may_belong
from evtype.progress import Progress, silent
from evtype.runs.checkpoint import CHECKPOINT
from evtype.runs.folder import MANIFEST, check_free, claim, digest, read_manifest
from evtype.training.kinds import RunConfig
from evtype.training.loop import Callback, fit
from evtype.training.machine import Team, join_team, pick_device
from evtype.training.state import foreign_checkpoint, require_finite, restore_state


def train_config(
    folder: Path,
    config: RunConfig,
    device: str = "auto",
    save_every: float | None = None,
    tensorboard: bool = False,
    progress: Progress = silent,
) -> Run[RunConfig]:
    if save_every is not None and not save_every >= 0:
        raise EvtypeError(f"save_every = {save_every}; give a number of seconds, 0 or more.")
    if tensorboard:
        watch.summary_writer()
    with join_team(pick_device(device)) as team, ExitStack() as held:
        if team.ask_leader(lambda: is_finished(folder, config)):
            return open_run(folder)
        if not team.ask_leader((folder / CHECKPOINT).is_file):
            require_fit_teacher(config)
        trainer, teacher = _prepare(config, team), teacher_fingerprint(config)
        if team.ask_leader(lambda: held.enter_context(claim(folder, config, teacher=teacher)).step):
            return open_run(folder)
        _resume(trainer, folder, team, config, teacher)

        callbacks: list[Callback] = []
        if team.leads:
            # Larger models take longer to save, so they save less often.
            seconds = max(30, config.n_parameters / 5e5) if save_every is None else save_every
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
        )
        team.ask_leader(lambda: _finish(trainer, folder, config, teacher))
    return Run(folder, config, config.training.steps)


def is_finished(folder: Path, config: RunConfig) -> bool:
    """Whether `folder` holds this run, finished and whole. If it holds another, an error."""
    manifest = check_free(folder, config)
    if manifest is None:
        return False
    teacher = manifest.teacher
    with suppress(EvtypeError):  # A finished run does not need its teacher to be there.
        teacher = teacher and teacher_fingerprint(config)
    if teacher != manifest.teacher:
        raise EvtypeError(
            f"{folder} was trained with another teacher than the one that mix.teacher names now. "
            "Put that teacher back, or choose another --out."
        )
    if manifest.step is not None and open_run(folder).step != config.training.steps:
        raise EvtypeError(f"{folder} holds a snapshot of this run; choose another --out.")
    return manifest.step is not None


def _prepare(config: RunConfig, team: Team) -> Trainer:
    if (least := config.least_batch()) < team.size:
        raise EvtypeError(
            f"A batch of {least} cannot be shared by {team.size} processes; "
            "raise training.batch, or start fewer."
        )
    require_memory(config, team.device, team.size)
    config.try_drawing()
    return new_trainer(config, team.device, config.should_compile(team.device))


def _finish(trainer: Trainer, folder: Path, config: RunConfig, teacher: str | None) -> None:
    require_finite(trainer.state)
    finish_run(folder, trainer.state.model, config, config.training.steps, teacher)
    (folder / CHECKPOINT).unlink(missing_ok=True)


def _resume(
    trainer: Trainer, folder: Path, team: Team, config: RunConfig, teacher: str | None
) -> None:
    """Restore the checkpoint if there is one, and note whose the next ones are."""
    path, state = folder / CHECKPOINT, trainer.state
    if team.ask_leader(path.is_file):
        if not path.is_file():
            raise EvtypeError(
                f"Process {team.rank} cannot see {path}; use a folder that all share."
            )
        restore_state(state, path)

    def mark_as_ours() -> None:
        ours = digest([read_manifest(folder / MANIFEST).settings, teacher])
        is_unmarked = state.step > 0 and "run" not in state.notes
        if state.notes.setdefault("run", ours) != ours or (
            is_unmarked and not may_belong(state, folder, config, watch.watched_steps(config))
        ):
            raise foreign_checkpoint(path)

    team.ask_leader(mark_as_ours)
