"""The combinations of settings in a sweep, each of which is one run."""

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

from evtype.errors import EvtypeError
from evtype.experiment.configure import WORLD_KEYS
from evtype.experiment.jobs import Job
from evtype.experiment.sweep_scores import read_summary
from evtype.experiment.training import is_finished
from evtype.formats.format import Format
from evtype.runs.folder import digest
from evtype.settings import flatten

MAX_RUNS = 10_000


def combinations(
    grid: Mapping[str, Sequence[Any]], settings: Mapping[str, Any]
) -> dict[str, dict[str, Any]]:
    if not grid or any(
        isinstance(v, str) or not hasattr(v, "__len__") or not len(v) for v in grid.values()
    ):
        raise EvtypeError("A grid needs at least one setting, each with a list of values.")
    if math.prod(map(len, grid.values())) > MAX_RUNS:
        raise EvtypeError(
            f"The grid has over {MAX_RUNS:,} combinations; split it into smaller sweeps."
        )
    points = [dict(zip(grid, values, strict=True)) for values in itertools.product(*grid.values())]
    for key, values in grid.items():
        if repeated := [
            text for text, n in Counter(str(_named(v)) for v in values).items() if n > 1
        ]:
            raise EvtypeError(f"The grid gives {key} = {repeated[0]} twice; give it once.")
    # A setting that the grid replaces would do nothing. Single ones go over a file of worlds.
    for name, key in itertools.product([*settings, *flatten(settings)], grid):
        if name == key or (name.startswith(f"{key}.") and key not in WORLD_KEYS):
            raise EvtypeError(f"{name} is set, and the grid varies {key}; leave one of them out.")
    return {_folder_name(point): point for point in points}


def require_distinct(jobs: Mapping[str, Job]) -> None:
    """Values such as 1 and 1.0 are written differently, and would count one run twice."""
    first: dict[str, str] = {}
    for name, job in jobs.items():
        if (twin := first.setdefault(digest(job.config.model_dump(mode="json")), name)) != name:
            raise EvtypeError(
                f"The combinations {twin} and {name} are the same run; leave one out."
            )


def _named(value: Any) -> Any:
    """A format goes by its class and by the fields that it changes. Other values stay."""
    if not isinstance(value, Format):
        return value
    changed = value.model_dump(mode="json", exclude_defaults=True)
    if value.templates:
        changed["templates"] = digest(value.templates)[:8]
    return "-".join([type(value).__name__, *(f"{key}={v}" for key, v in changed.items())])


def _folder_name(point: Mapping[str, Any]) -> str:
    """The same whatever the order of the grid, and distinct even where characters are dropped."""
    text = ",".join(f"{key}={_named(point[key])}" for key in sorted(point))
    safe = re.sub(r"[^\w.,=-]+", "_", text)[:120]
    return safe if safe == text else f"{safe}-{hashlib.sha256(text.encode()).hexdigest()[:8]}"


def is_done(job: Job) -> bool:
    return is_finished(job.folder, job.config) and read_summary(job.folder) is not None


def rows_of(out: Path, name: str, point: Mapping[str, Any], error: str | None) -> pd.DataFrame:
    values = {
        k: json.dumps(v) if isinstance(v, list | tuple | dict) else _named(v)
        for k, v in point.items()
    }
    about = {"cell": name, "status": "failed" if error else "finished", "error": error, **values}
    if error:
        return pd.DataFrame([about])
    return pd.DataFrame([about]).merge(read_summary(out / "runs" / name), how="cross")
