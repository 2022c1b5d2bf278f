"""Train and score every combination of some settings."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from evtype.drawing.saving import PICTURE
from evtype.errors import EvtypeError, explained
from evtype.experiment.configure import configure, refuse_idle
from evtype.experiment.jobs import Job, run_jobs, worker_devices
from evtype.experiment.slurm import run_on_slurm
from evtype.experiment.sweep_grid import combinations, is_done, require_distinct, rows_of
from evtype.experiment.sweep_table import add_rows, earlier_rows
from evtype.files import check_outputs
from evtype.progress import Progress, silent
from evtype.reporting import plots
from evtype.runs.folder import DEMO_MANIFEST, DISSECTION_MANIFEST, MANIFEST


@explained()
def sweep(
    out: str | Path,
    grid: Mapping[str, Sequence[Any]],
    *,
    preset: str | None = None,
    config: str | Path | None = None,
    settings: Mapping[str, Any] | None = None,
    workers: int | None = None,
    slurm: Mapping[str, Any] | None = None,
    plot: str | Path | None = None,
    device: str = "auto",
    progress: Progress = silent,
) -> pd.DataFrame:
    """Train and score one run for each combination of some settings.

    Finished runs are skipped, so the same call resumes. A failed run gets its error in the table.

    Args:
        out: The folder for the runs and for `sweep.csv`, which keeps the rows of earlier grids too.
        grid: The values to try for each setting, as in `{"model.width": [32, 64]}`.
        preset: A named set of settings: `default`, `quick`, `cured`, `paper_small`, `mid`, `paper`,
            `large`, `numeric`, `partial_graph`, `partial_graph_stacked` or `partial_graph_paper`.
        config: A TOML file of settings, or a run's `run.json`. It overrides the preset.
        settings: Settings that all runs share, by their dotted names.
        workers: How many runs to train at once. By default one for each core or GPU.
        slurm: Submit the runs as one Slurm job array, with these options of submitit's
            `SlurmExecutor`, as in `{"partition": "gpu"}`.
        plot: A picture of the table to write: .png, .pdf or .svg.
        device: `auto`, `cpu`, `cuda` or `cuda:N`.
        progress: A function that is told a task's name, the work done and the work in all.

    Returns:
        The rates of the verdicts, with one row for each run of this grid and each condition.

    Example:
        evtype.sweep("runs/grid", {"evidence.type": ["obs", "probe"], "seed": [0, 1]})
    """
    out, points = Path(out), combinations(grid, settings or {})
    if slurm is not None and workers is not None:
        raise EvtypeError(
            "workers does nothing on Slurm; leave it out, or limit the runs at once with "
            "--slurm array_parallelism=N."
        )
    if any((out / name).is_file() for name in (MANIFEST, DEMO_MANIFEST, DISSECTION_MANIFEST)):
        raise EvtypeError(f"{out} already holds something else; choose a new or empty folder.")
    (plot,) = check_outputs([out], (plot, PICTURE))
    earlier_rows(out)  # A table that is not a sweep's is refused before any work.
    errors: dict[str, str | None] = {}
    jobs = {}
    for name, point in points.items():
        try:
            resolved = configure(preset, config, {**(settings or {}), **point})
        except EvtypeError as error:
            errors[name] = str(error)
        else:
            jobs[name] = Job(
                folder=(out / "runs" / name).absolute(), config=resolved, device=device, score=True
            )
    if not jobs:
        raise EvtypeError(next(iter(errors.values())))
    require_distinct(jobs)
    if not any(job.folder.exists() for job in jobs.values()):
        refuse_idle([job.config for job in jobs.values()], preset, config)
    todo = {name: job for name, job in jobs.items() if not is_done(job)}

    if slurm is None:
        outcomes = run_jobs(
            list(todo.values()), worker_devices(device, len(jobs), workers), progress
        )
    else:
        outcomes = run_on_slurm(list(todo.values()), out / "slurm", slurm, progress)
    errors |= dict(zip(todo, outcomes, strict=True))
    table = pd.concat(
        [rows_of(out, name, points[name], errors.get(name)) for name in points], ignore_index=True
    )
    add_rows(out, table)
    if plot and (table["status"] == "finished").any():
        plots.plot(table, plot)
    return table
