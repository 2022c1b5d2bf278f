"""Train and score every combination of some settings."""

import hashlib
import itertools
import json
import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from evtype.errors import EvtypeError
from evtype.files import check_output
from evtype.progress import Progress, silent
from evtype.runs.folder import is_finished
from evtype.scoring import read_scores, summarise
from evtype.tables import read_table, write_table
from evtype.workflows.configure import configure
from evtype.workflows.jobs import SCORES, Job, run_jobs, worker_devices
from evtype.workflows.slurm import run_on_slurm

MAX_CELLS = 10_000
RESULTS = "sweep.csv"
FIRST_COLUMNS = ["cell", "status", "error"]


def sweep(
    out: str | Path,
    grid: Mapping[str, Sequence[Any]],
    *,
    preset: str | None = None,
    config: str | Path | None = None,
    settings: Mapping[str, Any] | None = None,
    workers: int | None = None,
    slurm: Mapping[str, Any] | None = None,
    device: str = "auto",
    progress: Progress = silent,
) -> pd.DataFrame:
    """One run for each cell of `grid`, which maps dotted settings to their values.

    Returns, and writes to `out/sweep.csv`, a row for each cell and condition. Finished cells are
    skipped, and a failed one gets its error in the table. With `slurm`, a mapping of submitit's
    Slurm options, cells are submitted as one job array.
    """
    out, cells = Path(out), _cells(grid)
    results = check_output(out / RESULTS, ",".join(FIRST_COLUMNS))
    errors: dict[str, str | None] = {}
    jobs = {}
    for name, cell in cells.items():
        try:
            resolved = configure(preset, config, {**(settings or {}), **cell})
        except EvtypeError as error:
            errors[name] = str(error)
        else:
            jobs[name] = Job(
                folder=(out / "runs" / name).absolute(), config=resolved, device=device, score=True
            )
    if not jobs:
        raise EvtypeError(next(iter(errors.values())))
    todo = {name: job for name, job in jobs.items() if not _is_done(job)}

    if slurm is None:
        outcomes = run_jobs(
            list(todo.values()), worker_devices(device, len(jobs), workers), progress
        )
    else:
        outcomes = run_on_slurm(list(todo.values()), out / "slurm", slurm, progress)
    errors |= dict(zip(todo, outcomes, strict=True))
    table = pd.concat(
        [_rows(out, name, cells[name], errors.get(name)) for name in cells], ignore_index=True
    )
    write_table(table, results)
    return table


def _cells(grid: Mapping[str, Sequence[Any]]) -> dict[str, dict[str, Any]]:
    if not grid or any(
        isinstance(v, str) or not hasattr(v, "__len__") or not len(v) for v in grid.values()
    ):
        raise EvtypeError("A grid needs at least one setting, each with a list of values.")
    if math.prod(map(len, grid.values())) > MAX_CELLS:
        raise EvtypeError(f"The grid has over {MAX_CELLS:,} cells; split it into smaller sweeps.")
    cells = [dict(zip(grid, values, strict=True)) for values in itertools.product(*grid.values())]
    return {_cell_name(cell): cell for cell in cells}


def _cell_name(cell: Mapping[str, Any]) -> str:
    """The same whatever the order of the grid, and distinct even where characters are dropped."""
    text = ",".join(f"{key}={cell[key]}" for key in sorted(cell))
    safe = re.sub(r"[^\w.,=-]+", "_", text)[:120]
    return safe if safe == text else f"{safe}-{hashlib.sha256(text.encode()).hexdigest()[:8]}"


def _is_done(job: Job) -> bool:
    return is_finished(job.folder, job.config) and (job.folder / SCORES).is_file()


def _rows(out: Path, name: str, cell: Mapping[str, Any], error: str | None) -> pd.DataFrame:
    values = {
        k: json.dumps(v) if isinstance(v, list | tuple | dict) else v for k, v in cell.items()
    }
    about = {"cell": name, "status": "failed" if error else "finished", "error": error, **values}
    if error:
        return pd.DataFrame([about])
    path = out / "runs" / name / SCORES
    if "knowledge" in (tasks := read_table(path)):
        summary = (
            tasks.drop(columns=["task", "rate"])
            .groupby("knowledge", sort=False)
            .mean()
            .reset_index()
        )
    else:
        summary = summarise(read_scores(path))
    return pd.DataFrame([about]).merge(summary.rename(columns={"worlds": "n_worlds"}), how="cross")
