"""Train and score every combination of some settings."""

import hashlib
import itertools
import json
import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from evtype.errors import EvtypeError, explained
from evtype.progress import Progress, silent
from evtype.runs.folder import MANIFEST, digest
from evtype.settings import flatten
from evtype.workflows.cell_scores import read_summary
from evtype.workflows.configure import WORLD_KEYS, configure
from evtype.workflows.idle import refuse_idle
from evtype.workflows.jobs import Job, run_jobs, worker_devices
from evtype.workflows.report import DEMO_MANIFEST
from evtype.workflows.slurm import run_on_slurm
from evtype.workflows.sweep_table import add_rows, earlier_rows
from evtype.workflows.train import is_finished

MAX_CELLS = 10_000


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
    device: str = "auto",
    progress: Progress = silent,
) -> pd.DataFrame:
    """One run for each cell of `grid`, which maps dotted settings to their values.

    Returns a row for each cell and condition, and puts them into `out/sweep.csv`, beside the rows
    of earlier grids. Finished cells are skipped, and a failed one gets its error in the table.
    With `slurm`, a mapping of submitit's Slurm options, cells are submitted as one job array.
    """
    out, cells = Path(out), _cells(grid)
    _require_apart(settings or {}, grid)
    if slurm is not None and workers is not None:
        raise EvtypeError(
            "workers does nothing on Slurm; leave it out, or limit the runs at once with "
            "--slurm array_parallelism=N."
        )
    if any((out / name).is_file() for name in (MANIFEST, DEMO_MANIFEST, "dissection.json")):
        raise EvtypeError(f"{out} already holds something else; choose a new or empty folder.")
    earlier_rows(out)  # A table that is not a sweep's is refused before any work.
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
    _require_distinct(jobs)
    if not any(job.folder.exists() for job in jobs.values()):
        refuse_idle([job.config for job in jobs.values()], preset, config)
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
    add_rows(out, table)
    return table


def _cells(grid: Mapping[str, Sequence[Any]]) -> dict[str, dict[str, Any]]:
    if not grid or any(
        isinstance(v, str) or not hasattr(v, "__len__") or not len(v) for v in grid.values()
    ):
        raise EvtypeError("A grid needs at least one setting, each with a list of values.")
    if math.prod(map(len, grid.values())) > MAX_CELLS:
        raise EvtypeError(f"The grid has over {MAX_CELLS:,} cells; split it into smaller sweeps.")
    cells = [dict(zip(grid, values, strict=True)) for values in itertools.product(*grid.values())]
    for key, values in grid.items():
        if repeated := [text for text, n in Counter(map(str, values)).items() if n > 1]:
            raise EvtypeError(f"The grid gives {key} = {repeated[0]} twice; give it once.")
    return {_cell_name(cell): cell for cell in cells}


def _require_apart(settings: Mapping[str, Any], grid: Mapping[str, Sequence[Any]]) -> None:
    """A setting that the grid replaces would do nothing. Single ones go over a file of worlds."""
    for name, key in itertools.product([*settings, *flatten(settings)], grid):
        if name == key or (name.startswith(f"{key}.") and key not in WORLD_KEYS):
            raise EvtypeError(f"{name} is set, and the grid varies {key}; leave one of them out.")


def _require_distinct(jobs: Mapping[str, Job]) -> None:
    """Values such as 1 and 1.0 are written differently, and would count one run twice."""
    first: dict[str, str] = {}
    for name, job in jobs.items():
        if (twin := first.setdefault(digest(job.config.model_dump(mode="json")), name)) != name:
            raise EvtypeError(f"The cells {twin} and {name} are the same run; leave one out.")


def _cell_name(cell: Mapping[str, Any]) -> str:
    """The same whatever the order of the grid, and distinct even where characters are dropped."""
    text = ",".join(f"{key}={cell[key]}" for key in sorted(cell))
    safe = re.sub(r"[^\w.,=-]+", "_", text)[:120]
    return safe if safe == text else f"{safe}-{hashlib.sha256(text.encode()).hexdigest()[:8]}"


def _is_done(job: Job) -> bool:
    return is_finished(job.folder, job.config) and read_summary(job.folder) is not None


def _rows(out: Path, name: str, cell: Mapping[str, Any], error: str | None) -> pd.DataFrame:
    values = {
        k: json.dumps(v) if isinstance(v, list | tuple | dict) else v for k, v in cell.items()
    }
    about = {"cell": name, "status": "failed" if error else "finished", "error": error, **values}
    if error:
        return pd.DataFrame([about])
    return pd.DataFrame([about]).merge(read_summary(out / "runs" / name), how="cross")
